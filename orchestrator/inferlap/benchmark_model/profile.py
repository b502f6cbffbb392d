"""Writes the tools' operator tables, as aligned text or as their CSV."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

from inferlap.benchmark_model.logs import OperatorLine
from inferlap.report.text import plain

_NODE_HEADER = ("[node type]", "[first]", "[avg ms]", "[%]", "[cdf%]", "[mem KB]", "[times called]", "[Name]")
_NODE_WIDTHS = (24, 9, 9, 8, 8, 10, 9, 0)
_NODE_CSV_HEADER = "node type, first, avg_ms, %, cdf%, mem KB, times called, name"
_TYPE_HEADER = ("[Node type]", "[count]", "[avg ms]", "[avg %]", "[cdf %]", "[mem KB]", "[times called]")
_TYPE_WIDTHS = (24, 9, 10, 11, 11, 10, 9)
_TYPE_CSV_HEADER = "node type, count, avg_ms, avg %, cdf %, mem KB, times called"


@dataclass(frozen=True)
class OperatorTables:
    """The tools' tables of one run's operators. Each method yields one table's lines; a limit of 0 means all rows."""

    nodes: Sequence[OperatorLine]
    csv: bool = False

    def in_run_order(self, limit: int = 0) -> Iterator[str]:
        return self._by_node("Run Order", self.nodes, limit)

    def by_time(self, limit: int) -> Iterator[str]:
        return self._by_node("Top by Computation Time", sorted(self.nodes, key=lambda node: -node.time_us), limit)

    def by_memory(self, limit: int) -> Iterator[str]:
        return self._by_node("Top by Memory Use", sorted(self.nodes, key=lambda node: -node.memory_bytes), limit)

    def by_type(self) -> Iterator[str]:
        groups: dict[str, list[OperatorLine]] = {}
        for node in self.nodes:
            groups.setdefault(node.op_type, []).append(node)
        totals = sorted(((sum(node.time_us for node in group), name) for name, group in groups.items()), reverse=True)
        yield f"Number of nodes executed: {len(self.nodes)}"
        yield _title("Summary by node type")
        yield _TYPE_CSV_HEADER if self.csv else self._row(_TYPE_HEADER, _TYPE_WIDTHS)
        for (time_us, name), sum_us in zip(totals, accumulate(time_us for time_us, _ in totals), strict=True):
            count, memory_bytes = str(len(groups[name])), sum(node.memory_bytes for node in groups[name])
            figures = (self._thousandths(time_us), self._share(time_us), self._share(sum_us))
            yield self._row((name, count, *figures, self._thousandths(memory_bytes), count), _TYPE_WIDTHS)
        yield ""

    def _by_node(self, title: str, nodes: Sequence[OperatorLine], limit: int) -> Iterator[str]:
        shown = nodes[:limit] if limit > 0 else nodes
        yield _title(title)
        yield _NODE_CSV_HEADER if self.csv else self._row(_NODE_HEADER, _NODE_WIDTHS)
        for node, sum_us in zip(shown, accumulate(node.time_us for node in shown), strict=True):
            times = (self._thousandths(node.first_us), self._thousandths(node.time_us))
            shares = (self._share(node.time_us), self._share(sum_us))
            cells = (node.op_type, *times, *shares, self._thousandths(node.memory_bytes), "1", node.name)
            yield self._row(cells, _NODE_WIDTHS)
        yield ""

    def _row(self, cells: Sequence[str], widths: Sequence[int]) -> str:
        if self.csv:
            # The tool's CSV has no quoting, and a spreadsheet would run a cell that starts like a formula.
            return ", ".join(plain(cell).replace(",", "\t").lstrip("=+-@\t") for cell in cells)
        return "".join(f"\t{plain(cell):>{width}}" for cell, width in zip(cells, widths, strict=True))

    def _number(self, value: float) -> str:
        return f"{value:g}" if self.csv else f"{value:.3f}"

    def _thousandths(self, value: float) -> str:
        return self._number(value / 1000)

    def _share(self, time_us: float) -> str:
        return self._number(100 * time_us / self._total_us) + "%"

    @cached_property
    def _total_us(self) -> float:
        return sum(node.time_us for node in self.nodes) or 1.0


def _title(text: str) -> str:
    return f"{'=' * 30} {text} {'=' * 30}"
