"""A round's trials are all alive at once, so a cohort that would not fit in memory is timed in parts."""

from collections.abc import Mapping, Sequence

from inferlap.graph import Graph
from inferlap.graph.phases import role_of
from inferlap.job import Case
from inferlap.measuring.cases import PreparedCase
from inferlap.measuring.trials import TrialRecord, run_round
from inferlap.target.rounds import Round
from inferlap.target.trial.weighing import MemoryUse, Weigh

_WEIGHT_COPIES = 3
"""Weights are held in the file, in the runtime's tensors, and packed for its kernels."""
_ACTIVATION_COPIES = 4
"""The largest activation stands for an operator's inputs, output and scratch."""
_RUNTIME_BYTES = 64 * 2**20
_CACHE_COPIES = 3
"""A decoder's cache is held as it was fed, as the past and as the present."""
_HEADROOM = 1.1
"""A trial that was weighed has run only once, and keeps no samples."""


def parts_of(cases: Sequence[PreparedCase], free_bytes: int) -> list[list[int]]:
    """The places of the cases in each part.

    Trials share the weights that their runtime maps and does not repack, and only a trial shows how much that is. So
    before cases of one large model are split on an estimate, each is weighed.
    """
    needs_bytes = [expected_bytes(each.case, each.graph) * each.setup.sessions for each in cases]
    files = [(each.case.model.bundle.path, each.case.backend) for each in cases]
    shared: dict[int, tuple[object, int]] = {}
    for place, each in enumerate(cases if sum(needs_bytes) > free_bytes else ()):
        if files.count(files[place]) > 1 and _RUNTIME_BYTES < each.case.model.bundle.size_bytes < free_bytes:
            run_round(each.target, Round((each.request(Weigh),), witnessed=False), [trial := TrialRecord("weighing")])
            if use := trial.report(MemoryUse):
                needs_bytes[place] = int(_HEADROOM * use.own_bytes) * each.setup.sessions
                shared[place] = files[place], use.mapped_bytes
    return split(needs_bytes, free_bytes, shared)


def expected_bytes(case: Case, graph: Graph | None) -> int:
    """About how much memory one of the case's trials takes."""
    weight_bytes, largest_bytes = _sizes(case, graph)
    inputs = zip(graph.input_specs, graph.inputs, strict=True) if graph and case.request.phase else ()
    cache_bytes = sum(graph.tensors[at].size_bytes or 0 for spec, at in inputs if graph and role_of(spec) == "cache")
    return (
        _RUNTIME_BYTES
        + _WEIGHT_COPIES * weight_bytes
        + _ACTIVATION_COPIES * largest_bytes
        + _CACHE_COPIES * cache_bytes
    )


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


def split(
    needs_bytes: Sequence[int], free_bytes: int, shared: Mapping[int, tuple[object, int]] = {}
) -> list[list[int]]:
    """The places of each part's cases. The baseline, at 0, leads every part, unless a case fits only alone.

    `shared` has, for some places, a file and the bytes of it that are mapped. Those count once in a part.
    """

    def fits(places: Sequence[int]) -> bool:
        mapped = dict(sorted((shared[each] for each in places if each in shared), key=lambda file: file[1]))
        return sum(needs_bytes[each] for each in places) + sum(mapped.values()) <= free_bytes

    parts = [[0]] if needs_bytes else []
    alone = []
    for place in range(1, len(needs_bytes)):
        if fits([*parts[-1], place]):
            parts[-1].append(place)
        elif fits([0, place]):
            parts.append([0, place])
        else:
            alone.append([place])
    return parts + alone
