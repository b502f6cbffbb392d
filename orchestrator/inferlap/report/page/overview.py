"""Builds the charts that compare cases: latency, ratios and thread scaling."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from statistics import median

from inferlap.analysis.choosing.choice import time_over
from inferlap.report import text
from inferlap.report.page import parts
from inferlap.report.page.parts import Chart, Json, Pane
from inferlap.report.reading.cases import CaseListing, StoredCase
from inferlap.report.reading.estimates import latency_ends, latency_words, noise_of, ratio_interval
from inferlap.report.reading.rows import grouped
from inferlap.report.tables.summary import is_base
from inferlap.store.tables import SummaryRow

ValueWithEnds = tuple[float, float | None, float | None]

_WRONG = "wrong outputs"
_WRONG_LOOK: Json = {"color": parts.VERMILION, "symbol": "x", "size": 10}
_ROW_EACH = 32
"""With more cases than this, those with the same leading keys share a row."""
_ROW_FILL, _DENSE_ROW = 0.6, 16


def latency_of(row: SummaryRow) -> ValueWithEnds:
    """Returns the row's latency and the ends of its interval, for a point with error bars."""
    low_us, high_us = latency_ends(row) or (None, None)
    return row.latency_us or 0, low_us, high_us


def comparison_charts(cases: CaseListing) -> Iterator[Chart]:
    """Yields the chart of latencies and the chart of ratios, each if any case has one."""
    if timed := [case for case in cases.shown if case.row.latency_us]:
        yield _latency(cases, timed)
    if paired := [case for case in cases.shown if not is_base(case)]:
        data, layout = _dots(cases, paired, lambda row: (row.ratio or 0, row.ratio_low, row.ratio_high))
        ratios = [1, *(case.row.ratio or 1 for case in paired)]
        title, look = "time over the baseline's", {"side": "top", "ticksuffix": "×"}
        wide = max(ratios) > 10 * min(ratios)
        same = {"type": "line", "x0": 1, "x1": 1, "yref": "paper", "y0": 0, "y1": 1, "line": {"color": parts.GREY}}
        layout |= {
            "xaxis": parts.log_axis(title, ratios, **look) if wide else parts.axis(title, **look),
            "shapes": [same],
        }
        caption = "From paired turns, with 95% intervals. Left of the line is faster. Hover for the baseline's name."
        if any(case.row.ratio_low is None for case in paired):
            caption += " A point without a bar has too few rounds."
        yield Chart("Against the baseline", caption, data, layout, wide=True)


def _latency(cases: CaseListing, timed: Sequence[StoredCase]) -> Chart:
    times_us = [case.row.latency_us or 0 for case in timed]
    factor, unit = text.time_unit(median(times_us))
    data, layout = _dots(cases, timed, latency_of, factor)
    tails_us = [case.row.p99_us for case in timed if case.row.p99_us] if len(timed) <= _ROW_EACH else []
    if tails_us:
        data.append(
            {
                "name": "p99 of all samples",
                "mode": "markers",
                "x": parts.rounded((case.row.p99_us for case in timed), factor),
                "y": list(range(len(timed))),
                "marker": {"symbol": "line-ns-open", "size": 10, "color": parts.GREY, "line": {"width": 2}},
                **parts.tips([f"p99 {text.duration(case.row.p99_us)}"] for case in timed),
            }
        )
    layout["xaxis"] = parts.amount_axis(f"time per inference ({unit})", times_us + tails_us, side="top")
    caption = "Each bar is a 95% interval. Click a point for its case."
    if not all(latency_ends(case.row) for case in timed):
        caption += " A point without a bar is a mean, or has too few rounds."
    if any(noise_of(case.row) for case in timed):
        caption += " A hollow point is noisy: open its case for the remedy."
    return Chart("Latency", caption, data, layout, wide=True)


