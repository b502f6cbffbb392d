"""Builds the tables of event counts, by case and by operator, and says why a count is missing."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import pyarrow.compute as pc

from inferlap.counters.dram import LOWER_BOUND
from inferlap.counters.ratios import ratios_among
from inferlap.job import COUNTERS
from inferlap.report.reading.cases import CaseListing, StoredCase
from inferlap.report.reading.rows import CaseKey, ResultTables, by_case
from inferlap.report.table import TextTable
from inferlap.report.text import Figure, amount, number
from inferlap.store.tables import CounterRow, MetricRow, OpRow

_LEGEND = (
    "Counts are per inference, over all threads, less the cost of reading them. Sum adds the operators; Total is the "
    "model run without hooks. MACs and FLOPs are analytic."
)
_DISTURBED_FROM = 1.1
_DISTURBED = (
    "Sum is over 10% above Total, because reading around each operator disturbs the run, most with several threads. "
    "Read the operators as shares."
)


@dataclass(frozen=True)
class _CountColumn:
    """One column of a counter table: a value for each operator, their sum, and the whole model's total."""

    header: str
    operators: Mapping[int, float]
    sum: float | None
    total: float | None
    unit: str | None = None

    def show(self, value: float | None) -> Figure:
        return amount(value, self.unit) if self.unit else number(value)


@dataclass(frozen=True)
class _CountedEvent:
    """An event that was counted: its row for the whole model, and its column."""

    whole: CounterRow
    column: _CountColumn


def counter_tables(results: ResultTables, cases: CaseListing) -> Iterator[TextTable]:
    """Yields a table for each case that has counters, and then one of notes, which gives each reason once."""
    counters = by_case(results["counters"], CounterRow)
    shown = [case for case in cases.shown if case.key in counters]
    if not shown:
        return
    ops, metrics = by_case(results["ops"], OpRow), _counter_metrics(results)
    remarks = {}
    for case in shown:
        own_ops = sorted(ops.get(case.key, []), key=lambda op: op.op_index or 0)
        own_metrics = metrics.get(case.key, [])
        yield _case_table(f"Counters of {cases.name(case)}", case, counters[case.key], own_ops, own_metrics)
        remarks[case.key] = list(_remarks(counters[case.key], own_ops, own_metrics))
    yield TextTable(notes=[_LEGEND, *_each_once(cases, remarks)])


def totals_table(results: ResultTables, cases: CaseListing, whole: Mapping[CaseKey, Sequence[CounterRow]]) -> TextTable:
    """Returns a table with a row for each case of `whole_counts`, and a column for each event and ratio."""
    metrics = _counter_metrics(results)
    cells: dict[CaseKey, dict[str, str]] = {}
    for key, found in whole.items():
        cells[key] = {each.header: each.show(each.total) for each in _event_columns(found)}
        cells[key] |= {each.name or "": _system_figure(each) for each in _of_system(metrics.get(key, []))}
    headers = list(dict.fromkeys(header for own in cells.values() for header in own))
    rows = [[*cases.cells(cases.by_key[key]), *(own.get(each, "") for each in headers)] for key, own in cells.items()]
    return TextTable(
        title="Counters of the whole model, per inference",
        headers=[*cases.naming, *headers],
        rows=rows if headers else [],
        keys=len(cases.naming),
        notes=_each_once(cases, {key: list(_remarks(own, [], metrics.get(key, []))) for key, own in whole.items()}),
    )


def _counter_metrics(results: ResultTables) -> dict[CaseKey, list[MetricRow]]:
    metrics = results["metrics"]
    return by_case(metrics.filter(pc.field("kind") == COUNTERS), MetricRow)


def _each_once(cases: CaseListing, remarks: Mapping[CaseKey, Sequence[str]]) -> list[str]:
    """Returns each remark once, with its cases' names unless it holds for all."""
    names: dict[str, list[str]] = {}
    for key, own in remarks.items():
        for remark in own:
            names.setdefault(remark, []).append(cases.name(cases.by_key[key]))
    return [text if len(of) == len(remarks) else f"{text} ({'; '.join(of)})" for text, of in names.items()]


def _event_columns(rows: Sequence[CounterRow]) -> list[_CountColumn]:
    """Returns a column for each event that was counted, and for each ratio of two."""
    sets = _by_set(rows)
    derived = [
        _ratio(ratio.name, ratio.scale, events[ratio.numerator].column, events[ratio.denominator].column)
        for events in sets
        for ratio in ratios_among(events)
        # Counts from two trials of a split set are of different inferences.
        if events[ratio.numerator].whole.wall_ns == events[ratio.denominator].whole.wall_ns
    ]
    return [*(each.column for events in sets for each in events.values()), *derived]


