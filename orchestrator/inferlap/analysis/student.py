"""Student's interval for a mean."""

import math
from collections.abc import Sequence
from statistics import stdev

from scipy.special import stdtrit

ALPHA = 0.05


def half_width(values: Sequence[float], alpha: float = ALPHA) -> float:
    """Of the two-sided interval that misses the true mean with probability `alpha`. It needs two values."""
    return float(stdtrit(len(values) - 1, 1 - alpha / 2)) * stdev(values) / math.sqrt(len(values))
