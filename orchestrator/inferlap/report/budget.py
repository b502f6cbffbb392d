"""The fastest setting of each model that fits its budget."""

from collections.abc import Sequence

from inferlap.report import text
from inferlap.report.cases import Case, Cases, grouped


def budget_lines(cases: Cases) -> list[str]:
    """A sentence per model, host and sweep: a time says nothing about another machine, or another month's model."""
    limited = [case for case in cases.shown if case.row.budget not in (None, "{}")]
    groups = grouped(limited, lambda case: (case.row.sweep_id, case.row.host, case.row.model))
    return [_verdict(cases, group) for group in groups.values()]


def _verdict(cases: Cases, group: Sequence[Case]) -> str:
    fitting = sorted(filter(_fits, group), key=lambda case: case.row.latency_us or 0)
    if not fitting:
        row = group[0].row
        wrong = " with the right outputs" if any(case.row.within_budget for case in group) else ""
        return f"No setting of {row.model} fits the budget{wrong} on {row.host}."
    best, *others = fitting
    latency = text.duration(best.row.latency_us)
    sentence = f"The fastest setting of {best.row.model} within budget: {cases.name(best)}, at {latency}."
    if others and not clearly_faster(best, others[0]):
        sentence += f" It cannot be told apart from {cases.name(others[0])}."
    return sentence


def _fits(case: Case) -> bool:
    row = case.row
    return bool(row.within_budget) and row.latency_us is not None and row.outputs_match is not False


def clearly_faster(one: Case, other: Case) -> bool:
    """By their paired ratio if they have one, and otherwise by whether their intervals are apart."""
    if one.baseline_key == other.key and one.row.ratio_high is not None:
        return one.row.ratio_high < 1
    if other.baseline_key == one.key and other.row.ratio_low is not None:
        return other.row.ratio_low > 1
    high, low = one.row.latency_high_us, other.row.latency_low_us
    return high is not None and low is not None and high < low