def _case_table(
    title: str, case: StoredCase, rows: Sequence[CounterRow], ops: Sequence[OpRow], metrics: Sequence[MetricRow]
) -> TextTable:
    measured = _event_columns(rows)
    analytic = [
        _summed("FLOPs", {op.op_index: op.flops for op in ops}, case.row.flops),
        _summed("MACs", {op.op_index: op.macs for op in ops}, case.row.macs),
    ]
    # Measured FLOPs go last, next to the analytic ones. An event that two sets share is shown once.
    ordered = sorted(measured, key=lambda column: column.header.endswith("P_OPS"))
    columns = list({column.header: column for column in [*ordered, *analytic]}.values())
    # Where only the whole model was counted, its operators would be rows of blanks.
    whole_only = measured and all(column.sum is None for column in measured)
    body = [] if whole_only else [_operator_row(op, columns, measured) for op in ops]
    closing = [["", "Total", "", *(column.show(column.total) for column in columns)]]
    if body and any(column.sum is not None for column in columns):
        closing.insert(0, ["", "Sum", "", *(column.show(column.sum) for column in columns)])
    return TextTable(
        title=title,
        headers=["#", "operator", "type", *(column.header for column in columns)],
        rows=[*body, *closing],
        keys=3,
        elastic="operator",
        notes=[f"{each.name}: {_system_figure(each)}" for each in _of_system(metrics)],
        tones={len(body) + place: "total" for place in range(len(closing))},
    )


def _operator_row(op: OpRow, columns: Sequence[_CountColumn], measured: Sequence[_CountColumn]) -> list[str]:
    figures = [column.show(column.operators.get(op.op_index or 0)) for column in columns]
    fused = f" (in #{op.fused_into})" if any(op.fused_into in column.operators for column in measured) else ""
    return [number(op.op_index), op.name or "", (op.op_type or "") + fused, *figures]


def _by_set(rows: Sequence[CounterRow]) -> list[dict[str, _CountedEvent]]:
    """Returns, for each set of counters, its events that have a value."""
    values: dict[tuple[str | None, str | None], dict[int | None, float | None]] = {}
    for row in rows:
        values.setdefault((row.counter_set, row.event), {})[row.op_index] = row.value
    sets: dict[str | None, dict[str, _CountedEvent]] = {}
    for row in rows:
        if row.event and row.op_index is None and row.value is not None:
            column = _summed(row.event, values[row.counter_set, row.event], row.value, row.unit)
            sets.setdefault(row.counter_set, {})[row.event] = _CountedEvent(row, column)
    return list(sets.values())


def _summed(
    header: str, values: Mapping[int | None, float | None], total: float | None, unit: str | None = None
) -> _CountColumn:
    known = {index: value for index, value in values.items() if index is not None and value is not None}
    return _CountColumn(header, known, sum(known.values()) if known else None, total, unit)


def _ratio(name: str, scale: float, above: _CountColumn, below: _CountColumn) -> _CountColumn:
    def divided(numerator: float | None, denominator: float | None) -> float | None:
        return scale * numerator / denominator if numerator is not None and denominator else None

    shares = {index: divided(value, below.operators.get(index)) for index, value in above.operators.items()}
    known = {index: share for index, share in shares.items() if share is not None}
    return _CountColumn(name, known, divided(above.sum, below.sum), divided(above.total, below.total))


def _of_system(metrics: Sequence[MetricRow]) -> list[MetricRow]:
    """Returns the memory traffic and the power, whose notes name their sources."""
    measured = (metric for metric in metrics if metric.value is not None)
    return [metric for metric in measured if (metric.name or "").startswith("dram_") or metric.unit == "W"]


def _system_figure(metric: MetricRow) -> Figure:
    bound = "at least " if (metric.note or "").startswith(LOWER_BOUND) else ""
    return Figure(f"{bound}{amount(metric.value, metric.unit)}", metric.value)


def _remarks(rows: Sequence[CounterRow], ops: Sequence[OpRow], metrics: Sequence[MetricRow]) -> Iterator[str]:
    yield from _grouped((row.event, row.reason) for row in rows if row.op_index is None)
    measured = (each.column for events in _by_set(rows) for each in events.values())
    yield from _grouped((column.header, _DISTURBED) for column in measured if _is_disturbed(column))
    told = {None, *(op.op_index for op in ops if op.fused_into is not None)}
    yield from _grouped(("Operators without a count", row.reason) for row in rows if row.op_index not in told)
    yield from _grouped((metric.name, metric.note) for metric in metrics if metric.value is None)
    yield from _grouped((metric.name, metric.note) for metric in _of_system(metrics))


def _is_disturbed(column: _CountColumn) -> bool:
    """Tells whether the operators sum to well above the whole. Under one event per inference is too few to tell."""
    total = column.total or 0
    return total >= 1 and (column.sum or 0) > _DISTURBED_FROM * total


def _grouped(said: Iterable[tuple[str | None, str | None]]) -> Iterator[str]:
    """Yields each sentence once, after the names of all that it was said about."""
    subjects: dict[str, dict[str, None]] = {}
    for subject, sentence in said:
        if subject and sentence:
            subjects.setdefault(sentence, {})[subject] = None
    return (f"{', '.join(names)}: {sentence}" for sentence, names in subjects.items())
