"""Bounds on a config, far above real use, so that a runaway one is refused at once."""

MAX_CASES = 100_000
MAX_FILE_BYTES = 2**21
MAX_DEPTH = 32
MAX_VALUES = 200_000
"""Scalars, lists and mappings in one file, with each alias counted in full."""
MAX_CONFIGS = 1000
"""The files that one defaults list may draw in, and the combinations of swept config groups."""
