"""Works out the interpreter's own memory figures."""

import ctypes

from inferlap.backend import Metric
from inferlap_backends.litert.internals import XNNPACK, EntrySubgraph


class _Mallinfo2(ctypes.Structure):
    _fields_ = tuple(
        (name, ctypes.c_size_t)
        for name in "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost".split()  # noqa: SIM905
    )


# glibc has it from 2.33 on; musl has not.
_mallinfo2 = getattr(ctypes.CDLL(None), "mallinfo2", None)


def heap_bytes() -> int | None:
    """Returns what malloc has handed out and not got back, or None if the C library does not tell."""
    if _mallinfo2 is None:
        return None
    _mallinfo2.restype = _Mallinfo2
    figures = _mallinfo2()
    return int(figures.uordblks + figures.hblkhd)


def memory(function: EntrySubgraph, heap_growth_bytes: int | None) -> list[Metric]:
    """Returns the sizes of the arenas, of the scratch tensors and of XNNPACK's own memory.

    The heap's growth is that during the allocation of tensors, when XNNPACK packs weights and takes its workspace.
    """
    subgraphs = function.subgraphs
    nodes = [node for each in subgraphs for node in each.plan()]
    arena_bytes = sum(each.arena_bytes() for each in subgraphs)
    figures = {"arena_bytes": arena_bytes, "scratch_bytes": max((node.scratch_bytes for node in nodes), default=0)}
    if heap_growth_bytes is not None and any(node.delegate == XNNPACK for node in nodes):
        outside_arenas = heap_growth_bytes - arena_bytes - sum(each.arena_bytes(persistent=True) for each in subgraphs)
        # An arena that grew later, in an inference, is no part of the growth, and the difference is then unknown.
        if outside_arenas > 0:
            figures["delegate_bytes"] = outside_arenas
    return [Metric(name, value, "bytes") for name, value in figures.items()]
