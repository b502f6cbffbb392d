"""The tables of a results folder. Importing these declarations loads no Arrow."""

from inferlap.store.tables.base import FORMAT_VERSION, CaseRow, Row
from inferlap.store.tables.context import Host, Metric
from inferlap.store.tables.counters import Counter
from inferlap.store.tables.ops import Kernel, Op
from inferlap.store.tables.summary import Summary
from inferlap.store.tables.timing import Sample, Trial, Turn

__all__ = [
    "FORMAT_VERSION",
    "TABLES",
    "CaseRow",
    "Counter",
    "Host",
    "Kernel",
    "Metric",
    "Op",
    "Row",
    "Sample",
    "Summary",
    "Trial",
    "Turn",
]

TABLES: dict[str, type[Row]] = {
    row.table: row for row in (Summary, Trial, Turn, Sample, Op, Counter, Kernel, Metric, Host)
}
