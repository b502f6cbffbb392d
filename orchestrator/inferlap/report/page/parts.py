"""Defines the parts of the page, and helpers that charts share.

Charts are plain data in plotly.js's format, because plotly's own classes are slow to build.
"""

import html
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from inferlap.report import text
from inferlap.report.table import TextTable, width_of

Json = dict[str, Any]

# Okabe and Ito's colours, less the black and the yellow, which vanish on one background each.
BLUE, VERMILION, GREEN, PURPLE, ORANGE, SKY, GREY = COLOURS = (
    "#1f83c4",
    "#d55e00",
    "#009e73",
    "#cc79a7",
    "#e69f00",
    "#56b4e9",
    "#8a8f98",
)
_SYMBOLS = ("circle", "square", "diamond", "triangle-up", "cross", "triangle-down", "star")
_LOG_SPAN = 20
_TIP_LENGTH = 200
_MEASURED_ROWS, _CHARACTER_PX = 32, 8
"""plotly is slow to measure labels. With more rows than this, their room is estimated from their length."""


@dataclass(frozen=True)
class Chart:
    """A plotly.js figure with its title and caption. A wide one takes a whole row of the page."""

    title: str
    caption: str
    data: Sequence[Json]
    layout: Json
    wide: bool = False


@dataclass(frozen=True)
class Pane:
    """The sentences, charts and tables that are shown together, such as those of one case."""

    name: str
    charts: Sequence[Chart] = ()
    tables: Sequence[TextTable] = ()
    facts: Sequence[str] = ()


@dataclass(frozen=True)
class Section:
    """A part of the page under one heading. If it has several panes, the reader picks one."""

    anchor: str
    title: str
    panes: Sequence[Pane]
    note: str = ""

    @property
    def opened(self) -> Pane:
        """The pane that is shown first."""
        return next((pane for pane in self.panes if pane.charts), self.panes[0])


def label(words: str | None, length: int = 90) -> str:
    """Makes users' text safe for plotly, which reads some HTML tags in every label."""
    return html.escape(text.shortened(text.plain(words or ""), length), quote=False)


def labels(names: Sequence[str], length: int = 56) -> list[str]:
    """Returns labels for names that stand side by side, cut where they agree."""
    return [html.escape(name, quote=False) for name in text.shortened_apart(list(map(text.plain, names)), length)]


def tips(lines: Iterable[Iterable[str | None]]) -> Json:
    """Returns a trace's hover texts. They are no template, so `%{x}` in a name stays as it is."""
    return {
        "hovertext": ["<br>".join(label(line, _TIP_LENGTH) for line in each if line) for each in lines],
        "hoverinfo": "text",
    }


def rounded(values: Iterable[float | None], unit: float = 1) -> list[float | None]:
    """Returns the values in that unit and to four digits, which keeps the page small."""
    return [None if value is None else float(f"{value / unit:.4g}") for value in values]


def marker(series: int, size: int = 8) -> Json:
    """Returns the marker of a series. Series differ in shape as well as in colour."""
    return {"color": COLOURS[series % len(COLOURS)], "symbol": _SYMBOLS[series % len(_SYMBOLS)], "size": size}


def whiskers(points: Iterable[tuple[float, float | None, float | None]], unit: float = 1) -> Json:
    """Returns error bars, from each estimate and the two ends of its interval."""
    reaches = [(value - (value if low is None else low), (high or value) - value) for value, low, high in points]
    below, above = zip(*reaches, strict=True)
    return {"array": rounded(above, unit), "arrayminus": rounded(below, unit), "thickness": 1.5, "width": 3}


def axis(title: str, **more: Any) -> Json:
    return {"title": {"text": title}, **more}


def log_axis(title: str, values: Sequence[float], **more: Any) -> Json:
    """Returns a logarithmic axis, with ticks at 1, 2 and 5 of each power of ten, or over a wide span at the powers."""
    ticks = "D2" if max(values) < 1000 * min(values) else 1
    return axis(title, type="log", dtick=ticks, minorloglabels="complete", exponentformat="none", **more)


def amount_axis(title: str, values: Sequence[float], **more: Any) -> Json:
    """Returns an axis from zero, or a logarithmic one if the values span so much that the small ones would vanish."""
    if 0 < min(values) * _LOG_SPAN < max(values):
        return log_axis(f"{title}, log scale", values, **more)
    return axis(title, rangemode="tozero", exponentformat="none", **more)


def listing(names: Sequence[str], length: int = 56, row_px: int = 24) -> Json:
    """Returns a layout with a row for each name, at y = 0, 1 and so on. As categories, equal names would merge."""
    shown = labels(names, length)
    ticks = {"tickvals": list(range(len(names))), "ticktext": shown}
    yaxis: Json = {**ticks, "range": [len(names) - 0.4, -0.6]}
    layout = {"height": 110 + row_px * len(names), "yaxis": yaxis}
    if len(names) <= _MEASURED_ROWS:
        return layout
    yaxis.update(automargin=False, ticklabeloverflow="allow", tickangle=0)
    return {**layout, "margin": {"l": _CHARACTER_PX * (2 + max(map(width_of, shown)))}}
