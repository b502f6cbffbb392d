"""Judges whether one case is slower than another, for `inferlap compare` and `inferlap.compare`."""

import os
import warnings

from inferlap.comparison.outcome import CompareOutcome, Comparison, OperatorChange
from inferlap.comparison.sources import judge_history, judge_words
from inferlap.sweep.composing.words import Word

__all__ = ["Comparison", "OperatorChange", "compare", "compare_history"]


def compare(*words: Word, unlike_hosts: bool = False, progress: bool = False) -> list[Comparison]:
    """Takes what `inferlap compare` takes, and gives an entry for each case that is not a baseline.

    What has no counterpart is left out, with a warning. Raises `ConfigError`.
    """
    return _entries(judge_words(words, unlike_hosts=unlike_hosts, progress=progress))


def compare_history(history: str | os.PathLike[str], *words: Word, accept: str | None = None) -> list[Comparison]:
    """Takes what `inferlap compare --history` takes, and gives an entry for each case of the judged sweep."""
    return _entries(judge_history(history, words, accept))


def _entries(outcome: CompareOutcome) -> list[Comparison]:
    for note in outcome.left_out:
        warnings.warn(note, stacklevel=3)
    return list(outcome.comparisons)
