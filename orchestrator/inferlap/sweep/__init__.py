"""From a command line and its files to validated cases and cohorts. Hydra is used only here."""
