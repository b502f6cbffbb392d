"""Turns a recording into the rows of a results folder."""

import platform
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from inferlap import __version__
from inferlap.report import text
from inferlap.report.reading.rows import grouped
from inferlap.store.tables import FORMAT_VERSION, KernelRow, MetricRow, Row, SummaryRow
from inferlap.tracing.recording import KernelRecording

if TYPE_CHECKING:
    from inferlap_backends.opencl import Command


@dataclass(frozen=True)
class CopyTotal:
    """The sum of all copies of one kind, such as those to the device."""

    kind: str
    count: int
    size_bytes: int | None
    time_us: float | None


def copy_totals(copies: Sequence["Command"]) -> list[CopyTotal]:
    """Sums the copies by kind."""
    return [
        CopyTotal(
            kind,
            len(group),
            sum(each.size_bytes or 0 for each in group) or None,
            sum(each.time_us or 0 for each in group) or None,
        )
        for kind, group in grouped(copies, lambda each: each.name).items()
    ]


def launches(commands: Sequence["Command"]) -> list[KernelRow]:
    """Returns a row of the table `kernels` for each launch, in order."""
    return [
        KernelRow(
            launch=place,
            kernel=each.name,
            time_us=each.time_us,
            queue_delay_us=each.queue_delay_us,
            global_size=each.global_size,
            local_size=each.local_size,
        )
        for place, each in enumerate(commands)
    ]


def stored_rows(recording: KernelRecording, sweep_id: str) -> Iterator[Row]:
    """Yields the rows of the whole trace, as one case. It has no latency: nothing tells where an inference begins."""
    trace, error = recording.trace, recording.failure or recording.why_untimed
    summary = SummaryRow(
        model=text.plain(recording.name),
        backend="trace",
        device="opencl",
        ran_on=", ".join(dict.fromkeys(each.device for each in trace.kernels)) or None,
        started_at=datetime.now(UTC),
        source="imported" if recording.imported else "measured",
        inferlap_version=__version__,
        format_version=FORMAT_VERSION,
        status="failed" if recording.failure else "unsupported" if error else "ok",
        error=error,
        warnings=[],
    )
    metrics = [
        MetricRow(name=f"copy_{total.kind}_{suffix}", value=value, unit=unit, note="over the whole program")
        for total in copy_totals(trace.copies)
        for suffix, value, unit in (("bytes", total.size_bytes, "bytes"), ("us", total.time_us, "us"))
        if value is not None
    ]
    run_id = uuid.uuid4().hex[:16]
    for row in (summary, *launches(trace.kernels), *metrics):
        yield replace(row, sweep_id=sweep_id, host=trace.host or platform.node(), case_id=run_id, cohort_id=run_id)
