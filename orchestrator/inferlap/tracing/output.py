"""Prints a recording, as tables or as JSON."""

import json
from collections.abc import Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING

from inferlap.report import text
from inferlap.report.reading.rows import grouped
from inferlap.report.table import TextTable
from inferlap.report.tables.kernels import kernel_table
from inferlap.report.terminal import print_tables
from inferlap.tracing.recording import KernelRecording
from inferlap.tracing.rows import copy_totals, launches

if TYPE_CHECKING:
    from inferlap_backends.opencl import Command, Trace


def print_recording(recording: KernelRecording, as_json: bool) -> None:
    """Prints the figures on standard output, and what went wrong on standard error."""
    if as_json:
        print(_json(recording))
    elif not recording.why_untimed:
        print_tables(_tables(recording.trace))
    lines = recording.trace.damaged_lines
    damaged = lines and f"Left out of the trace: {text.counted(lines, 'damaged line')}."
    if notes := [note for note in (recording.failure, damaged, recording.why_untimed) if note]:
        print_tables([TextTable(notes=notes)], stderr=True)


def _json(recording: KernelRecording) -> str:
    trace = recording.trace
    kernels = [{"launch": place, **_fields(each, "kernel", "size_bytes")} for place, each in enumerate(trace.kernels)]
    copies = [_fields(each, "copy", "global_size", "local_size") for each in trace.copies]
    return json.dumps(
        {"exit_status": recording.exit_status, "error": recording.why_untimed, "kernels": kernels, "copies": copies}
    )


def _fields(command: "Command", name_as: str, *left_out: str) -> dict[str, object]:
    return {name_as if key == "name" else key: value for key, value in asdict(command).items() if key not in left_out}


def _tables(trace: "Trace") -> Iterator[TextTable]:
    for device, kernels in grouped(trace.kernels, lambda each: each.device).items():
        yield kernel_table(f"Kernels on {device}", launches(kernels))
    rows = [
        [each.kind, text.number(each.count), text.size(each.size_bytes), text.duration(each.time_us)]
        for each in copy_totals(trace.copies)
    ]
    if rows:
        yield TextTable("Copies", ["kind", "count", "size", "total"], rows)
