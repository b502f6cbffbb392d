"""Draws latency against rate, for the cases that ran under load."""

from collections.abc import Iterator, Sequence
from statistics import median
from typing import TYPE_CHECKING

from inferlap.report import text
from inferlap.report.page import parts
from inferlap.report.page.parts import Chart, Json, Pane
from inferlap.report.reading.cases import CaseListing, StoredCase, narrowed
from inferlap.report.reading.rows import by_case, grouped
from inferlap.report.tables.load import load_tables, under_load
from inferlap.store.tables import TurnRow

if TYPE_CHECKING:
    from inferlap.store.reading import Results

_RATE, _STREAMS = "protocol.rate_per_s", "protocol.streams"


def load_panes(results: "Results", cases: CaseListing) -> Iterator[Pane]:
    """Yields the chart and the table, if any case ran under load."""
    if loaded := under_load(cases):
        searched = [case for case in loaded if "protocol.p99_us" in case.settings]
        turns = by_case(narrowed(results["turns"], searched), TurnRow) if searched else {}
        tries = [(case, [turn for turn in turns.get(case.key, ()) if turn.rate_per_s]) for case in searched]
        yield Pane("", [_chart(cases, loaded, tries)], list(load_tables(cases)))


def _chart(
    cases: CaseListing, loaded: Sequence[StoredCase], tries: Sequence[tuple[StoredCase, Sequence[TurnRow]]]
) -> Chart:
    """A line joins the cases that differ only in their load: a server's rate, or else the number of streams."""

    def line_of(case: StoredCase) -> str:
        return case.name([key for key in cases.naming if key != (_RATE if case.row.rate_per_s else _STREAMS)])

    times_us = [time_us or 0 for case in loaded for time_us in (case.row.p50_us, case.row.p99_us)]
    factor, unit = text.time_unit(median(times_us))
    lines = grouped(sorted(loaded, key=lambda case: (case.row.streams, _rate(case))), line_of)
    numbers = {name: number for number, name in enumerate(lines)}
    data = [trace for name, line in lines.items() for trace in _traces(cases, name, numbers[name], line, factor)]
    for case, turns in tries:
        tails_us = [(turn.p99_ns or 0) / 1000 for turn in turns]
        times_us += tails_us
        data.append(
            {
                "mode": "markers",
                "showlegend": False,
                "legendgroup": str(numbers[line_of(case)]),
                "x": parts.rounded(turn.rate_per_s for turn in turns),
                "y": parts.rounded(tails_us, factor),
                "marker": parts.marker(numbers[line_of(case)], 5) | {"opacity": 0.4},
                **parts.tips([cases.name(case), f"one try: p99 {text.duration(each)}"] for each in tails_us),
            }
        )
    layout = {
        "xaxis": parts.amount_axis("inferences a second", list(map(_rate, loaded))),
        "yaxis": parts.amount_axis(f"latency ({unit})", times_us),
        "showlegend": True,
    }
    caption = "Filled points are the p99, and hollow ones the median."
    if any(case.row.overloaded for case in loaded):
        caption += " A cross is an overloaded server, whose latency grows for as long as it runs."
    if tries:
        caption += " Faint points are the p99 of each trial of a search."
    return Chart("Latency against rate", caption, data, layout, wide=True)


def _traces(cases: CaseListing, name: str, number: int, line: Sequence[StoredCase], factor: float) -> Iterator[Json]:
    marker = parts.marker(number)
    for column, ending, dash in (("p99_us", "", "solid"), ("p50_us", "-open", "dot")):
        times_us = [getattr(case.row, column) for case in line]
        yield {
            "name": parts.label(name, 56),
            "legendgroup": str(number),
            "showlegend": not ending,
            "mode": "lines+markers",
            "x": parts.rounded(map(_rate, line)),
            "y": parts.rounded(times_us, factor),
            "line": {"color": marker["color"], "dash": dash},
            "marker": marker | {"symbol": [("x" if c.row.overloaded else marker["symbol"]) + ending for c in line]},
            **parts.tips(
                [cases.name(case), f"{text.number(_rate(case))} a second", f"{column[:3]} {text.duration(time_us)}"]
                for case, time_us in zip(line, times_us, strict=True)
            ),
        }


def _rate(case: StoredCase) -> float:
    return case.row.rate_per_s or case.row.throughput_per_s or 0
