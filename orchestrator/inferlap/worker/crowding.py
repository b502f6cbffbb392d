"""A round's trials are all alive at once, so a cohort that would not fit in memory is timed in parts."""

from collections.abc import Sequence

from inferlap.graph import Graph
from inferlap.job import Case

_WEIGHT_COPIES = 3
"""The file, the runtime's tensors, and those packed for its kernels."""
_ACTIVATION_COPIES = 4
"""Of the largest: an operator's inputs, output and scratch."""
_RUNTIME_BYTES = 64 * 2**20


def expected_bytes(case: Case, graph: Graph | None) -> int:
    tensors = graph.tensors if graph else ()
    weight_bytes = sum(tensor.size_bytes or 0 for tensor in tensors if tensor.constant)
    largest_bytes = max((tensor.size_bytes or 0 for tensor in tensors if not tensor.constant), default=0)
    weight_bytes = max(weight_bytes, case.model.bundle.size_bytes)
    return _RUNTIME_BYTES + _WEIGHT_COPIES * weight_bytes + _ACTIVATION_COPIES * largest_bytes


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
