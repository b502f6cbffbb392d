"""Each operator's memory, from the static graph alone, with the operators run one at a time in the file's order."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate

from inferlap.graph import Graph, Operator
from inferlap.job import MemoryLevel
from inferlap.store.tables import MetricRow, OpRow

MAIN_MEMORY = "DRAM"


def static_rows(graph: Graph, levels: Sequence[MemoryLevel]) -> list[OpRow]:
    """A row per operator. `levels` are smallest first; with none, the level and the traffic are null."""
    touched = [touched_bytes(graph, [operator]) for operator in graph.operators]
    live, traffic = live_bytes(graph), _dram_bytes(graph, touched, levels)
    rows = []
    for index, operator in enumerate(graph.operators):
        reads, writes = _per_inference(graph, operator)
        working_set_bytes = None if (sizes := touched[index]) is None else sum(sizes.values())
        row = OpRow(
            op_index=index,
            name=operator.name,
            op_type=operator.op_type,
            macs=operator.macs,
            flops=operator.flops,
            weight_bytes=_total_bytes(graph, (place for place in reads if graph.tensors[place].constant)),
            input_bytes=_total_bytes(graph, (place for place in reads if not graph.tensors[place].constant)),
            output_bytes=_total_bytes(graph, writes),
            live_bytes=live[index],
            memory_level=_level(working_set_bytes, levels),
            dram_bytes=traffic[index],
            intensity=operator.flops / working_set_bytes if working_set_bytes and operator.flops is not None else None,
        )
        rows.append(row)
    return rows


def static_metrics(graph: Graph) -> list[MetricRow]:
    weight_bytes, steps = _total_bytes(graph, weights(graph)), live_bytes(graph)
    peak = None if None in steps else max(filter(None, steps), default=0)
    unknown = "Some sizes are known only at run time."
    hidden = any(operator.control_flow or operator.macs is None for operator in graph.operators)
    partial = "A lower bound: it leaves out what control flow and operators without a formula hold inside."
    return [
        MetricRow(
            name="weight_bytes", value=weight_bytes, unit="bytes", note=unknown if weight_bytes is None else None
        ),
        MetricRow(
            name="live_peak_bytes",
            value=peak,
            unit="bytes",
            note=unknown if peak is None else partial if hidden else None,
        ),
    ]


def uncounted_types(graph: Graph) -> Counter[str]:
    """How many operators of each type have no count of MACs."""
    return Counter(operator.op_type for operator in graph.operators if operator.macs is None)


def weights(graph: Graph) -> set[int]:
    """The constants that an inference reads, by place. Those that only make other constants are not among them."""
    read = (place for operator in graph.operators for place in _per_inference(graph, operator)[0])
    return {place for place in read if graph.tensors[place].constant}


def live_bytes(graph: Graph) -> list[int | None]:
    """For each operator, the activations that exist while it runs: from their writer to their last reader."""
    steps = len(graph.operators)
    first = dict.fromkeys(graph.inputs, 0)
    last: dict[int, int] = {}
    for index, operator in enumerate(graph.operators):
        first |= {place: index for place in operator.outputs if place not in first}
        last |= dict.fromkeys((*operator.inputs, *operator.outputs), index)
    # What nothing writes is state, which must outlast the inference.
    last |= dict.fromkeys([*graph.outputs, *(place for place in last if place not in first)], steps - 1)
    growth, unknown = [0] * (steps + 1), [0] * (steps + 1)
    for place, end in last.items():
        if not (tensor := graph.tensors[place]).constant:
            changes, amount = (unknown, 1) if tensor.size_bytes is None else (growth, tensor.size_bytes)
            changes[first.get(place, 0)] += amount
            changes[end + 1] -= amount
    totals = zip(accumulate(growth[:steps]), accumulate(unknown[:steps]), strict=True)
    return [None if missing else total for total, missing in totals]


def touched_bytes(graph: Graph, operators: Sequence[Operator]) -> dict[int, int] | None:
    """The least that these operators, run as one, read or write of each tensor. None where a size is unknown.

    A tensor that one of them writes and another reads need not exist, so it is left out.
    """
    touched: dict[int, int] = {}
    for operator in operators:
        reads, writes = _per_inference(graph, operator)
        if operator.access == "none":
            continue
        written = _total_bytes(graph, writes)
        if operator.control_flow or written is None or _total_bytes(graph, reads) is None:
            return None
        for place in (*reads, *writes):
            size_bytes = graph.tensors[place].size_bytes or 0
            touched[place] = min(size_bytes, written) if operator.access == "part" else size_bytes
    made = {place for operator in operators for place in operator.outputs if not graph.tensors[place].constant}
    passed = made.intersection(place for operator in operators for place in operator.inputs)
    return {place: size_bytes for place, size_bytes in touched.items() if place not in passed}


def _per_inference(graph: Graph, operator: Operator) -> tuple[Sequence[int], Sequence[int]]:
    """What it reads and writes. An operator that makes a weight runs once, while the model loads, so it has neither."""
    if operator.outputs and all(graph.tensors[place].constant for place in operator.outputs):
        return (), ()
    return operator.inputs, operator.outputs


def _total_bytes(graph: Graph, places: Iterable[int]) -> int | None:
    sizes = [graph.tensors[place].size_bytes for place in set(places)]
    return None if None in sizes else sum(filter(None, sizes))


def _level(working_set_bytes: int | None, levels: Sequence[MemoryLevel]) -> str | None:
    if not working_set_bytes or not levels:
        return None
    holding = (level.name for level in levels if level.size_bytes is None or working_set_bytes <= level.size_bytes)
    return next(holding, MAIN_MEMORY)


def _dram_bytes(
    graph: Graph, touched: Sequence[Mapping[int, int] | None], levels: Sequence[MemoryLevel]
) -> list[int | None]:
    """Weights and inputs start in main memory, and outputs end there. Else only what the chip cannot hold moves."""
    on_chip_bytes = max((level.size_bytes or 0 for level in levels), default=0)
    unfetched = {*graph.inputs, *weights(graph)}
    traffic: list[int | None] = []
    for operator, sizes in zip(graph.operators, touched, strict=True):
        reads, writes = _per_inference(graph, operator)
        whole = unfetched.intersection(reads) | {place for place in writes if place in graph.outputs}
        moved = (size if place in whole else max(size - on_chip_bytes, 0) for place, size in (sizes or {}).items())
        traffic.append(sum(moved) if levels and sizes is not None else None)
        if operator.access == "all":
            unfetched.difference_update(reads)
        elif operator.access == "none" and reads and reads[0] in unfetched:
            unfetched.update(writes)  # A reshaped input is fetched by whoever reads it next.
    return traffic