def _dots(
    cases: CaseListing, shown: Sequence[StoredCase], estimate: Callable[[SummaryRow], ValueWithEnds], unit: float = 1
) -> tuple[list[Json], Json]:
    """Returns the traces and layout of a chart with a point and an error bar for each case."""
    crowded = len(shown) > _ROW_EACH
    rows = _rows(cases, shown)
    heights = {
        case.key: round(place + _ROW_FILL * ((at + 0.5) / len(row) - 0.5), 3)
        for place, row in enumerate(rows.values())
        for at, case in enumerate(row)
    }
    fullest = max(map(len, rows.values()))
    size, bars = (4, {"thickness": 0.3, "width": 0}) if fullest > _DENSE_ROW else (8, {})
    places = {case.key: place for place, case in enumerate(cases.shown)}
    tint = next((key for key in cases.naming[1:] if crowded and _few(cases.shown, key)), None)

    def series(case: StoredCase) -> str:
        return _WRONG if case.row.outputs_match is False else f"{tint}={case.text(tint)}" if tint else ""

    # Numbered over all cases, so that a setting looks the same in each chart.
    numbers = {name: number for number, name in enumerate(grouped(cases.shown, series))}
    data = []
    for name, members in grouped(shown, series).items():
        points = [estimate(case.row) for case in members]
        look = _WRONG_LOOK if name == _WRONG else parts.marker(numbers[name] if tint else 0, size)
        if any(noisy := [bool(noise_of(case.row)) for case in members]):
            look = look | {"symbol": [look["symbol"] + "-open" * each for each in noisy]}
        data.append(
            {
                "name": parts.label(name or "estimate"),
                "mode": "markers",
                "x": parts.rounded((point[0] for point in points), unit),
                "y": [heights[case.key] for case in members],
                "error_x": parts.whiskers(points, unit) | bars,
                "marker": look,
                "customdata": [places[case.key] for case in members],
                **parts.tips(_tip(cases, case) for case in members),
            }
        )
    return data, parts.listing(list(rows), row_px=max(24, min(4 * fullest, 480 // len(rows))))


def _rows(cases: CaseListing, shown: Sequence[StoredCase]) -> dict[str, list[StoredCase]]:
    """Groups the cases into a chart's rows, by as many naming keys as there is room for, and at least by model."""
    for depth in range(len(cases.naming), 0, -1):
        keys = cases.naming[:depth]
        rows = grouped(shown, partial(StoredCase.name, keys=keys))
        if len(rows) <= _ROW_EACH:
            break
    return rows


def _few(cases: Sequence[StoredCase], key: str) -> bool:
    return 1 < len({case.text(key) for case in cases}) < len(parts.COLOURS)


def _tip(cases: CaseListing, case: StoredCase) -> list[str]:
    row = case.row
    lines = [cases.name(case), latency_words(row), "noisy" if noise_of(row) else ""]
    if not is_base(case):
        ratio = f"{text.times(row.ratio)} {ratio_interval(row)}"
        lines += [ratio, f"against {cases.baseline_name(case)}"]
    return lines


def scaling_panes(cases: CaseListing) -> Iterator[Pane]:
    """Yields charts of the speed-up, with a line for each set of cases that differ in their threads alone."""
    keys = [key for key in cases.naming if key != "threads"]
    timed = [case for case in cases.shown if case.row.latency_us and (case.row.threads or 0) > 0]
    groups = grouped(timed, lambda case: (case.row.sweep_id, case.name(keys)))
    lines = [
        (name, sorted(group, key=lambda case: case.row.threads or 0))
        for (_, name), group in groups.items()
        if len({case.row.threads for case in group}) > 1
    ]
    each = len(parts.COLOURS) - 1
    for start in range(0, len(lines), each):
        some = lines[start : start + each]
        yield Pane(f"{some[0][0]} and {len(some) - 1} more" if some[1:] else some[0][0], [_scaling(some)])


def _scaling(lines: Sequence[tuple[str, Sequence[StoredCase]]]) -> Chart:
    counts = sorted({case.row.threads or 0 for _, line in lines for case in line})
    spacing = (counts[-1] - counts[0]) / 80
    data, names = [], parts.labels([name for name, _ in lines])
    for number, (name, line) in enumerate(lines):
        points = [_speed_up(line[0], case) for case in line]
        data.append(
            {
                "name": names[number],
                "mode": "lines+markers",
                # Side by side, or the bars would hide each other.
                "x": [(case.row.threads or 0) + (number - (len(lines) - 1) / 2) * spacing for case in line],
                "y": parts.rounded(point[0] for point in points),
                "error_y": parts.whiskers(points),
                "marker": parts.marker(number),
                **parts.tips([name, latency_words(case.row)] for case in line),
            }
        )
    if all(line[0].row.threads == counts[0] for _, line in lines):
        ideal = {"x": counts, "y": [count / counts[0] for count in counts], "hoverinfo": "skip"}
        data.append({"name": "in proportion", "mode": "lines", "line": {"dash": "dot", "color": parts.GREY}, **ideal})
    layout = {
        "xaxis": parts.axis("threads", tickvals=counts),
        "yaxis": parts.axis("speed-up", rangemode="tozero", ticksuffix="×"),
        "legend": {"orientation": "v", "x": 1.02, "y": 1, "yref": "paper", "yanchor": "top"},
    }
    caption = "Speed over that at the fewest threads. Bars are the paired 95% interval, or span both latencies' own."
    return Chart("Speed-up with threads", caption, data, layout, wide=True)


def _speed_up(first: StoredCase, case: StoredCase) -> ValueWithEnds:
    ratio = None if case is first else time_over(first.row, case.row)
    return (ratio.value, ratio.low, ratio.high) if ratio else (1, None, None)
