"""Layers a command line, a sweep file and the config folders as Hydra would, and expands the config groups."""
