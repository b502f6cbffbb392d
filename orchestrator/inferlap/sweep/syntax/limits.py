"""Bounds on a config, far above real use, so that a runaway one is refused at once."""

from inferlap.errors import ConfigError

MAX_CASES = 100_000
MAX_FILE_BYTES = 2**21
MAX_DEPTH = 32
MAX_VALUES = 200_000
"""Scalars, lists and mappings in one file, with each alias counted in full."""
MAX_CONFIGS = 1000
"""The files that one defaults list may draw in, and the combinations of swept config groups."""

TOO_DEEP = f"this is nested deeper than the limit of {MAX_DEPTH} levels."


def check_cases(count: int) -> None:
    """Refuses a sweep with more than `MAX_CASES` cases."""
    if count > MAX_CASES:
        raise ConfigError(f"The sweep has more than the limit of {MAX_CASES:,} cases. Split it, or shorten an axis.")
