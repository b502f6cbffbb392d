"""Event counts."""

from dataclasses import dataclass

from inferlap.store.tables.base import CaseRow, column


@dataclass(frozen=True, kw_only=True)
class CounterRow(CaseRow):
    """A row per event, for the whole model and for each operator."""

    table = "counters"

    counter_set: str | None = column("The set that asked for the event.")
    event: str | None = column("The event's name.")
    op_index: int | None = column("The operator; null for the whole model.")
    value: float | None = column("The mean count per inference, over all threads, less the cost of reading.")
    unit: str | None = column("`ns`, `count` or `J`.")
    reason: str | None = column("Why `value` is null, and what would fix it.")
    provider: str | None = column("`papi` or `perf_event`; for energy, the kind of sensor.")
    wall_ns: float | None = column("Wall time per inference, or in that operator, from the same turns.")
