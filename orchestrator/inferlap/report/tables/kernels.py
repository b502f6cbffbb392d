"""Builds the table of OpenCL kernels, with the launches of each summed."""

from collections.abc import Iterable, Sequence
from statistics import median

from inferlap.report import text
from inferlap.report.reading.profiles import time_of
from inferlap.report.reading.rows import grouped
from inferlap.report.table import TextTable
from inferlap.store.tables import KernelRow


def kernel_table(title: str, launches: Sequence[KernelRow], top: int | None = None) -> TextTable:
    """Returns a table with a row for each kernel and work size, the costliest first, and at most `top` rows."""
    groups = grouped(
        launches, lambda each: (each.kernel or "", _sizes(each.global_size), _sizes(each.local_size) or "auto")
    )
    whole_us = time_of(launches) or 0
    ranked = sorted(groups.items(), key=lambda group: -(time_of(group[1]) or 0))
    with_operators = any(each.op_index is not None for each in launches)
    rows = [
        [name, *_figures(group, whole_us), *sizes, *([_operators(group)] if with_operators else [])]
        for (name, *sizes), group in ranked[:top]
    ]
    notes = [f"{text.counted(len(launches), 'launch')} in all" + (f": {text.duration(whole_us)}." if whole_us else ".")]
    if len(rows) < len(ranked):
        notes.append(f"These are the costliest {len(rows)} of {len(ranked)} kernels.")
    if untimed := [each for each in launches if each.time_us is None]:
        notes.append(
            f"{text.counted(len(untimed), 'launch')} without a time, first {untimed[0].kernel}: failed, "
            "unfinished when the program ended, or not timed by the driver."
        )
    headers = ["kernel", "launches", "total", "share", "median", "queued", "global", "local"]
    return TextTable(title, [*headers, *(["op"] if with_operators else [])], rows, tail=with_operators, notes=notes)


def _figures(group: Sequence[KernelRow], whole_us: float) -> list[str]:
    total = time_of(group)
    return [
        text.number(len(group)),
        text.duration(total),
        text.percent(total / whole_us if total is not None and whole_us else None),
        _median(each.time_us for each in group),
        _median(each.queue_delay_us for each in group),
    ]


def _median(times_us: Iterable[float | None]) -> str:
    known = [each for each in times_us if each is not None]
    return text.duration(median(known) if known else None)


def _sizes(sizes: Sequence[int] | None) -> str:
    return "×".join(map(str, sizes or ()))


def _operators(group: Sequence[KernelRow]) -> str:
    return " ".join(map(str, sorted({each.op_index for each in group if each.op_index is not None})))
