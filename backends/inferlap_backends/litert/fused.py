"""Times each operator by XNNPACK's own clock, for a model in which it fuses operators.

Hooks need each operator as a node of its own, and would time a PAD or a RELU that costs the timed model nothing.
XNNPACK times the kernels of the model as it is, in whole microseconds, but does not say what they stand for. The split
model tells: it runs the same kernels in the same order, apart from the fused ones.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from time import perf_counter_ns

from inferlap.backend import Profile, Profiler, Step
from inferlap.graph import Graph
from inferlap_backends.litert.hooks import FUSED_BY_XNNPACK, NodeHooks, operator_step
from inferlap_backends.litert.internals import XNNPACK, KernelTime, PlanEntry
from inferlap_backends.litert.reloading import CopyMaker

_MAY_VANISH = (b"Clamp", b"Constant Pad", b"Copy", b"Static Reshape")
_ROUNDING_NS = 500
"""XNNPACK rounds down."""


def fused_profiler(copy: CopyMaker, timed: Sequence[PlanEntry], graph: Graph) -> "FusedProfiler | None":
    """Returns a profiler, or None where hooks serve as well or XNNPACK's kernels cannot be tied to operators."""
    joined = [node.operators for node in timed if node.delegate == XNNPACK]
    if not any(graph.operators[index].op_type in FUSED_BY_XNNPACK for each in joined for index in each):
        return None
    heard: list[KernelTime] = []
    if not (apart := _kernels_apart(copy, timed, graph)) or not (model := copy(listen=heard.append)):
        return None
    expected = [(index, name) for each in joined for index in each for name in apart.get(index, ())]
    owners = owners_of([name for name, _ in heard], expected)
    return FusedProfiler(NodeHooks(model, timed, graph), heard, owners, graph) if owners else None


def _kernels_apart(copy: CopyMaker, timed: Sequence[PlanEntry], graph: Graph) -> dict[int, list[bytes]]:
    """Returns the names of the kernels that each operator has when it runs by itself."""
    heard: list[KernelTime] = []
    kernels: dict[int, list[bytes]] = {}
    if model := copy(split=True, listen=heard.append):
        hooks = NodeHooks(model, timed, graph)

        def note(place: int, before: int, after: int) -> None:
            kernels[hooks.steps[place].operators[0]] = [name for name, _ in heard[before:after]]

        hooks.attach(heard.__len__, note)()
    return kernels


def owners_of(names: Sequence[bytes], expected: Sequence[tuple[int, bytes]]) -> list[int] | None:
    """Returns the operator of each kernel that ran, or None unless they are the expected ones less some fused ones.

    It is also None where two PADs in a row leave one kernel: that could be either's, so the two ends disagree.
    """
    forwards, backwards = _earliest_owners(names, expected), _earliest_owners(names[::-1], expected[::-1])
    return forwards if backwards and forwards == backwards[::-1] else None


def _earliest_owners(names: Sequence[bytes], expected: Sequence[tuple[int, bytes]]) -> list[int] | None:
    owners: list[int] = []
    for index, name in expected:
        if len(owners) < len(names) and names[len(owners)] == name:
            owners.append(index)
        elif not name.startswith(_MAY_VANISH):
            return None
    return owners if len(owners) == len(names) else None


class FusedProfiler(Profiler):
    """Times XNNPACK's kernels by its own clock, and the nodes outside XNNPACK by their hooks."""

    def __init__(self, hooks: NodeHooks, heard: list[KernelTime], owners: Sequence[int], graph: Graph) -> None:
        self._heard, self._idle_ns = heard, hooks.idle_ns
        self.warnings: dict[str, str] = {}
        outside = [place for place, step in enumerate(hooks.steps) if step.ran_on != XNNPACK]
        inside = _steps(list(dict.fromkeys(owners)), hooks.steps, graph)
        self._steps = [*(hooks.steps[place] for place in outside), *inside.values()]
        self._place_of_node = {node: place for place, node in enumerate(outside)}
        places = {index: place for place, index in enumerate(inside, len(outside))}
        self._place_of_kernel = [places[index] for index in owners]
        self._nodes_ns: dict[int, int] = {}
        self._runs: list[tuple[dict[int, int], list[KernelTime]]] = []
        self._run = hooks.attach(perf_counter_ns, self._record)

    def _record(self, node: int, before: int, after: int) -> None:
        self._nodes_ns[node] = after - before

    def run(self) -> None:
        self._heard.clear()
        self._run()
        self._runs.append((self._nodes_ns.copy(), self._heard.copy()))

    def finish(self) -> Profile:
        return Profile(self._steps, [self._times_ns(*each) for each in self._runs], warnings=self.warnings)

    def _times_ns(self, nodes_ns: dict[int, int], kernels: Sequence[KernelTime]) -> dict[int, float]:
        times_ns: dict[int, float] = defaultdict(float)
        for node, place in self._place_of_node.items():
            times_ns[place] = max(0, nodes_ns[node] - self._idle_ns)
        for place, (_, time_us) in zip(self._place_of_kernel, kernels, strict=True):
            times_ns[place] += 1000 * time_us + _ROUNDING_NS
        return times_ns


def _steps(owners: Sequence[int], nodes: Sequence[Step], graph: Graph) -> dict[int, Step]:
    """Returns the steps by operator. A fused PAD goes with its reader, and a fused RELU with its input's writer."""
    steps = {index: operator_step(graph, index, XNNPACK) for index in owners}
    writer = {tensor: index for index in owners for tensor in graph.operators[index].outputs}
    reader = {tensor: index for index in owners for tensor in graph.operators[index].inputs}
    delegated = [index for node in nodes if node.ran_on == XNNPACK for index in node.operators]
    for index in delegated:
        operator = graph.operators[index]
        if index in steps or operator.op_type not in FUSED_BY_XNNPACK:
            continue
        host = reader.get(operator.outputs[0]) if operator.op_type == "PAD" else writer.get(operator.inputs[0])
        if host is not None:
            steps[host] = replace(steps[host], operators=(*steps[host].operators, index))
            writer[operator.outputs[0]] = host
    return steps
