"""Finds the ratio of any two stored cases' times."""

from inferlap.analysis.ratio import Ratio
from inferlap.analysis.unpaired import unpaired
from inferlap.report.reading.cases import StoredCase


def time_over(case: StoredCase, other: StoredCase) -> Ratio | None:
    """Returns the case's time over the other's: from paired turns if one is the other's baseline, or else unpaired."""
    ours, theirs = case.row, other.row
    if case.baseline_key == other.key and ours.ratio:
        return Ratio(ours.ratio, ours.ratio_low, ours.ratio_high)
    if other.baseline_key == case.key and theirs.ratio:
        low, high = (1 / end if end else None for end in (theirs.ratio_high, theirs.ratio_low))
        return Ratio(1 / theirs.ratio, low, high)
    return unpaired(theirs, ours)
