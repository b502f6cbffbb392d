"""Puts callbacks around each node of the interpreter's execution plan.

Only the nodes of the function that runs are hooked, so a WHILE or an IF includes its bodies, once.
"""

from collections.abc import Callable, Sequence
from time import perf_counter_ns

from inferlap.backend import Hooks, Reading, Step
from inferlap.graph import Graph
from inferlap_backends.litert.internals import XNNPACK, PlanEntry, PlanNode, idle_kernel, substituted
from inferlap_backends.litert.model import LoadedModel
from inferlap_backends.litert.placement import CPU

FUSED_BY_XNNPACK = frozenset({"PAD", "RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1"})
"""Within one partition, XNNPACK folds these into a neighbouring operator where it can."""
_QUANTISED = ("int4", "int8", "uint8", "int16")
_ERROR = 1


class NodeHooks(Hooks):
    """Hooks with a step for each node of a loaded model."""

    def __init__(self, model: LoadedModel, timed: Sequence[PlanEntry], graph: Graph | None) -> None:
        """Hooks `model`. The warnings tell how it differs from `timed`, the plan of the model that is timed."""
        self._model, plan = model, model.plan()
        self._plan = [node for node in plan if not done_at_load(node, graph)]
        self._kernels = [node.kernel() for node in self._plan]
        self.steps = [node_step(place, node, graph) for place, node in enumerate(self._plan)]
        self.warnings = differences(timed, plan, graph)
        self.idle_ns = _idle_ns()

    def attach(
        self, read: Callable[[], Reading], record: Callable[[int, Reading, Reading], object]
    ) -> Callable[[], object]:
        raised: list[BaseException] = []

        def hook(place: int, kernel: Callable[[], int]) -> Callable[[int, int], int]:
            def around(_context: int, _node: int) -> int:
                try:
                    before = read()
                    status = kernel()
                    after = read()
                    record(place, before, after)
                except BaseException as error:  # ctypes would print it and carry on.
                    raised.append(error)
                    return _ERROR
                return status

            return around

        hooks = [hook(place, kernel) for place, kernel in enumerate(self._kernels)]
        invoke = substituted(self._model.function.invoke, list(zip(self._plan, hooks, strict=True)))

        def run() -> None:
            try:
                invoke()
            finally:
                if raised:
                    raise raised.pop()

        return run


def _idle_ns() -> int:
    """Returns what the clock reads around an empty kernel. It is the least of many tries, so never too much."""
    kernel, read, times_ns = idle_kernel(), perf_counter_ns, []
    for _ in range(200):
        before = read()
        kernel()
        after = read()
        times_ns.append(after - before)
    return min(times_ns)


def done_at_load(node: PlanNode, graph: Graph | None) -> bool:
    """Whether the node only unpacks float16 or sparse weights. XNNPACK does that once, and leaves the node idle."""
    if graph is None or node.delegate != XNNPACK:
        return False
    return all(
        operator.op_type in ("DEQUANTIZE", "DENSIFY") and graph.tensors[operator.inputs[0]].constant
        for operator in (graph.operators[index] for index in node.operators)
    )


def operator_step(graph: Graph, index: int, ran_on: str, scratch_bytes: int | None = None) -> Step:
    """Returns the step for one operator of the graph."""
    operator = graph.operators[index]
    # These two choose a kernel by the tensors' own types. Another delegate may quantise a layer, or widen it.
    types = {graph.tensors[place].dtype for place in operator.inputs}
    integer = not types.isdisjoint(_QUANTISED) if ran_on in (CPU, XNNPACK) and operator.flops else None
    return Step(operator.name, operator.op_type, (index,), ran_on, scratch_bytes, integer=integer)


def node_step(place: int, node: PlanNode, graph: Graph | None) -> Step:
    """Returns the step for a node of the plan."""
    # A delegate keeps its workspace to itself.
    ran_on, scratch_bytes = (node.delegate, None) if node.delegate else (CPU, node.scratch_bytes)
    if graph and len(node.operators) == 1:
        return operator_step(graph, node.operators[0], ran_on, scratch_bytes)
    name, op_type = f"{node.delegate or 'node'} {place}", "DELEGATE" if node.delegate else "UNKNOWN"
    return Step(name, op_type, node.operators if graph else (), ran_on, scratch_bytes)


def differences(timed: Sequence[PlanNode], hooked: Sequence[PlanNode], graph: Graph | None) -> dict[str, str]:
    """Returns the warnings on what the hooked plan cannot tell of the timed one."""
    warnings = {}
    if whole := dict.fromkeys(node.delegate or CPU for node in hooked if len(node.operators) > 1):
        warnings["ops_by_partition"] = (
            f"Here {' and '.join(whole)} runs several operators as one node, so their times are per partition. "
            "Without a delegate (backend.xnnpack=false) each is timed, on other kernels."
        )
    before, after = ({index: node.delegate for node in plan for index in node.operators} for plan in (timed, hooked))
    apart = [node.operators[0] for node in hooked if node.delegate == XNNPACK and len(node.operators) == 1]
    unfused = {graph.operators[index].op_type for index in apart} & FUSED_BY_XNNPACK if graph else set()
    if moved := sum(after.get(index) != delegate for index, delegate in before.items()):
        warnings["hooks_changed_kernels"] = f"In the profile, {moved} operators ran on other kernels than were timed."
    elif unfused and len(hooked) > len(timed):
        warnings["hooks_changed_kernels"] = (
            f"The profile runs {' and '.join(sorted(unfused))} as kernels of their own, "
            "which XNNPACK can fuse into their neighbours in the timed model."
        )
    return warnings
