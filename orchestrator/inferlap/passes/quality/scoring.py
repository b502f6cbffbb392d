"""Scores one case's real outputs against the reference's and the labels, and sums the scores up."""

import heapq
import math
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from inferlap.analysis import shares
from inferlap.examples import matching
from inferlap.examples.decoding import Arrays
from inferlap.passes.quality.packing import PackedRows

_SHARES = ("top1_agreement", "accuracy", "accuracy_change")
_ENDS = ("", "_low", "_high")
COLUMNS = (
    "quality_reference",
    "example_count",
    "cosine",
    "sqnr_db",
    "worst_examples",
    *(name + end for name in _SHARES for end in _ENDS),
)
"""The columns of `summary` that the pass fills."""
_ROW = ("example", "cosine", "sqnr_db", "top1", "reference_top1", "label", "error")
_NAMED = 3
"""How many of the worst or the unreadable examples are named."""


class Scores:
    """A case's rows in `examples`, as they grow. No output is kept."""

    def __init__(self, *, variants: bool, classifies: bool, class_count: int | None) -> None:
        """`variants` tells that the reference is another file, and `class_count` how many outputs the labels imply."""
        self.rows = PackedRows(_ROW)
        self._variants, self._classifies, self._class_count = variants, classifies, class_count
        self._pairs: list[matching.OutputPair] | None = None
        self._signal = self._noise = 0.0
        self._classes: set[int] = set()
        """The sizes of the output that names the class."""
        self._corresponds = True

    def skip(self, name: str, label: int | None, error: str) -> None:
        self.rows.append(name, None, None, None, None, label, error)

    def add(self, name: str, label: int | None, outputs: Arrays, expected: Arrays | None) -> None:
        """`expected` are the reference's outputs, if it has any for this example."""
        ours, theirs = self._lined_up(outputs, expected) if expected else ([], [])
        cosine = sqnr_db = top1 = their_top1 = None
        if ours:
            cosine, signal, noise = _closeness(*(np.concatenate(each, dtype=np.float64) for each in (ours, theirs)))
            self._signal, self._noise, sqnr_db = self._signal + signal, self._noise + noise, _decibels(signal, noise)
        if self._classifies and (numbers := _numbers(outputs)):
            if ours and expected and self._pairs:
                at = _naming_the_class([expected[each.name] for each in self._pairs])
                scores, their_top1 = ours[at], _top1(theirs[at])
            else:
                scores = (arrays := list(numbers.values()))[_naming_the_class(arrays)].ravel()
            top1 = _top1(scores)
            self._classes.add(scores.size)
        self.rows.append(name, cosine, sqnr_db, top1, their_top1, label, None)

    def figures(self) -> dict[str, Any]:
        """The columns of `summary` that these scores give."""
        found: dict[str, Any] = {"example_count": sum(error is None for (error,) in self.rows.select("error"))}
        if (compared := sum(1 for _ in self.rows.values("cosine"))) and self._corresponds:
            found["cosine"] = math.fsum(self.rows.values("cosine")) / compared
            found["sqnr_db"] = _decibels(self._signal, self._noise)
        for name, share in self._shares():
            found |= {name + end: value for end, value in zip(_ENDS, share, strict=True)}
        return found | {"worst_examples": self._worst("accuracy" in found) if self._classifies else None}

    def doubts(self) -> Iterator[str]:
        """Sentences on the figures that are missing, or that leave examples out."""
        if not self._corresponds:
            yield "The outputs do not correspond to the reference's in number or size, so they are not compared."
        labelled = Counter(label is not None for label, error in self.rows.select("label", "error") if not error)
        if unfit := self._why_labels_do_not_fit():
            yield f"There is no accuracy, because {unfit}"
        elif labelled[True] and labelled[False]:
            yield f"The accuracy leaves out {labelled[False]:,} of {labelled.total():,} examples, which have no label."

    def unreadable(self) -> str:
        """A warning that names the examples which count in no figure, or nothing if there are none."""
        bad = [(name, error) for name, error in self.rows.select("example", "error") if error]
        if not bad:
            return ""
        names = ", ".join(name for name, _ in bad[:_NAMED]) + (
            " and more in the table `examples`" * (len(bad) > _NAMED)
        )
        return f"No figure counts {len(bad):,} of {len(self.rows):,} examples: {names}. {bad[0][1]}"

    def _lined_up(self, outputs: Arrays, expected: Arrays) -> tuple[list[NDArray[Any]], list[NDArray[Any]]]:
        if self._pairs is None:
            self._pairs = matching.pairs(_numbers(expected), _numbers(outputs), variants=self._variants)
        ours = [each.lined_up(outputs) for each in self._pairs]
        theirs = [expected[each.name].ravel() for each in self._pairs]
        if not ours or list(map(len, ours)) != list(map(len, theirs)):
            self._corresponds = False
        return (ours, theirs) if self._corresponds else ([], [])

    def _shares(self) -> Iterator[tuple[str, shares.Share]]:
        agrees = Counter(a == b for a, b in self.rows.select("top1", "reference_top1") if None not in (a, b))
        if agrees and self._corresponds:
            yield "top1_agreement", shares.share(agrees[True], agrees.total())
        if self._why_labels_do_not_fit():
            return
        if right := Counter(a == label for a, label in self.rows.select("top1", "label") if None not in (a, label)):
            yield "accuracy", shares.share(right[True], right.total())
        triples = (each for each in self.rows.select("top1", "reference_top1", "label") if None not in each)
        if (changes := Counter((a == label) - (b == label) for a, b, label in triples)) and self._corresponds:
            yield "accuracy_change", shares.paired_difference(changes[1], changes[-1], changes.total())

    def _why_labels_do_not_fit(self) -> str | None:
        if not (labels := set(self.rows.values("label"))):
            return None
        if next(self.rows.values("top1"), None) is None:
            return "no output holds a score for each class."
        if (count := max(self._classes)) == 1:  # The output is the class itself.
            return None
        if self._class_count not in (None, count):
            return (
                f"the labels name {self._class_count:,} classes, and the model has {count:,} outputs. List all classes "
                "in the outputs' order, in a file for `quality.classes`."
            )
        if not 0 <= min(labels) <= max(labels) < count:
            return f"the labels go from {min(labels)} to {max(labels)}, and the outputs from 0 to {count - 1}."
        return None

    def _worst(self, has_accuracy: bool) -> list[str]:
        unlike = (each for each in self.rows.select("cosine", "example") if each[0] is not None and each[0] < 1 - 1e-9)
        if lowest := heapq.nsmallest(_NAMED, unlike):
            return [name for _, name in lowest]
        rows = self.rows.select("example", "top1", "label") if has_accuracy else ()
        return [name for name, top1, label in rows if None not in (top1, label) and top1 != label][:_NAMED]


