"""The tables of a results folder. Importing these declarations loads no Arrow."""

from inferlap.store.tables.base import FORMAT_VERSION, CaseRow, Row
from inferlap.store.tables.context import HostRow, MetricRow
from inferlap.store.tables.counters import CounterRow
from inferlap.store.tables.examples import ExampleRow
from inferlap.store.tables.ops import KernelRow, OpRow
from inferlap.store.tables.summary import SummaryRow
from inferlap.store.tables.timing import SampleRow, TrialRow, TurnRow

__all__ = [
    "FORMAT_VERSION",
    "TABLES",
    "CaseRow",
    "CounterRow",
    "ExampleRow",
    "HostRow",
    "KernelRow",
    "MetricRow",
    "OpRow",
    "Row",
    "SampleRow",
    "SummaryRow",
    "TrialRow",
    "TurnRow",
]

TABLES: dict[str, type[Row]] = {
    row.table: row
    for row in (SummaryRow, TrialRow, TurnRow, SampleRow, OpRow, CounterRow, KernelRow, MetricRow, HostRow, ExampleRow)
}
