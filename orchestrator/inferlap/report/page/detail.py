"""Builds the charts of one case: its samples, operators, memory, roofline and kernels."""

from collections.abc import Iterator, Sequence
from itertools import compress

from inferlap.report import text
from inferlap.report.page import parts
from inferlap.report.page.parts import Chart, Json
from inferlap.report.page.timeline import SampleTimeline
from inferlap.report.reading.profiles import StoredProfile, time_of
from inferlap.report.reading.rows import grouped
from inferlap.store.tables import OpRow

_BARS = 12
_ROOFLINE_POINTS = 40
_BOUNDS = {"compute": "compute bound", "memory": "memory bound", None: "past its roof"}
_LEVEL_LINE = {"type": "line", "xref": "paper", "x0": 0, "x1": 1, "line": {"color": parts.GREY, "dash": "dash"}}
_LEVEL_NAME = {"xref": "paper", "x": 1, "xanchor": "left", "showarrow": False}
_LEVEL_REACH = 3
"""A memory level that is this many times the largest working set would flatten the chart, and is left out."""


def case_charts(profile: StoredProfile, timeline: SampleTimeline) -> Iterator[Chart]:
    """Yields each chart for which the case has data."""
    if timeline.time_us:
        yield _samples(timeline, profile.case.row.latency_us)
    if profile.sum_us:
        yield _operators(profile)
        yield _types(profile)
    if any(op.live_bytes for op in profile.ops):
        yield _memory(profile)
    flops_per_s, bytes_per_s = profile.metric("roof_flops_per_s"), profile.metric("roof_bytes_per_s")
    placed = [op for op in profile.slowest if op.roof_share and op.intensity][:_ROOFLINE_POINTS]
    if flops_per_s and bytes_per_s and placed:
        yield _roofline(profile, placed, flops_per_s, bytes_per_s)
    if any(each.time_us for each in profile.kernels):
        groups = grouped(profile.kernels, lambda each: each.kernel or "")
        times_us = {name: time_of(group) or 0 for name, group in groups.items()}
        bars = [(name, time_us, name) for name, time_us in sorted(times_us.items(), key=lambda each: -each[1])]
        yield _bars("Kernels by time", "By the device's own events.", bars, sum(times_us.values()))


def _samples(timeline: SampleTimeline, latency_us: float | None) -> Chart:
    factor, unit = text.time_unit(latency_us or timeline.time_us[0])
    looks = {
        False: ("noisy turn", {"color": parts.VERMILION, "symbol": "x-thin-open", "size": 5}),
        True: ("quiet turn", {"color": parts.BLUE, "size": 4, "opacity": 0.7}),
        None: ("sample", {"color": parts.BLUE, "size": 4, "opacity": 0.7}),
    }
    data: list[Json] = []
    for quiet, (name, marker) in looks.items():
        if any(chosen := [each is quiet for each in timeline.quiet]):
            at_s = [round(each, 3) for each in compress(timeline.at_s, chosen)]
            times = parts.rounded(compress(timeline.time_us, chosen), factor)
            data.append({"name": name, "mode": "markers", "x": at_s, "y": times, "marker": marker})
    if latency_us:
        level = {"x": [min(timeline.at_s), max(timeline.at_s)], "y": [latency_us / factor] * 2}
        data.append({"name": "latency", "mode": "lines", "line": {"color": parts.GREY, "dash": "dash"}, **level})
    layout = {
        "xaxis": parts.axis("seconds since the cohort began"),
        "yaxis": parts.amount_axis(f"time ({unit})", timeline.time_us),
        "showlegend": True,
    }
    drawn = f"One measured inference in {timeline.stride:,}, drawn at random."
    caption = "Every measured inference." if timeline.stride == 1 else drawn
    if False in timeline.quiet:
        caption += " A turn is noisy when the machine was disturbed, whatever the model's own time."
    return Chart("Samples over time", caption, data, layout, wide=True)


def _operators(profile: StoredProfile) -> Chart:
    bars = [(_label(profile, op), op.time_us or 0, op.name or "") for op in profile.slowest]
    caption = "With each one's share of the operators' sum."
    if any(op.fused_into is not None for op in profile.ops):
        caption += " +N: with N more that were fused into it."
    return _bars("Operators by time", caption, bars, profile.sum_us)


def _label(profile: StoredProfile, op: OpRow) -> str:
    return f"#{op.op_index} {profile.type_of(op)}"


def _types(profile: StoredProfile) -> Chart:
    totals = ((name, time_of(ops), text.counted(len(ops), "operator")) for name, ops in profile.by_type.items())
    bars = [(name, time_us, tip) for name, time_us, tip in totals if time_us]
    return _bars("Time by type", "A fused operator counts with the one that holds it.", bars, profile.sum_us)


