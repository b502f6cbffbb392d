"""Parses YAML files and the values of overrides into plain data. It knows nothing of a sweep's keys."""
