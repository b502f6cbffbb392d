"""Charts each case's latency and memory across sweeps."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import median

from inferlap.analysis.history import LatencyStep, steps_in
from inferlap.job import Gate
from inferlap.report import text
from inferlap.report.page import parts
from inferlap.report.page.overview import latency_of
from inferlap.report.page.parts import Chart, Json, Pane
from inferlap.report.reading.cases import CaseListing, StoredCase, naming_keys, setting_keys
from inferlap.report.reading.estimates import latency_words, meaning_of
from inferlap.report.reading.rows import grouped
from inferlap.store.tables import SummaryRow

BY_TIME = "started_at"
_MOST_TICKS = 30


@dataclass(frozen=True)
class CaseHistory:
    """One case's rows in several sweeps, oldest first. It goes by its model's name, so it outlives new weights."""

    name: str
    by: str
    runs: Sequence[StoredCase]
    sweep_name: Callable[[str | None], str]
    comparisons: int
    """How many histories the page has: they share the rate of false alarms."""

    @cached_property
    def by_kind(self) -> dict[str, list[StoredCase]]:
        """The runs that have a latency, grouped by their kind of host."""
        return grouped((case for case in self.runs if case.row.latency_us), lambda case: _kind(case.row))

    @cached_property
    def steps(self) -> list[LatencyStep]:
        """The clear steps on each kind of host. A sweep with several such hosts counts with its median one."""
        found = []
        for runs in self.by_kind.values():
            sweeps = grouped((case.row for case in runs), lambda row: row.sweep_id).values()
            series = [sorted(rows, key=lambda row: row.latency_us or 0)[len(rows) // 2] for rows in sweeps]
            found += steps_in(series, self.comparisons * len(self.by_kind))
        return [step for step in found if step.exceeds(Gate.margin)]

    def label(self, case: StoredCase) -> str:
        """Returns the run's value of `by`. A sweep that lacks the tag goes by its own name."""
        return case.text(self.by) or self.sweep_name(case.row.sweep_id)

    def across(self, case: StoredCase) -> str | int:
        """Returns the run's place along the x axis."""
        return case.text(BY_TIME) if self.by == BY_TIME else self.places[self.label(case)]

    @cached_property
    def places(self) -> dict[str, int]:
        return {label: place for place, label in enumerate(dict.fromkeys(map(self.label, self.runs)))}

    def step_words(self, step: LatencyStep) -> str:
        """Returns what a step did and where it began, to follow the case's name."""
        label = StoredCase(step.first).text(self.by)
        where = self.sweep_name(step.first.sweep_id) + (f" ({label})" if label else "")
        times = f"from {text.duration(step.before_us)} to {text.duration(step.after_us)}"
        ratio = f"{text.times(step.ratio.value)} the time ({text.ratio_range(step.ratio.low, step.ratio.high)})"
        return f"went {times} on {_kind(step.first)} in the sweep {where}: {ratio}"


def _kind(row: SummaryRow) -> str:
    return row.host_kind or row.host or ""


def histories(cases: CaseListing, by: str, sweep_name: Callable[[str | None], str] = str) -> list[CaseHistory]:
    """Returns a history for each case that is in several sweeps, and was timed in any.

    `by` is the key along the charts' x axis, and `sweep_name` gives a sweep's name for its id.
    """
    dated = sorted(cases.shown, key=lambda case: case.row.started_at.timestamp() if case.row.started_at else 0)
    # A failed case has no batch, and that must not make it another case.
    batches = {case.row.batch for case in dated if case.row.latency_us}
    keys = naming_keys(dated, setting_keys, apart_from=("host", by, *(["batch"] if len(batches) < 2 else [])))
    groups = {
        name: runs
        for name, runs in grouped(dated, lambda case: case.name(keys)).items()
        if len({case.row.sweep_id for case in runs}) > 1 and any(case.row.latency_us for case in runs)
    }
    return [CaseHistory(name, by, runs, sweep_name, len(groups)) for name, runs in groups.items()]


def history_pane(history: CaseHistory) -> Pane:
    """Returns the pane with a history's steps and charts."""
    return Pane(history.name, list(_charts(history)), facts=[f"It {history.step_words(s)}." for s in history.steps])


