"""Charts each case's latency and memory across sweeps."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import median

from inferlap.report import text
from inferlap.report.page import parts
from inferlap.report.page.overview import latency_of
from inferlap.report.page.parts import Chart, Json, Pane
from inferlap.report.reading.cases import CaseListing, StoredCase, naming_keys, setting_keys
from inferlap.report.reading.estimates import latency_words, meaning_of
from inferlap.report.reading.rows import grouped

BY_TIME = "started_at"


@dataclass(frozen=True)
class CaseHistory:
    """One case's rows in several sweeps, oldest first. It goes by its model's name, so it outlives new weights."""

    name: str
    by: str
    runs: Sequence[StoredCase]

    @property
    def by_kind(self) -> dict[str, list[StoredCase]]:
        """The runs, grouped by their kind of host."""
        return grouped(self.runs, lambda case: case.row.host_kind or case.row.host or "")


def histories(cases: CaseListing, by: str) -> list[CaseHistory]:
    """Returns a history for each case that was timed in several sweeps. `by` is the key along the charts' x axis."""
    dated = [case for case in cases.shown if case.row.latency_us and case.text(by)]
    dated.sort(key=lambda case: case.text(BY_TIME))
    keys = naming_keys(dated, setting_keys, apart_from=("host", by))
    groups = grouped(dated, lambda case: case.name(keys))
    return [
        CaseHistory(name, by, runs) for name, runs in groups.items() if len({case.row.sweep_id for case in runs}) > 1
    ]


def history_pane(history: CaseHistory) -> Pane:
    """Returns the pane with a history's charts."""
    return Pane(history.name, list(_charts(history)))


def _charts(history: CaseHistory) -> Iterator[Chart]:
    times_us = [case.row.latency_us or 0 for case in history.runs]
    factor, unit = text.time_unit(median(times_us))
    caption = "A line per kind of host, with 95% intervals. Sweeps are not paired: the machine may have changed too."
    if len({case.row.estimate for case in history.runs}) > 1:
        caption += (
            " The kind of estimate differs between these runs, which alone can make a step. Hover for each one's."
        )
    yield Chart("Latency over time", caption, _traces(history, "latency_us", factor), _layout(history, unit, times_us))
    if sizes := [case.row.peak_rss_bytes for case in history.runs if case.row.peak_rss_bytes]:
        data, layout = _traces(history, "peak_rss_bytes", 2**20), _layout(history, "MiB", sizes)
        yield Chart("Peak memory over time", "Of the whole process.", data, layout)


def _traces(history: CaseHistory, column: str, unit: float) -> list[Json]:
    """Returns a mark for each run, and a line through the medians of each sweep's hosts."""
    places = {value: place for place, value in enumerate(_values(history))}

    def across(case: StoredCase) -> str | int:
        return case.text(BY_TIME) if history.by == BY_TIME else places[case.text(history.by)]

    data = []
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
            **parts.tips(_tip(case, history.by) for case in known),
        }
        if column == "latency_us":
            marks["error_y"] = parts.whiskers((latency_of(case.row) for case in known), unit)
        data += [{**common, **line, "mode": "lines", "showlegend": False}, {**common, **marks, "mode": "markers"}]
    return data


def _values(history: CaseHistory) -> list[str]:
    return list(dict.fromkeys(case.text(history.by) for case in history.runs))


def _tip(case: StoredCase, by: str) -> list[str]:
    row = case.row
    about = f"{row.host}, {row.backend} {row.runtime_version or ''}, model {case.text('model_sha256')}"
    return [case.text(by), latency_words(row), meaning_of(row), text.size(row.peak_rss_bytes), about]


def _layout(history: CaseHistory, unit: str, amounts: Sequence[float]) -> Json:
    across = parts.axis("started (UTC)", type="date")
    if history.by != BY_TIME:
        names = [parts.label(value, 16) for value in _values(history)]
        across = parts.axis(parts.label(history.by), tickvals=list(range(len(names))), ticktext=names)
    return {"xaxis": across, "yaxis": parts.amount_axis(unit, amounts), "showlegend": True}
