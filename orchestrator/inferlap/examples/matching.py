"""Finds which outputs of two variants stand for each other. Converters rename, reorder and transpose them."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from inferlap.target.trial import reals


class OutputPair(NamedTuple):
    name: str
    partner: str
    """The other model's name for it."""
    layout: int = 0
    """Which of `reals.layouts` of the partner has this output's order of values."""

    def lined_up(self, outputs: Mapping[str, NDArray[Any]]) -> NDArray[Any]:
        """The partner's values, flat and in this output's order."""
        array = outputs[self.partner]
        return (reals.layouts(array)[self.layout] if self.layout else array).ravel()


def pairs(ours: Mapping[str, NDArray[Any]], theirs: Mapping[str, NDArray[Any]], *, variants: bool) -> list[OutputPair]:
    """Pairs real values by name, or else by order. Between `variants`, the nearest partner and layout are taken.

    The list is empty if the outputs do not correspond.
    """
    shared = [name for name in ours if name in theirs]
    found, left = [], list(theirs)
    for name in shared or (ours if len(ours) == len(theirs) else ()):
        partners = [name] if shared else left[: None if variants else 1]
        tried = [
            each for partner in partners for each in _candidates(name, ours[name], partner, theirs[partner], variants)
        ]
        if not tried:
            return []
        found.append(best := min(tried, key=lambda each: _distance(ours[each.name].ravel(), each.lined_up(theirs))))
        left.remove(best.partner)
    return found


def _candidates(
    name: str, ours: NDArray[Any], partner: str, theirs: NDArray[Any], variants: bool
) -> Iterator[OutputPair]:
    """Each layout that has the right shape comes first, since one example may not tell them apart."""
    if ours.size == theirs.size:
        layouts = reals.layouts(theirs) if variants else [theirs]
        alike = [at for at, each in enumerate(layouts) if each.squeeze().shape == ours.squeeze().shape]
        yield from (OutputPair(name, partner, at) for at in alike or range(len(layouts)))


def _distance(ours: NDArray[Any], theirs: NDArray[Any]) -> float:
    if ours.dtype.kind in "OSU" or theirs.dtype.kind in "OSU":
        return 0.0 if ours.tolist() == theirs.tolist() else math.inf
    finite = np.isfinite(ours) & np.isfinite(theirs)
    return float(np.abs(ours[finite].astype(np.complex128) - theirs[finite]).sum())