def _charts(history: CaseHistory) -> Iterator[Chart]:
    times_us = [case.row.latency_us for case in history.runs if case.row.latency_us]
    factor, unit = text.time_unit(median(times_us))
    caption = "A line per kind of host, with 95% intervals. Sweeps are not paired: the machine may have changed too."
    if len({case.row.estimate for case in history.runs if case.row.latency_us}) > 1:
        caption += (
            " The kind of estimate differs between these runs, which alone can make a step. Hover for each one's."
        )
    if history.steps:
        caption += " A dotted line marks the sweep where a step began."
    starts = (history.across(StoredCase(step.first)) for step in history.steps)
    look = {"type": "line", "yref": "paper", "y0": 0, "y1": 1, "line": {"color": parts.GREY, "dash": "dot", "width": 1}}
    layout = _layout(history, unit, times_us) | {
        "shapes": [{**look, "x0": x, "x1": x} for x in starts],
        "yaxis2": {"overlaying": "y", "range": [0, 1], "visible": False, "fixedrange": True},
    }
    yield Chart("Latency over time", caption, [*_traces(history, "latency_us", factor), *_failures(history)], layout)
    if sizes := [case.row.peak_rss_bytes for case in history.runs if case.row.peak_rss_bytes]:
        data, layout = _traces(history, "peak_rss_bytes", 2**20), _layout(history, "MiB", sizes)
        yield Chart("Peak memory over time", "Of the whole process.", data, layout)


def _traces(history: CaseHistory, column: str, unit: float) -> list[Json]:
    """Returns a mark for each run, and a line through the medians of each sweep's hosts."""
    across, data = history.across, []
    for number, (kind, runs) in enumerate(history.by_kind.items()):
        if not (known := [case for case in runs if case.value(column)]):
            continue
        steps = grouped(known, lambda case: case.row.sweep_id if history.by == BY_TIME else across(case)).values()
        points = sorted((across(step[0]), median(case.value(column) for case in step)) for step in steps)
        common = {"name": parts.label(kind, 48), "legendgroup": str(number), "marker": parts.marker(number)}
        line = {"x": [x for x, _ in points], "y": parts.rounded((y for _, y in points), unit), "hoverinfo": "skip"}
        marks = {
            "x": [across(case) for case in known],
            "y": parts.rounded((case.value(column) for case in known), unit),
            **parts.tips(_tip(history, case) for case in known),
        }
        if column == "latency_us":
            marks["error_y"] = parts.whiskers((latency_of(case.row) for case in known), unit)
        data += [{**common, **line, "mode": "lines", "showlegend": False}, {**common, **marks, "mode": "markers"}]
    return data


def _failures(history: CaseHistory) -> Iterator[Json]:
    """Yields a cross for each run without a latency. They have an axis of their own, so that none reads as a time."""
    if failed := [case for case in history.runs if not case.row.latency_us]:
        yield {
            "name": "no time",
            "mode": "markers",
            "x": [history.across(case) for case in failed],
            "y": [0.04] * len(failed),
            "yaxis": "y2",
            "marker": {"color": parts.VERMILION, "symbol": "x", "size": 10},
            **parts.tips([*_where(history, case), case.row.host, case.row.status, case.row.error] for case in failed),
        }


def _where(history: CaseHistory, case: StoredCase) -> list[str]:
    return [history.sweep_name(case.row.sweep_id), case.text(history.by)]


def _tip(history: CaseHistory, case: StoredCase) -> list[str]:
    row = case.row
    about = f"{row.host}, {row.backend} {row.runtime_version or ''}, model {case.text('model_sha256')}"
    return [*_where(history, case), latency_words(row), meaning_of(row), text.size(row.peak_rss_bytes), about]


def _layout(history: CaseHistory, unit: str, amounts: Sequence[float]) -> Json:
    across = parts.axis("started (UTC)", type="date")
    if history.by != BY_TIME:
        ticks = list(history.places.items())[:: math.ceil(len(history.places) / _MOST_TICKS)]
        names = [parts.label(label, 16) for label, _ in ticks]
        across = parts.axis(parts.label(history.by), tickvals=[place for _, place in ticks], ticktext=names)
    return {"xaxis": across, "yaxis": parts.amount_axis(unit, amounts), "showlegend": True}
