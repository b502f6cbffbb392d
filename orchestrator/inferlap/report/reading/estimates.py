"""Puts a summary row's estimates and their intervals into words, the same for every table and the page."""

from inferlap.analysis.ratio import is_useful
from inferlap.report import text
from inferlap.store.tables import SummaryRow

TOO_FEW_ROUNDS = "too few rounds"
"""What stands in the place of an interval that is missing or uselessly wide."""

PROJECTED = "~"
"""What stands before the low end of an interval, if that is a projection."""

MEANINGS = {
    "fastest": "the time on an undisturbed machine, from the fastest turns of several processes",
    "quiet": "the median of quiet turns",
    "all": "the median of all turns",
    "mean": "the mean",
    "load": "the median under load, with any time in the queue",
}
"""What a latency is, by its row's `estimate`. Only version 0.2.0 wrote `quiet`."""


def meaning_of(row: SummaryRow) -> str:
    """Says what kind of estimate the row's latency is."""
    return MEANINGS.get(row.estimate or "", f"an estimate of the kind {row.estimate}")


def noise_of(row: SummaryRow) -> str:
    """Returns why the machine's noise makes the latency doubtful, and the remedy. It is empty for a sound latency."""
    return next((each.removeprefix("noisy:").strip() for each in row.warnings or () if each.startswith("noisy:")), "")


def latency_figure(row: SummaryRow) -> text.Figure:
    """Returns the latency as a table's cell, which the page marks if it is noisy."""
    return text.Figure(text.duration(row.latency_us), row.latency_us, noise_of(row))


def latency_ends(row: SummaryRow) -> tuple[float, float] | None:
    """Returns the ends of the latency's interval, unless they are missing or as wide as a ratio's may not be."""
    time_us, low_us, high_us = row.latency_us, row.latency_low_us, row.latency_high_us
    return (
        (low_us, high_us)
        if time_us and low_us and high_us and is_useful(1, low_us / time_us, high_us / time_us)
        else None
    )


def latency_interval(row: SummaryRow) -> str:
    """Returns the latency's interval as a table shows it. A mean has none, however many samples it is of."""
    if ends := latency_ends(row):
        mark = PROJECTED if row.latency_low_projected else ""
        return text.Figure(mark + text.duration_range(row.latency_us, *ends), ends[0])
    return TOO_FEW_ROUNDS if row.latency_us and row.estimate != "mean" else ""


def latency_words(row: SummaryRow) -> str:
    """Returns the latency with its interval, as in `302 µs (95% interval 293–311)`."""
    time, interval = text.duration(row.latency_us), latency_interval(row)
    if interval == TOO_FEW_ROUNDS:
        return f"{time} ({TOO_FEW_ROUNDS} for an interval)"
    return f"{time} (95% interval {interval})" if interval else time


def throughput_interval(row: SummaryRow) -> str:
    """Returns the interval of the row's throughput as a table shows it. That of a server is what it was offered."""
    rate, low, high = row.throughput_per_s, row.throughput_per_s_low, row.throughput_per_s_high
    if rate and low and high and is_useful(1, low / rate, high / rate):
        return f"{text.number(low)}–{text.number(high)}"
    return TOO_FEW_ROUNDS if rate and not row.rate_per_s else ""


def ratio_interval(row: SummaryRow) -> str:
    """Returns the interval of the row's ratio as a table shows it."""
    return "" if row.ratio is None else text.ratio_range(row.ratio_low, row.ratio_high) or TOO_FEW_ROUNDS
