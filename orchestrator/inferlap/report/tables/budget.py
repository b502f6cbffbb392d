"""Names the fastest setting of each model that fits its budget."""

from collections.abc import Sequence

from inferlap.report import text
from inferlap.report.reading.cases import CaseListing, StoredCase
from inferlap.report.reading.ratios import time_over
from inferlap.report.reading.rows import grouped


def budget_lines(cases: CaseListing) -> list[str]:
    """Returns a sentence per model, host and sweep: a time says nothing of another machine, or a later model."""
    limited = [case for case in cases.shown if case.row.budget not in (None, "{}")]
    groups = grouped(limited, lambda case: (case.row.sweep_id, case.row.host, case.row.model))
    return [_verdict(cases, group) for group in groups.values()]


def _verdict(cases: CaseListing, group: Sequence[StoredCase]) -> str:
    fitting = sorted(filter(_fits, group), key=lambda case: case.row.latency_us or 0)
    if not fitting:
        row = group[0].row
        wrong = " with the right outputs" if any(case.row.within_budget for case in group) else ""
        return f"No setting of {row.model} fits the budget{wrong} on {row.host}."
    best, *others = fitting
    latency = text.duration(best.row.latency_us)
    sentence = f"The fastest setting of {best.row.model} within budget: {cases.name(best)}, at {latency}."
    if others and not _clearly_faster(best, others[0]):
        sentence += f" It cannot be told apart from {cases.name(others[0])}."
    return sentence


def _fits(case: StoredCase) -> bool:
    row = case.row
    return bool(row.within_budget) and row.latency_us is not None and row.outputs_match is not False


def _clearly_faster(one: StoredCase, other: StoredCase) -> bool:
    ratio = time_over(one, other)
    return ratio is not None and ratio.high is not None and ratio.high < 1
