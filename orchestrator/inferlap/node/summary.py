"""A case's row in `summary` before any pass has filled it, and that row beside its baseline."""

import json
import math
from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from inferlap import __version__
from inferlap.analysis.choosing.budget import held_to
from inferlap.job import ALL_THREADS, Case
from inferlap.store.tables import FORMAT_VERSION, HostRow, SummaryRow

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
    return held_to(row, case.budget)


def board_kind(board: str) -> str:
    """The `host_kind` of a board that a backend reaches by itself, from any node."""
    return f"remote board {board}"


def beside_baseline(row: SummaryRow, baseline: SummaryRow | None) -> SummaryRow:
    """The row, with a warning if its latency over the baseline's does not agree with its paired ratio."""
    if not (baseline and baseline.latency_us and row.latency_us and row.ratio):
        return row
    if row.throughput_per_s:  # Then the ratio is not one of latencies.
        return row
    quotient = row.latency_us / baseline.latency_us
    if abs(math.log(quotient / row.ratio)) <= math.log(_QUOTIENT_TOLERANCE):
        return row.warned("quotient", "")
    if any(warning.startswith("noisy: ") for each in (row, baseline) for warning in each.warnings or ()):
        why = "One of the latencies has not settled, and noise can change the ratio too. Measure on a quieter machine."
    else:
        why = "Noise slows the two unequally. The latencies hold for a quiet machine, and the ratio for one this busy."
    unpaired, paired = (float(f"{each:.3g}") for each in (quotient, row.ratio))
    differ = f"The latency is {unpaired:g}× the baseline's, but the paired ratio is {paired:g}×."
    return row.warned("quotient", f"{differ} {why}")


def revised(row: SummaryRow, figures: Mapping[str, Any], warnings: Mapping[str, str]) -> SummaryRow:
    """A stored row with the findings of a later pass."""
    for code, sentence in warnings.items():
        row = row.warned(code, sentence)
    return replace(row, **figures)
