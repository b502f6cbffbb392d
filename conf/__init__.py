"""The Hydra config groups, installed as `inferlap.conf`."""
