"""Builds the tables that `compare` ends with, for a terminal or a pull request."""

import math
from collections import Counter
from collections.abc import Iterator

from inferlap.analysis.verdict import INCONCLUSIVE, PASS, REGRESSION
from inferlap.comparison.outcome import CompareOutcome, Comparison, HistoryComparison
from inferlap.report import text
from inferlap.report.reading.estimates import TOO_FEW_ROUNDS
from inferlap.report.table import TextTable
from inferlap.report.tables import quality
from inferlap.report.tables.operators import arithmetic, layer_words

_TONES = {REGRESSION: "bad", INCONCLUSIVE: "doubt"}
_OPERATOR_NAME_LENGTH = 60


def verdict_tables(outcome: CompareOutcome) -> list[TextTable]:
    """Returns the table of verdicts, one of operators for each clear difference, and the closing notes."""
    explained = [_operators(each) for each in outcome.comparisons if each.operators]
    closing = [*outcome.left_out, *(f"Results: {folder}" for folder in outcome.folders)]
    return [_verdicts(outcome), *_steps(outcome), *explained, *([TextTable(notes=closing)] if closing else [])]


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
        title=counts + (f", at a margin of {found[0].margin * 100:g}%" if math.isfinite(found[0].margin) else ""),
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


def _steps(outcome: CompareOutcome) -> Iterator[TextTable]:
    """Yields the table of the steps that a comparison with the history found, if it found any."""
    rows = [
        [
            each.name,
            step.began_in,
            step.started_at,
            step.last_before,
            text.duration(step.before_us),
            text.duration(step.after_us),
            _change(step.after_us / step.before_us),
            " ".join(f"{name}={value}" for name, value in step.tags.items()),
        ]
        for each in outcome.comparisons
        if isinstance(each, HistoryComparison)
        for step in each.steps
    ]
    headers = ["case", "began in", "started", "last before", "before", "after", "change", "tags"]
    if rows:
        yield TextTable("Steps in the history", headers, rows, keys=4, tail=True).without_empty_columns()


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
    totals_us = each.baseline_latency_us, each.baseline_latency_us * each.ratio
    named_us = sum(op.baseline_us for op in each.operators), sum(op.time_us for op in each.operators)
    rest_us = [max(0, total - named) for total, named in zip(totals_us, named_us, strict=True)]
    names = text.shortened_apart(
        [op.module or op.name or "(unmatched)" for op in each.operators], _OPERATOR_NAME_LENGTH
    )
    rows = [
        [
            name,
            op.op_type,
            *_times(op.baseline_us, op.time_us),
            " → ".join(dict.fromkeys(filter(None, map(arithmetic, (op.baseline_integer, op.integer))))),
            layer_words(op.output_shape, op.kernel_size, op.groups),
        ]
        for op, name in zip(each.operators, names, strict=True)
    ]
    if sum(rest_us) > 1e-6 * sum(totals_us):
        rows.append(["the rest", "", *_times(*rest_us), "", ""])
    rows.append(["all", "", *_times(*totals_us), "", ""])
    agrees = text.duration(totals_us[1]) == text.duration(each.latency_us)
    return TextTable(
        title=f"Where {each.name} is {'slower' if each.ratio > 1 else 'faster'} (estimated from the profiles)",
        headers=["operator", "type", "before", "after", "change", "kernel", "layer"],
        rows=rows,
        keys=2,
        tail=True,
        notes=[] if agrees else ["Here `after` follows from the paired change, and not from the case's own latency."],
        tones={len(rows) - 1: "total"},
    ).without_empty_columns()


def _times(before_us: float, after_us: float) -> list[str]:
    """The change is a time and no share, because gains and losses offset each other, and their shares pass 100%."""
    change = f"{'+' if after_us > before_us else ''}{text.duration(after_us - before_us)}"
    return [text.duration(before_us or None), text.duration(after_us or None), change]
