"""`inferlap trace`: the OpenCL kernels of an unchanged program."""

import argparse
import json
import platform
import shlex
import signal
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

from inferlap import __version__
from inferlap.cli import FAILED, INTERRUPTED, OK, command_parser
from inferlap.errors import ConfigError
from inferlap.report import text
from inferlap.store.tables import FORMAT_VERSION, Kernel, Metric, Row, Summary
from inferlap_backends.opencl import Command, NotATrace, Trace, read_trace, traced_environment

if TYPE_CHECKING:
    from inferlap.report.grid import Grid

_GRACE_SECS = 2
_NOT_LOADED = """No OpenCL kernel was seen: no process loaded the layer. The likely causes:
- The program did not use OpenCL, and ran on the CPU. Many do so without a word.
- There is no OpenCL driver. `clinfo -l` lists them.
- Its OpenCL loader knows no layers: ocl-icd before 2.3, or a vendor's own libOpenCL.so, as CUDA ships. \
Try LD_PRELOAD with the path of the system's libOpenCL.so.1.
- It clears the environment, runs in a container, is setuid, or is built for another architecture."""
_NOT_LAUNCHED = (
    "No OpenCL kernel was seen: the program opened OpenCL, but launched nothing. "
    "It may have found no device that it accepts, and run on the CPU."
)


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = command_parser("trace")
    parser.usage = "%(prog)s [--json] [out=DIR] (-- PROGRAM [ARGUMENTS] | --from FILE)"
    parser.add_argument("words", nargs="*", metavar="out=DIR", help="also store the kernels in a results folder")
    parser.add_argument("--from", dest="file", type=Path, metavar="FILE", help="read what the layer wrote elsewhere")
    parser.add_argument("--json", action="store_true", help="print each launch; the program's output goes to stderr")
    split = argv.index("--") if "--" in argv else len(argv)
    args, unknown = parser.parse_known_intermixed_args(argv[:split])
    args.program, args.out = list(argv[split + 1 :]), None
    for word in (*args.words, *unknown):
        key, _, args.out = word.partition("=")
        if key != "out" or not args.out:
            parser.error(f"{word} is not understood. The program comes after --, as in: inferlap trace -- ./app")
    if bool(args.program) == bool(args.file):
        parser.error("give either -- PROGRAM or --from FILE")
    return args


def main(argv: Sequence[str]) -> int:
    args = _parse(argv)
    with ExitStack() as stack:
        if args.out:
            from inferlap.store.encoding import encode
            from inferlap.store.writing import Writer

            # Opened first, so that a folder that cannot be written costs no run.
            command = shlex.join(["inferlap", "trace", *argv])
            writer = stack.enter_context(Writer(args.out, f"# {text.plain(command)}\n"))
        status, trace = (OK, _read(args.file)) if args.file else _run(args.program, args.json)
        if args.out:
            name = Path(args.file or args.program[0]).name
            writer.commit(encode(_rows(trace, writer.sweep_id, name, status, imported=bool(args.file))))
    _print(trace, status, args.json)
    return status or (FAILED if _problem(trace) else OK)


def _read(path: Path) -> Trace:
    try:
        return read_trace(path)
    except NotATrace as error:
        raise ConfigError(str(error)) from None
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}.") from None


def _run(program: Sequence[str], output_to_stderr: bool) -> tuple[int, Trace]:
    """The program's exit status as a shell gives it, and its trace."""
    with tempfile.NamedTemporaryFile(prefix="inferlap-trace-") as file:
        environment = traced_environment(Path(file.name))
        try:
            child = subprocess.Popen(
                program, env=environment, stdout=sys.stderr if output_to_stderr else None, close_fds=False
            )
        except OSError as error:
            raise ConfigError(f"cannot start {program[0]}: {error.strerror}.") from None
        try:
            code = child.wait()
        except KeyboardInterrupt:
            _stop(child)
            return INTERRUPTED, _read(Path(file.name))
        return (code if code >= 0 else 128 - code), _read(Path(file.name))


def _stop(child: "subprocess.Popen[bytes]") -> None:
    """Ctrl-C has reached the program too, but a signal to this process alone has not."""
    for stop in (signal.SIGTERM, signal.SIGKILL):
        with suppress(subprocess.TimeoutExpired, KeyboardInterrupt):
            child.wait(_GRACE_SECS)
        child.send_signal(stop)
    child.wait()


