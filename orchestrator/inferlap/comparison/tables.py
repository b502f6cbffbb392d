"""Builds the tables that `compare` ends with, for a terminal or a pull request."""

from collections import Counter
from collections.abc import Iterator

from inferlap.analysis.verdict import INCONCLUSIVE, PASS, REGRESSION
from inferlap.comparison.outcome import CompareOutcome, Comparison
from inferlap.report import text
from inferlap.report.reading.estimates import TOO_FEW_ROUNDS
from inferlap.report.table import TextTable
from inferlap.report.tables import quality

_TONES = {REGRESSION: "bad", INCONCLUSIVE: "doubt"}
_OPERATOR_NAME_LENGTH = 60


def verdict_tables(outcome: CompareOutcome) -> list[TextTable]:
    """Returns the table of verdicts, one of operators for each clear difference, and the closing notes."""
    explained = [_operators(each) for each in outcome.comparisons if each.operators]
    closing = [*outcome.left_out, *(f"Results: {folder}" for folder in outcome.folders)]
    return [_verdicts(outcome), *explained, *([TextTable(notes=closing)] if closing else [])]


def _verdicts(outcome: CompareOutcome) -> TextTable:
    found = outcome.comparisons
    numbers: dict[str, int] = {}
    rows = []
    for each in found:
        marks = ",".join(str(numbers.setdefault(note, len(numbers) + 1)) for note in _remarks(each))
        verdict = each.verdict + ("" if each.paired else " (unpaired)") + (f" [{marks}]" if marks else "")
        rows.append([each.baseline_name, each.name, *_figures(each), verdict])
    counts = ", ".join(f"{count} {verdict}" for verdict, count in Counter(each.verdict for each in found).items())
    return TextTable(
        title=f"{counts}, at a margin of {found[0].margin * 100:g}%",
        headers=[
            "baseline",
            "case",
            "before",
            "after",
            "change",
            "interval",
            "memory",
            "outputs",
            "cosine",
            "accuracy",
            "verdict",
        ],
        rows=rows,
        keys=2,
        tail=True,
        notes=[f"[{mark}] {note}" for note, mark in numbers.items()],
        tones={place: _TONES[each.verdict] for place, each in enumerate(found) if each.verdict in _TONES},
    ).without_empty_columns()


def _figures(each: Comparison) -> list[str]:
    before, after = each.baseline_model_rss_bytes, each.model_rss_bytes
    return [
        text.duration(each.baseline_latency_us),
        text.duration(each.latency_us),
        _change(each.ratio),
        _interval(each),
        "" if before is None or after is None else f"{(after - before) / 2**20:+z,.1f} MiB",
        _outputs(each),
        quality.cosine(each.cosine),
        " to ".join(quality.percent(one) for one in (each.baseline_accuracy, each.accuracy) if one is not None),
    ]


def _interval(each: Comparison) -> str:
    if each.ratio_low is None:
        return TOO_FEW_ROUNDS if TOO_FEW_ROUNDS in each.reason else ""
    return f"{_change(each.ratio_low)} to {_change(each.ratio_high)}"


def _change(ratio: float | None) -> str:
    return "" if ratio is None else f"{ratio - 1:+z.1%}"


def _outputs(each: Comparison) -> str:
    if each.outputs_match is None:
        return "unchecked" if each.status == "ok" else ""
    if each.output_error == 0:
        return "equal"
    error = "" if each.output_error is None else f" ({text.number(each.output_error)})"
    return ("close" if each.outputs_match else "DIFFER") + error


def _remarks(each: Comparison) -> Iterator[str]:
    if each.verdict != PASS or not each.paired:
        yield each.reason
    if each.within_budget is False:
        yield "over budget: `inferlap show` tells which limit."
    yield from each.warnings


def _operators(each: Comparison) -> TextTable:
    assert each.ratio and each.baseline_latency_us
    difference_us = each.baseline_latency_us * (each.ratio - 1)
    rows = [
        [
            text.shortened(op.name or "(all)", _OPERATOR_NAME_LENGTH),
            op.op_type,
            text.duration(op.baseline_us or None),
            text.duration(op.time_us or None),
            f"{op.change_us / difference_us:.0%}",
        ]
        for op in each.operators
    ]
    return TextTable(
        title=f"Where {each.name} is {'slower' if each.ratio > 1 else 'faster'} (estimated from the profiles)",
        headers=["operator", "type", "before", "after", "of the change"],
        rows=rows,
        keys=2,
    )
