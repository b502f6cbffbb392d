"""Reads the file that the OpenCL layer writes, one JSON record to a line."""

import json
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

_FORMAT = 1
_FIRST_WORDS = '{"is":"process"'


class NotATrace(ValueError):
    """The file is not one that this version's layer wrote."""


@dataclass(frozen=True, slots=True)
class Command:
    """A kernel launch or a copy. It has no times if it failed, or had not ended when its process did."""

    name: str
    """The kernel, or for a copy `to_device`, `from_device`, `on_device`, `shared`, `map` or `unmap`."""
    device: str
    time_us: float | None
    queue_delay_us: float | None
    global_size: list[int] | None
    local_size: list[int] | None
    size_bytes: int | None


@dataclass
class Trace:
    """The OpenCL commands that a traced program and its child processes ran."""

    host: str | None = None
    processes: int = 0
    """How many processes loaded the layer."""
    kernels: list[Command] = field(default_factory=list)
    copies: list[Command] = field(default_factory=list)
    damaged_lines: int = 0


def read_trace(path: Path) -> Trace:
    """Reads a trace file. Damaged lines are counted and left out."""
    reader = _TraceReader()
    with path.open(encoding="utf-8-sig", errors="replace") as lines:
        if lines.read(len(_FIRST_WORDS)) not in ("", _FIRST_WORDS):
            raise NotATrace(f"{path} is not a trace. Name the file that the layer wrote to INFERLAP_TRACE_FILE.")
        lines.seek(0)
        for line in filter(str.strip, lines):
            try:
                reader.add(json.loads(line))
            except (json.JSONDecodeError, KeyError, TypeError):
                reader.trace.damaged_lines += 1
    return reader.trace


class _TraceReader:
    """Builds a `Trace` record by record, and matches each command's end to its start."""

    def __init__(self) -> None:
        self.trace = Trace()
        self.devices: dict[tuple[int, str], str] = {}
        self.running: dict[tuple[int, int], tuple[list[Command], int]] = {}

    def add(self, record: dict[str, Any]) -> None:
        match record["is"]:
            case "process":
                if record["inferlap_trace"] != _FORMAT:
                    raise NotATrace("the trace is from another version's layer. Build the layer again from this one.")
                self.trace.host = record["host"]
                self.trace.processes += 1
            case "queue":
                self.devices[record["pid"], record["queue"]] = record["device"]
            case "kernel":
                self._begin(self.trace.kernels, record)
            case "copy":
                self._begin(self.trace.copies, record)
            case "end":
                self._end(record)

    def _begin(self, commands: list[Command], record: dict[str, Any]) -> None:
        device = self.devices.get((record["pid"], record["queue"]), "an unknown device")
        command = Command(
            record["name"], device, None, None, record.get("global"), record.get("local"), record.get("bytes") or None
        )
        self.running[record["pid"], record["id"]] = commands, len(commands)
        commands.append(command)

    def _end(self, record: dict[str, Any]) -> None:
        commands, place = self.running.pop((record["pid"], record["id"]))
        queued_ns, start_ns, end_ns = record["queued_ns"], record["start_ns"], record["end_ns"]
        # Some drivers answer with zeros for a moment that they did not take.
        if not record["error"] and 0 < start_ns <= end_ns:
            delay_us = (start_ns - queued_ns) / 1000 if 0 < queued_ns <= start_ns else None
            commands[place] = replace(commands[place], time_us=(end_ns - start_ns) / 1000, queue_delay_us=delay_us)
