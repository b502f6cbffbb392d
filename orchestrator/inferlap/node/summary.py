"""A case's row in `summary` before any pass has filled it, and that row held to its budget and its baseline."""

import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from inferlap import __version__
from inferlap.analysis.budget import held_to
from inferlap.job import ALL_THREADS, Case
from inferlap.store.tables import FORMAT_VERSION, HostRow, SummaryRow

_TAILS = {"p90_us": 10, "p99_us": 100}
"""For each percentile, one sample in how many lies above it."""
_TAIL_SAMPLES = 10
"""With fewer samples than this above a percentile, a few interruptions decide it."""
_QUOTIENT_TOLERANCE = 1.10
"""Where the quotient of two latencies is further than this from their ratio, a warning explains it."""


def unmeasured(case: Case, sweep_id: str, host: HostRow, status: str, error: str | None) -> SummaryRow:
    """What is known of a case before it runs."""
    row = SummaryRow(
        sweep_id=sweep_id,
        host=host.host,
        case_id=case.case_id,
        model=case.model.name,
        model_sha256=case.model.bundle.sha256,
        model_bytes=case.model.bundle.size_bytes,
        backend=case.backend,
        device=case.device,
        threads=None if case.threads == ALL_THREADS else case.threads,
        batch=case.request.batch,
        settings=case.settings,
        axes=json.dumps(dict(case.axes), ensure_ascii=False),
        tags=json.dumps(dict(case.tags), ensure_ascii=False),
        host_kind=host.host_kind,
        started_at=datetime.now(UTC),
        source="measured",
        inferlap_version=__version__,
        format_version=FORMAT_VERSION,
        status=status,
        error=error,
        warnings=[],
    )
    return budgeted(row, case.budget)


def board_kind(board: str) -> str:
    """The `host_kind` of a board that a backend reaches by itself, from any node."""
    return f"remote board {board}"


def budgeted(row: SummaryRow, budget: Mapping[str, float]) -> SummaryRow:
    """The row under this budget, with a warning if a limit rests on too few samples."""
    thin = " ".join(_thin_percentiles(row, budget))
    row = _warned(row, "few_samples", thin and f"{thin} Raise `protocol.measure_ms` or `protocol.rounds` for more.")
    return held_to(row, budget)


def _thin_percentiles(row: SummaryRow, budget: Mapping[str, float]) -> Iterator[str]:
    for name, one_in in () if row.streams else _TAILS.items():  # Under load, the loop gives the advice.
        if name in budget and row.count and row.count < (wanted := _TAIL_SAMPLES * one_in):
            slowest = "slowest one" if row.count <= one_in else f"slowest {row.count // one_in + 1}"
            yield f"The budget's {name} rests on the {slowest} of only {row.count} samples; it needs {wanted:,}."


def beside_baseline(row: SummaryRow, baseline: SummaryRow | None) -> SummaryRow:
    """The row, with a warning if its latency over the baseline's does not agree with its paired ratio."""
    if not (baseline and baseline.latency_us and row.latency_us and row.ratio):
        return row
    if row.throughput_per_s:  # Then the ratio is not one of latencies.
        return row
    quotient = row.latency_us / baseline.latency_us
    if abs(math.log(quotient / row.ratio)) <= math.log(_QUOTIENT_TOLERANCE):
        return _warned(row, "quotient", "")
    if any(warning.startswith("noisy: ") for each in (row, baseline) for warning in each.warnings or ()):
        why = "One of the latencies has not settled, and noise can change the ratio too. Measure on a quieter machine."
    else:
        why = "Noise slows the two unequally. The latencies hold for a quiet machine, and the ratio for one this busy."
    differ = f"The latency is {quotient:.2f}× the baseline's, but the paired ratio is {row.ratio:.2f}×."
    return _warned(row, "quotient", f"{differ} {why}")


def revised(row: SummaryRow, figures: Mapping[str, Any], warnings: Mapping[str, str]) -> SummaryRow:
    """A stored row with the findings of a later pass."""
    for code, sentence in warnings.items():
        row = _warned(row, code, sentence)
    return replace(row, **figures)


def _warned(row: SummaryRow, code: str, sentence: str) -> SummaryRow:
    """The row with this warning in place of any of that code. An empty sentence only takes the old one away."""
    warnings = list(row.warnings or ())
    if f"{code}: {sentence}" in warnings:
        return row
    others = [each for each in warnings if not each.startswith(f"{code}: ")]
    return replace(row, warnings=[*others, f"{code}: {sentence}"] if sentence else others)