def _bars(title: str, caption: str, bars: Sequence[tuple[str, float, str]], whole_us: float) -> Chart:
    """Returns a bar chart, from each bar's name, time and hover text. Give the longest first."""
    names, times_us, tips = zip(*bars[:_BARS], strict=True)
    factor, unit = text.time_unit(times_us[0])
    trace = {
        "type": "bar",
        "orientation": "h",
        "x": parts.rounded(times_us, factor),
        "y": list(range(len(names))),
        "text": [text.percent(each / whole_us) for each in times_us],
        "textposition": "outside",
        "cliponaxis": False,
        "marker": {"color": parts.BLUE},
        **parts.tips([tip, text.duration(time_us)] for tip, time_us in zip(tips, times_us, strict=True)),
    }
    across = parts.axis(f"time ({unit})", range=[0, 1.2 * times_us[0] / factor])
    more = f" The first {_BARS} of {len(bars)}." if len(bars) > _BARS else ""
    rows = parts.listing([*names, *[""] * (_BARS // 2 - len(names))], 32)["yaxis"]
    return Chart(title, caption + more, [trace], {"xaxis": across, "yaxis": {**rows, "showgrid": False}})


def _memory(profile: StoredProfile) -> Chart:
    ops = [op for op in profile.ops if op.live_bytes is not None]
    stacks = {
        "live activations": [op.live_bytes or 0 for op in ops],
        "its weights": [op.weight_bytes or 0 for op in ops],
        "scratch": [op.scratch_bytes or 0 for op in ops],
    }
    peak = max(map(sum, zip(*stacks.values(), strict=True)))
    factor, unit = text.size_unit(peak)
    data: list[Json] = [
        {
            "type": "bar",
            "name": name,
            "x": [op.op_index for op in ops],
            "y": parts.rounded(sizes, factor),
            "marker": {"color": colour, "line": {"width": 0}, "pattern": {"shape": shape, "size": 5}},
        }
        for (name, sizes), colour, shape in zip(
            stacks.items(), (parts.BLUE, parts.ORANGE, parts.GREY), ("", "", "/"), strict=True
        )
        if any(sizes)
    ]
    near = {name: size for name, size in profile.levels.items() if size <= _LEVEL_REACH * peak}
    layout = {
        "barmode": "stack",
        "showlegend": True,
        "xaxis": parts.axis("operator"),
        "yaxis": parts.axis(unit, range=[0, 1.1 * max(peak, *near.values(), 0) / factor]),
        "shapes": [{**_LEVEL_LINE, "y0": size / factor, "y1": size / factor} for size in near.values()],
        "annotations": [
            {**_LEVEL_NAME, "y": size / factor, "text": parts.label(name, 8)} for name, size in near.items()
        ],
        "margin": {"r": 56},
    }
    above = ", ".join(f"{name} ({text.size(size)})" for name, size in profile.levels.items() if name not in near)
    caption = "Estimated from the graph, against the memory levels." + (f" Above the chart: {above}." if above else "")
    return Chart("Live memory by layer", caption, data, layout)


def _roofline(profile: StoredProfile, ops: Sequence[OpRow], flops_per_s: float, bytes_per_s: float) -> Chart:
    speeds = {op.op_index: sum(each.flops or 0 for each in profile.step_of(op)) * 1e6 / (op.time_us or 1) for op in ops}
    ridge = flops_per_s / bytes_per_s
    intensities = [ridge, *(op.intensity or ridge for op in ops)]
    corners = [min(intensities) / 2, ridge, max(intensities) * 2]
    roof = [min(flops_per_s, bytes_per_s * each) for each in corners]
    outline = {"x": parts.rounded(corners), "y": parts.rounded(roof, 1e9), "hoverinfo": "skip"}
    data: list[Json] = [{"name": "roof", "mode": "lines", "line": {"color": parts.GREY}, **outline}]
    for series, (bound, name) in enumerate(_BOUNDS.items()):
        if some := [op for op in ops if op.bound == bound]:
            sizes = [round(6 + 22 * (profile.share(op.time_us) or 0) ** 0.5) for op in some]
            tips = ([_label(profile, op), f"{text.percent(op.roof_share)} of its roof"] for op in some)
            data.append(
                {
                    "name": name,
                    "mode": "markers",
                    "x": parts.rounded(op.intensity for op in some),
                    "y": parts.rounded((speeds[op.op_index] for op in some), 1e9),
                    "marker": {**parts.marker(series), "size": sizes, "line": {"width": 0}},
                    **parts.tips(tips),
                }
            )
    heights = [*roof, *speeds.values()]
    layout = {"xaxis": parts.log_axis("FLOPs per byte", corners), "yaxis": parts.log_axis("GFLOP/s", heights)}
    caption = (
        "The slowest float operators; larger marks take more of the time. "
        "The slope is main memory's, and data that stays in a cache can pass it."
    )
    return Chart("Roofline", " ".join([caption, *profile.roof_notes]), data, layout)
