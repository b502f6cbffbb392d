"""Judges whether one case is slower than another, for `inferlap compare` and `inferlap.compare`."""

import warnings

from inferlap.comparison.outcome import Comparison, OperatorChange
from inferlap.comparison.sources import judge_words
from inferlap.sweep.composing.words import Word

__all__ = ["Comparison", "OperatorChange", "compare"]


def compare(*words: Word, unlike_hosts: bool = False, progress: bool = False) -> list[Comparison]:
    """Takes what `inferlap compare` takes, and gives an entry for each case that is not a baseline.

    What has no counterpart is left out, with a warning. Raises `ConfigError`.
    """
    outcome = judge_words(words, unlike_hosts=unlike_hosts, progress=progress)
    for note in outcome.left_out:
        warnings.warn(note, stacklevel=2)
    return list(outcome.comparisons)