def _problem(trace: Trace) -> str | None:
    if not trace.kernels:
        return _NOT_LAUNCHED if trace.processes else _NOT_LOADED
    if all(each.time_us is None for each in trace.kernels):
        return f"No kernel has a time. The first, {trace.kernels[0].name}, failed, did not end, or was not profiled."
    return None


def _print(trace: Trace, status: int, as_json: bool) -> None:
    from inferlap.report.grid import Grid, terminal
    from inferlap.report.terminal import print_all

    problem = _problem(trace)
    if as_json:
        kernels = [
            {"launch": place, **_fields(each, "kernel", "size_bytes")} for place, each in enumerate(trace.kernels)
        ]
        copies = [_fields(each, "copy", "global_size", "local_size") for each in trace.copies]
        print(json.dumps({"exit_status": status, "error": problem, "kernels": kernels, "copies": copies}))
    elif not problem:
        print_all(_grids(trace))
    damaged = trace.damaged_lines and f"Left out of the trace: {text.counted(trace.damaged_lines, 'damaged line')}."
    ended = status and f"The program ended with status {status}."
    if notes := [note for note in (ended, damaged, problem) if note]:
        print_all([Grid(notes=notes)], terminal(stderr=True))


def _fields(command: Command, name_as: str, *left_out: str) -> dict[str, object]:
    return {name_as if key == "name" else key: value for key, value in asdict(command).items() if key not in left_out}


def _grids(trace: Trace) -> Iterator["Grid"]:
    from inferlap.report.grid import Grid
    from inferlap.report.kernels import kernel_grid

    for device in dict.fromkeys(each.device for each in trace.kernels):
        yield kernel_grid(f"Kernels on {device}", _launches([each for each in trace.kernels if each.device == device]))
    if trace.copies:
        rows = [
            [name, text.number(count), text.size(size_bytes), text.duration(time_us)]
            for name, count, size_bytes, time_us in _copy_totals(trace)
        ]
        yield Grid("Copies", ["kind", "count", "size", "total"], rows)


def _launches(commands: Sequence[Command]) -> list[Kernel]:
    return [
        Kernel(
            launch=place,
            kernel=each.name,
            time_us=each.time_us,
            queue_delay_us=each.queue_delay_us,
            global_size=each.global_size,
            local_size=each.local_size,
        )
        for place, each in enumerate(commands)
    ]


def _copy_totals(trace: Trace) -> Iterator[tuple[str, int, int | None, float | None]]:
    for name in dict.fromkeys(each.name for each in trace.copies):
        copies = [each for each in trace.copies if each.name == name]
        size_bytes = sum(each.size_bytes or 0 for each in copies)
        yield name, len(copies), size_bytes or None, sum(each.time_us or 0 for each in copies) or None


def _rows(trace: Trace, sweep_id: str, name: str, status: int, imported: bool) -> Iterator[Row]:
    """The whole trace is one case. It has no latency: nothing tells where an inference begins."""
    error = f"The program ended with status {status}." if status else _problem(trace)
    summary = Summary(
        model=text.plain(name),
        backend="trace",
        device="opencl",
        ran_on=", ".join(dict.fromkeys(each.device for each in trace.kernels)) or None,
        started_at=datetime.now(UTC),
        source="imported" if imported else "measured",
        inferlap_version=__version__,
        format_version=FORMAT_VERSION,
        status="failed" if status else "unsupported" if error else "ok",
        error=error,
        warnings=[],
    )
    metrics = [
        Metric(name=f"copy_{kind}_{suffix}", value=value, unit=unit, note="over the whole program")
        for kind, _, size_bytes, time_us in _copy_totals(trace)
        for suffix, value, unit in (("bytes", size_bytes, "bytes"), ("us", time_us, "us"))
        if value is not None
    ]
    run_id = uuid.uuid4().hex[:16]
    for row in (summary, *_launches(trace.kernels), *metrics):
        yield replace(row, sweep_id=sweep_id, host=trace.host or platform.node(), case_id=run_id, cohort_id=run_id)
