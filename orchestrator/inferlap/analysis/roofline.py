"""Tells how near each operator comes to the least time that the machine's arithmetic and memory allow."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from inferlap.analysis.operators import touched_bytes, weights
from inferlap.graph import Graph, Operator
from inferlap.store.tables import OpRow

INTEGER_SPEED_UP = 4
"""The assumed peak rate of integers over float32's: a vector holds four times as many 8-bit numbers."""
_MAX_SHARE = 1.1
"""The roof is itself measured, so a kernel can pass it a little. Beyond this it did other work than was counted."""


@dataclass(frozen=True)
class Roof:
    """The peak rates of arithmetic and of memory that were measured on a set of cores."""

    flops_per_s: float
    bytes_per_s: float
    """The bandwidth of main memory."""
    cached: tuple[tuple[int, float], ...] = ()
    """The caches' bandwidths, as pairs of a working set's bytes and its bytes per second, smallest first."""

    def bandwidth(self, working_set_bytes: int) -> float:
        """The most that a working set of that size can get: the best from the next smaller measured size upwards."""
        start = max((size for size, _ in self.cached if size <= working_set_bytes), default=0)
        return max([self.bytes_per_s, *(rate for size, rate in self.cached if size >= start)])


def place(rows: Sequence[OpRow], graph: Graph, roof: Roof) -> list[OpRow]:
    """Fills `roof_share` and `bound` where there is a time. Fused operators count with the one that has their time."""
    steps = defaultdict(list)
    for row in rows:
        if row.op_index is not None and row.op_index < len(graph.operators):
            steps[row.op_index if row.fused_into is None else row.fused_into].append(graph.operators[row.op_index])
    # Every inference reads all the weights, so each comes from the level that holds them all.
    weight_bandwidth = roof.bandwidth(_weights_read_bytes(graph))
    least = {index: _least_secs(graph, operators, roof, weight_bandwidth) for index, operators in steps.items()}
    integers = {index for index, operators in steps.items() if any(each.integer for each in operators)}
    return [
        row if row.op_index is None else _placed(row, least.get(row.op_index, {}), row.op_index in integers)
        for row in rows
    ]


def least_weights_secs(graph: Graph, roof: Roof) -> float | None:
    """The least time in which an inference can read its weights. None where control flow hides which it reads."""
    if any(operator.control_flow for operator in graph.operators):
        return None
    size_bytes = _weights_read_bytes(graph)
    return size_bytes / roof.bandwidth(size_bytes)


def _placed(row: OpRow, least_secs: Mapping[str, float], is_integer: bool) -> OpRow:
    if not least_secs or not row.time_us:
        return row
    shares = {limit: secs * 1e6 / row.time_us for limit, secs in least_secs.items()}
    if is_integer:  # A kernel that passes the assumed peak shows only that the real one is higher.
        shares["compute"] = min(shares["compute"], 1)
    bound = max(shares, key=shares.__getitem__)
    # An assumed peak is enough to tell which limit is nearer, but a share of it would pass for a measurement.
    share = None if is_integer else shares[bound]
    return row.with_columns(roof_share=share, bound=bound if shares[bound] <= _MAX_SHARE else None)


def _weights_read_bytes(graph: Graph) -> int:
    """The bytes of weights that one inference reads. An embedding table counts only with the rows looked up."""
    read: dict[int, int] = {}
    for operator in graph.operators:
        for place, size_bytes in (touched_bytes(graph, [operator]) or {}).items():
            read[place] = max(read.get(place, 0), size_bytes)
    return sum(read.get(place, 0) for place in weights(graph))


def _least_secs(graph: Graph, operators: Sequence[Operator], roof: Roof, weight_bandwidth: float) -> dict[str, float]:
    """The least time for these operators as one step, under each limit. Empty if the roof says nothing of them."""
    working = [each for each in operators if not all(graph.tensors[place].constant for place in each.outputs)]
    touched = touched_bytes(graph, working)
    if not touched or any(each.flops is None for each in working):
        return {}
    total_bytes = sum(touched.values())
    weight_bytes = sum(size for place, size in touched.items() if graph.tensors[place].constant)
    return {
        "memory": max(total_bytes / roof.bandwidth(total_bytes), weight_bytes / weight_bandwidth),
        "compute": sum((each.flops or 0) / (INTEGER_SPEED_UP if each.integer else 1) for each in working)
        / roof.flops_per_s,
    }
