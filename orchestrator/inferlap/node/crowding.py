"""A round's trials are all alive at once, so a cohort that would not fit in memory is timed in parts."""

from collections.abc import Sequence

from inferlap.graph import Graph
from inferlap.job import Case

_WEIGHT_COPIES = 3
"""Weights are held in the file, in the runtime's tensors, and packed for its kernels."""
_ACTIVATION_COPIES = 4
"""The largest activation stands for an operator's inputs, output and scratch."""
_RUNTIME_BYTES = 64 * 2**20


def expected_bytes(case: Case, graph: Graph | None) -> int:
    """About how much memory one of the case's trials takes."""
    weight_bytes, largest_bytes = _sizes(case, graph)
    return _RUNTIME_BYTES + _WEIGHT_COPIES * weight_bytes + _ACTIVATION_COPIES * largest_bytes


def working_set_bytes(case: Case, graph: Graph | None) -> int:
    """About how much of that an inference touches."""
    weight_bytes, largest_bytes = _sizes(case, graph)
    return weight_bytes + _ACTIVATION_COPIES * largest_bytes


def _sizes(case: Case, graph: Graph | None) -> tuple[int, int]:
    """The bytes of all weights, and of the largest activation."""
    tensors = graph.tensors if graph else ()
    weight_bytes = sum(tensor.size_bytes or 0 for tensor in tensors if tensor.constant)
    largest_bytes = max((tensor.size_bytes or 0 for tensor in tensors if not tensor.constant), default=0)
    return max(weight_bytes, case.model.bundle.size_bytes), largest_bytes


def split(needs_bytes: Sequence[int], free_bytes: int) -> list[list[int]]:
    """The places of each part's cases. The baseline, at 0, leads every part, unless a case fits only alone."""
    parts = [[0]] if needs_bytes else []
    alone = []
    for place, need in enumerate(needs_bytes[1:], 1):
        if sum(needs_bytes[each] for each in parts[-1]) + need <= free_bytes:
            parts[-1].append(place)
        elif needs_bytes[0] + need <= free_bytes:
            parts.append([0, place])
        else:
            alone.append([place])
    return parts + alone
