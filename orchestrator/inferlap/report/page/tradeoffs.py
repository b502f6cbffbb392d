"""Draws each workload's speed against its quality and memory, with the budget's limits as lines."""

from collections.abc import Iterator, Sequence
from statistics import median

from inferlap.analysis.choosing.budget import Limit, figure_of, stored_limits
from inferlap.analysis.choosing.choice import SCORES, Choice, is_sound
from inferlap.job import LATENCY
from inferlap.report import text
from inferlap.report.page import parts
from inferlap.report.page.overview import latency_of
from inferlap.report.page.parts import Chart, Json, Pane
from inferlap.report.reading.cases import CaseListing
from inferlap.report.reading.estimates import latency_words
from inferlap.report.reading.rows import CaseKey, grouped, key_of
from inferlap.report.tables.choice import open_choices, subject_of
from inferlap.store.tables import SummaryRow

_MEMORY = "peak_rss_bytes"
_AXES = {
    _MEMORY: ("memory", "peak memory (MiB)", 2**20),
    "model_bytes": ("size", "model size (MiB)", 2**20),
    "accuracy": ("quality", "accuracy (%)", 0.01),
    "top1_agreement": ("quality", "agreement (%)", 0.01),
    "cosine": ("quality", "cosine", 1),
    "sqnr_db": ("quality", "SQNR (dB)", 1),
}
"""For each column that is drawn upwards: what it tells, the title of its axis, and its unit."""
_LOOKS: dict[str, Json] = {
    "best": {"color": parts.GREEN, "symbol": "star", "size": 14},
    "other cases": {"color": parts.BLUE, "size": 8},
    "outside the budget": {"color": parts.VERMILION, "symbol": "x", "size": 8},
}


def newest_choices(cases: CaseListing) -> list[Choice]:
    """Returns the choice for each workload, from the first sweep that has it. The page lists the newest first."""

    def question(choice: Choice) -> tuple[object, ...]:
        return choice.workload._replace(sweep_id=None), choice.objective, frozenset(row.model for row in choice.rows)

    return [alike[0] for alike in grouped(open_choices(cases), question).values()]


def tradeoff_panes(cases: CaseListing, found: Sequence[Choice]) -> Iterator[Pane]:
    """Yields a pane for each choice that has something to draw."""
    places = {case.key: place for place, case in enumerate(cases.shown)}
    for choice in found:
        rows = list(filter(is_sound, choice.rows))
        limits = list(dict.fromkeys(limit for row in rows for limit in stored_limits(row)))
        known = [column for column in _AXES if any(figure_of(row, column) is not None for row in rows)]
        limited = [limit.column for limit in limits if limit.column in known]
        score = [column for column in (*limited, *known) if column in SCORES][:1]
        columns = [column for column in dict.fromkeys([*score, _MEMORY, *limited]) if column in known]
        if charts := [_chart(cases, choice, limits, column, places) for column in columns]:
            yield Pane(f"{subject_of(cases, choice)} on {choice.workload.host}", charts)


def _chart(
    cases: CaseListing, choice: Choice, limits: Sequence[Limit], column: str, places: dict[CaseKey, int]
) -> Chart:
    rows = [row for row in choice.rows if is_sound(row) and figure_of(row, column) is not None]
    # A limit on p99 cannot be drawn on an axis of latency, so the axis is the time that the budget limits.
    times = (limit.column for limit in limits if limit.column.endswith("_us"))
    time = next((each for each in times if all(figure_of(row, each) for row in rows)), LATENCY)
    times_us = [figure_of(row, time) or 0 for row in rows]
    factor, unit = text.time_unit(median(times_us))
    what, title, scale = _AXES[column]

    def role(row: SummaryRow) -> str:
        return "best" if row is choice.best else "outside the budget" if row.within_budget is False else "other cases"

    data: list[Json] = [
        {
            "name": name,
            "mode": "markers",
            "x": parts.rounded((figure_of(row, time) for row in some), factor),
            "y": [(figure_of(row, column) or 0) / scale for row in some],
            "marker": _LOOKS[name],
            "customdata": [places[key_of(row)] for row in some],
            **({"error_x": parts.whiskers(map(latency_of, some), factor)} if time == LATENCY else {}),
            **parts.tips([cases.name_of(row), latency_words(row)] for row in some),
        }
        for name, some in grouped(rows, role).items()
    ]
    drawn = {time: ("x", "y", factor), column: ("y", "x", scale)}
    lines = [_line(limit.value, *drawn[limit.column]) for limit in limits if limit.column in drawn]
    layout = {
        "xaxis": parts.amount_axis(f"{time.removesuffix('_us')} ({unit})", times_us),
        "yaxis": parts.axis(title, rangemode="normal" if column in SCORES else "tozero"),
        "shapes": lines,
        "showlegend": True,
    }
    caption = "Left is faster. Click a point for its case." + " A dashed line is a limit of the budget." * bool(lines)
    return Chart(f"Speed against {what}", caption, data, layout)


def _line(limit: float, along: str, across: str, unit: float) -> Json:
    return {
        "type": "line",
        f"{along}0": limit / unit,
        f"{along}1": limit / unit,
        f"{across}ref": "paper",
        f"{across}0": 0,
        f"{across}1": 1,
        "line": {"color": parts.VERMILION, "dash": "dash", "width": 1.5},
        "label": {"text": "budget", "textposition": "start", "textangle": 0, "xanchor": "left", "yanchor": "bottom"},
    }
