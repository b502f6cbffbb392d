"""Builds the summary: the table of cases that a run ends with."""

from collections.abc import Iterator, Sequence

from inferlap.analysis.choosing.budget import figure_of, stored_limits
from inferlap.report import text
from inferlap.report.reading.cases import CaseListing, StoredCase
from inferlap.report.reading.estimates import MEANINGS, PROJECTED, latency_figure, latency_interval, ratio_interval
from inferlap.report.reading.rows import CaseKey
from inferlap.report.table import TextTable
from inferlap.report.tables import quality
from inferlap.store.tables import SummaryRow

_FIGURES = ("latency", "95% CI", "p50", "p99", "ratio", "95% CI", "energy", "memory")
_BASE = "base"


def summary_table(cases: CaseListing) -> TextTable:
    """Returns a table with a row for each shown case. Each distinct warning and error is one numbered note."""
    if not cases.shown:
        why = f": --where leaves none of {len(cases.by_key):,}" if cases.by_key else ""
        return TextTable(notes=[f"There is no case to show{why}."])
    baselines = {
        case.baseline_key for case in cases.by_key.values() if case.row.ratio is not None and not is_base(case)
    }
    several = len({case.row.sweep_id for case in cases.shown}) > 1
    keys = list(dict.fromkeys([*cases.naming, *(["started_at"] if several else [])]))
    numbers: dict[str, int] = {}
    rows = []
    for case, against in zip(cases.shown, _far_baselines(cases, baselines), strict=True):
        marks = [numbers.setdefault(note, len(numbers) + 1) for note in (*remarks(case.row), *against)]
        figures = _figures(case.row, case.key in baselines and is_base(case))
        rows.append([*map(case.text, keys), *figures, _status(case.row, marks)])
    return TextTable(
        title=_title(cases),
        headers=[*keys, *_FIGURES, *quality.HEADERS, "status"],
        rows=rows,
        keys=len(keys),
        tail=True,
        notes=[f"[{mark}] {note}" for note, mark in numbers.items()],
        tones={place: "bad" for place, case in enumerate(cases.shown) if case.row.status != "ok" or _flags(case.row)},
    ).without_empty_columns()


def legend(cases: CaseListing) -> str:
    """Returns a sentence on what the summary's columns mean, as far as they are shown."""
    rows = [case.row for case in cases.shown]
    estimates = {row.estimate for row in rows if row.latency_us is not None}
    kinds = [words for name, words in MEANINGS.items() if name in estimates]
    meanings = {
        f"latency is {', or '.join(kinds)}": bool(kinds),
        "the column `estimate` of `show --json` tells which": len(kinds) > 1,
        f"{PROJECTED} marks a projection below the fastest sample": any(row.latency_low_projected for row in rows),
        "p50 and p99 are over all samples": any(row.p50_us is not None for row in rows),
        "ratio is paired time over the base row's": any(not is_base(case) for case in cases.shown),
        "under load, that is the time per finished inference": any(
            row.streams and row.ratio for row in rows if row.baseline_id != row.case_id
        ),
        "its interval is the one that `compare` judged, and can be wider than 95%": any(row.verdict for row in rows),
        "energy is for one inference, above idle": any(row.energy_j is not None for row in rows),
        "the status tells a case's last stage in the race, and early ones are rough": any(row.stage for row in rows),
        "memory is the process's peak": any(row.peak_rss_bytes is not None for row in rows),
        **quality.meanings(rows),
    }
    told = "; ".join(meaning for meaning, applies in meanings.items() if applies)
    return told and f"{told[0].upper()}{told[1:]}."


def is_base(case: StoredCase) -> bool:
    """Tells whether the case has no ratio to another."""
    return case.row.ratio is None or case.row.baseline_id in (None, case.row.case_id)


def remarks(row: SummaryRow) -> Iterator[str]:
    """Yields a case's error, its broken limits and its warnings."""
    if row.error:
        yield f"{row.status}: {row.error}"
    if row.within_budget is False and (broken := _broken_limits(row)):
        yield f"over budget: {broken}"
    yield from row.warnings or ()


def _broken_limits(row: SummaryRow) -> str:
    broken = []
    for limit in stored_limits(row):
        if (figure := figure_of(row, limit.column)) is None:
            broken.append(f"{limit.column} was not measured")
        elif not limit.is_met(figure):
            broken.append(f"{limit.column} is {'below' if limit.is_lower else 'above'} {limit.value:,.12g}")
    return ", ".join(broken)


def _figures(row: SummaryRow, is_baseline: bool) -> list[str]:
    paired = row.baseline_id != row.case_id
    return [
        latency_figure(row),
        latency_interval(row),
        text.duration(row.p50_us),
        text.duration(row.p99_us),
        text.Figure(_BASE, 1.0) if is_baseline else text.times(row.ratio if paired else None),
        ratio_interval(row) if paired else "",
        text.amount(row.energy_j, "J"),
        text.mebibytes(row.peak_rss_bytes),
        *quality.figures(row),
    ]


def _far_baselines(cases: CaseListing, baselines: set[CaseKey]) -> Iterator[list[str]]:
    """Yields for each case a note that names its baseline, unless that is the nearest `base` row above it."""
    above = None
    for case in cases.shown:
        if case.key in baselines and is_base(case):
            above = case.key
        is_clear = is_base(case) or case.baseline_key == above
        yield [] if is_clear else [f"the ratio is against {cases.baseline_name(case)}"]


def _flags(row: SummaryRow) -> list[str]:
    raised = {
        "WRONG OUTPUT": row.outputs_match is False,
        "OVER BUDGET": row.within_budget is False and row.status == "ok",
        "OVERLOADED": bool(row.overloaded),
        "REGRESSION": row.verdict == "regression",
    }
    return [flag for flag, is_raised in raised.items() if is_raised]


def _status(row: SummaryRow, marks: Sequence[int]) -> str:
    notes = [f"[{','.join(map(str, marks))}]"] if marks else []
    flags = _flags(row)
    # A flag takes the place of "ok", which would contradict it.
    status = [] if flags and row.status == "ok" else [row.status or ""]
    return " ".join([*status, *flags, *([f"({row.stage})"] if row.stage else []), *notes])


def _title(cases: CaseListing) -> str:
    """Returns the number of cases, and what they all share."""

    def shared(name: str) -> str:
        values = {case.value(name) for case in cases.shown} - {None}
        return str(*values) if len(values) == 1 and name not in cases.naming else ""

    total = len(cases.by_key)
    count = text.counted(total, "case")
    parts = [
        count if len(cases.shown) == total else f"{len(cases.shown):,} of {count}",
        shared("backend") and f"{shared('backend')} {shared('runtime_version')}".strip(),
        shared("device"),
        shared("threads") and text.counted(int(shared("threads")), "thread"),
        shared("host") and f"on {shared('host')}",
    ]
    return ", ".join(filter(None, parts))