def _numbers(outputs: Arrays) -> Arrays:
    return {name: each for name, each in outputs.items() if each.dtype.kind in "fiub"}


def _closeness(ours: NDArray[Any], theirs: NDArray[Any]) -> tuple[float, float, float]:
    """The cosine, and the energies of the reference's values and of the error."""
    signal, power = float(theirs @ theirs), float(ours @ ours)
    if not math.isfinite(signal + power):
        finite = np.isfinite(theirs)
        # Where the reference is not finite, as at a masked place, the case must only be the same.
        if not np.isfinite(ours[finite]).all() or not np.array_equal(ours[~finite], theirs[~finite], equal_nan=True):
            return 0.0, float(theirs[finite] @ theirs[finite]), math.inf
        ours, theirs = ours[finite], theirs[finite]
        signal, power = float(theirs @ theirs), float(ours @ ours)
    error = ours - theirs
    if not (noise := float(error @ error)):
        return 1.0, signal, 0.0
    return float(ours @ theirs) / math.sqrt(signal * power) if signal * power else 0.0, signal, noise


def _decibels(signal: float, noise: float) -> float:
    return math.inf if not noise else 10 * math.log10(signal / noise) if signal / noise else -math.inf


def _naming_the_class(outputs: list[NDArray[Any]]) -> int:
    """The place of the first output that is a list of scores, or else of the first output."""
    return next((at for at, each in enumerate(outputs) if each.size > 1 and each.size in each.shape), 0)


def _top1(scores: NDArray[Any]) -> int | None:
    """A lone integer is the class itself. Scores that are not numbers name no class, which is -1."""
    if scores.size > 1:
        return at if not math.isnan(scores[at := int(scores.argmax())]) else -1
    return int(scores[0]) if scores.size and scores.dtype.kind in "iub" else None
