"""Works out each operator's memory from the static graph, as if operators ran one at a time in the file's order."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any

from inferlap.graph import Graph, Operator
from inferlap.job import MemoryLevel
from inferlap.store.tables import MetricRow, OpRow

MAIN_MEMORY = "DRAM"


def static_rows(graph: Graph, levels: Sequence[MemoryLevel]) -> list[OpRow]:
    """A row of the table `ops` for each operator, with the columns that `static_columns` gives."""
    return [OpRow(**columns) for columns in static_columns(graph, levels)]


def static_columns(graph: Graph, levels: Sequence[MemoryLevel]) -> Iterator[dict[str, Any]]:
    """For each operator, the columns of `ops` that need no run.

    `levels` are smallest first. With none, the memory level and the traffic are null.
    """
    tensors = graph.tensors
    touched = [touched_bytes(graph, [operator]) for operator in graph.operators]
    live, traffic = live_bytes(graph), _dram_bytes(graph, touched, levels)
    for index, operator in enumerate(graph.operators):
        reads, writes = _per_inference(graph, operator)
        working_set_bytes = None if (sizes := touched[index]) is None else sum(sizes.values())
        flops = operator.flops
        yield {
            "op_index": index,
            "name": operator.name,
            "op_type": operator.op_type,
            "macs": operator.macs,
            "flops": flops,
            "weight_bytes": _total_bytes(graph, [place for place in reads if tensors[place].constant]),
            "input_bytes": _total_bytes(graph, [place for place in reads if not tensors[place].constant]),
            "output_bytes": _total_bytes(graph, writes),
            "live_bytes": live[index],
            "memory_level": _level(working_set_bytes, levels),
            "dram_bytes": traffic[index],
            "intensity": flops / working_set_bytes if working_set_bytes and flops is not None else None,
        }


def static_metrics(graph: Graph) -> list[MetricRow]:
    """The whole model's `weight_bytes` and `live_peak_bytes`, as rows of the table `metrics`."""
    weight_bytes, steps = _stored_bytes(graph), live_bytes(graph)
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
    """The places of the constants that an inference reads. Constants that only make other constants are left out."""
    read = (place for operator in graph.operators for place in _per_inference(graph, operator)[0])
    return {place for place in read if graph.tensors[place].constant}


def live_bytes(graph: Graph) -> list[int | None]:
    """For each operator, the bytes of the activations that exist while it runs: from writer to last reader."""
    steps = len(graph.operators)
    first = dict.fromkeys(graph.inputs, 0)
    last: dict[int, int] = {}
    for index, operator in enumerate(graph.operators):
        for place in operator.inputs:
            last[place] = index
        for place in operator.outputs:
            first.setdefault(place, index)
            last[place] = index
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
    read: set[int] = set()
    for operator in operators:
        read.update(operator.inputs)
        if operator.access == "none":
            continue
        if operator.control_flow:
            return None
        reads, writes = _per_inference(graph, operator)
        most_bytes = _total_bytes(graph, writes) if operator.access == "part" else None
        for place in (*reads, *writes):
            if (size_bytes := graph.tensors[place].size_bytes) is None:
                return None
            touched[place] = size_bytes if most_bytes is None else min(size_bytes, most_bytes)
    for operator in operators:
        for place in operator.outputs:
            if place in read and not graph.tensors[place].constant:
                touched.pop(place, None)
    return touched


def _per_inference(graph: Graph, operator: Operator) -> tuple[Sequence[int], Sequence[int]]:
    """The tensors that an operator reads and writes in each inference.

    One that only makes weights runs once, while the model loads, so it has neither.
    """
    for place in operator.outputs:
        if not graph.tensors[place].constant:
            return operator.inputs, operator.outputs
    return () if operator.outputs else operator.inputs, ()


def _total_bytes(graph: Graph, places: Iterable[int]) -> int | None:
    total = 0
    for place in set(places):
        if (size_bytes := graph.tensors[place].size_bytes) is None:
            return None
        total += size_bytes
    return total


def _stored_bytes(graph: Graph) -> int | None:
    """The size of all weights. One that is read in several forms counts once, in its largest."""
    sizes: dict[int | str, int] = {}
    for place in weights(graph):
        if (tensor := graph.tensors[place]).size_bytes is None:
            return None
        key = tensor.storage or place
        sizes[key] = max(tensor.size_bytes, sizes.get(key, 0))
    return sum(sizes.values())


def _level(working_set_bytes: int | None, levels: Sequence[MemoryLevel]) -> str | None:
    if not working_set_bytes or not levels:
        return None
    for level in levels:
        if level.size_bytes is None or working_set_bytes <= level.size_bytes:
            return level.name
    return MAIN_MEMORY


def _dram_bytes(
    graph: Graph, touched: Sequence[Mapping[int, int] | None], levels: Sequence[MemoryLevel]
) -> list[int | None]:
    """Each operator's least traffic to main memory.

    Weights and inputs start there, and outputs end there. Of other tensors, only what the chip cannot hold moves.
    """
    on_chip_bytes = max((level.size_bytes or 0 for level in levels), default=0)
    unfetched, outputs = {*graph.inputs, *weights(graph)}, set(graph.outputs)
    traffic: list[int | None] = []
    for operator, sizes in zip(graph.operators, touched, strict=True):
        reads, writes = _per_inference(graph, operator)
        whole = unfetched.intersection(reads) | outputs.intersection(writes)
        moved = [size if place in whole else max(size - on_chip_bytes, 0) for place, size in (sizes or {}).items()]
        traffic.append(sum(moved) if levels and sizes is not None else None)
        if operator.access == "all":
            unfetched.difference_update(reads)
        elif operator.access == "none" and reads and reads[0] in unfetched:
            unfetched.update(writes)  # A reshaped input is fetched by whoever reads it next.
    return traffic
