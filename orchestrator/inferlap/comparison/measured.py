"""Measures a sweep's cases against their baselines, and judges them."""

from collections.abc import Sequence

from inferlap.comparison.outcome import CompareOutcome
from inferlap.driver import execute
from inferlap.job import Case
from inferlap.sweep.composing.words import Word
from inferlap.sweep.pairing import pair


def compare_sweep(words: Sequence[Word], progress: bool, command: Sequence[str]) -> CompareOutcome:
    """Runs the sweep that the words describe, and returns a comparison for each case that is not a baseline."""
    pairing = pair(words)
    results = execute(pairing.plan, retry_failed=True, progress=progress, command=command)

    from inferlap.comparison.judging import Judge
    from inferlap.comparison.quality import marks_by_case
    from inferlap.report.reading.rows import by_case, grouped, key_of, summary_rows
    from inferlap.store.tables import OpRow

    planned = {case.case_id: case for case in pairing.plan.cases}
    wanted = (row for row in summary_rows(results) if row.case_id in planned)
    rows = grouped(wanted, lambda row: row.case_id or "")
    names = {
        key_of(row): _name(planned[case_id]) + (f" host={row.host}" if len(found) > 1 else "")
        for case_id, found in rows.items()
        for row in found
    }
    count = sum(len(rows[each.candidate.case_id]) for each in pairing.pairs)
    judge = Judge(pairing.plan.gate.margin, count, by_case(results["ops"], OpRow), names, marks_by_case(results))
    comparisons = []
    for each in pairing.pairs:
        baselines = rows[each.baseline.case_id]
        for row in rows[each.candidate.case_id]:
            baseline = max(baselines, key=lambda one: (one.host == row.host, one.host_kind == row.host_kind))
            comparisons.append(judge.compare(baseline, row, each.why_unpaired))
    left_out = [f"{_name(case)} has no counterpart, and was not measured." for case in pairing.unmatched]
    return CompareOutcome(comparisons, [*left_out, *(each.reason for each in pairing.plan.skipped)], results.folders)


def _name(case: Case) -> str:
    return " ".join([case.model.name, *(f"{key}={value}" for key, value in case.axes.items() if key != "model")])
