"""Reads back what `compare` found when it measured a results folder, for that folder's page."""

import math

from inferlap.analysis.verdict import margin_in
from inferlap.comparison.judging import Judge
from inferlap.comparison.outcome import CompareOutcome
from inferlap.comparison.quality import marks_by_case
from inferlap.report.reading.cases import CaseListing
from inferlap.report.reading.rows import by_case
from inferlap.store.reading import Results
from inferlap.store.tables import OpRow


def recorded_outcome(results: Results, cases: CaseListing) -> CompareOutcome | None:
    """Returns the comparisons of the shown cases, or None unless the results are one folder with such verdicts."""
    judged = [case for case in cases.shown if case.row.verdict and case.baseline_key in cases.by_key]
    if len(results.folders) > 1 or not judged:
        return None
    baselines = {case.row.cohort_id: cases.by_key[case.baseline_key] for case in judged}
    failed = [case for case in cases.shown if case.row.status != "ok" and case.row.cohort_id in baselines]
    pairs = [(cases.by_key[case.baseline_key], case) for case in judged]
    pairs += [(baselines[case.row.cohort_id], case) for case in failed]

    # Without any interval, no reason names the margin, and no verdict depends on it.
    margins = (margin_in(case.row.verdict_reason or "") for case in judged)
    margin = next((each for each in margins if each is not None), math.inf)
    names = {key: cases.name(case) for key, case in cases.by_key.items()}
    judge = Judge(margin, len(pairs), by_case(results["ops"], OpRow), names, marks_by_case(results))
    used = {case.key for pair in pairs for case in pair}
    return CompareOutcome(
        [judge.compare(baseline.row, case.row, None) for baseline, case in pairs],
        [f"{names[case.key]} has no paired verdict." for case in cases.shown if case.key not in used],
        (),
    )
