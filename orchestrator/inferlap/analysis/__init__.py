"""Pure functions over measurements: no clock, process or file."""
