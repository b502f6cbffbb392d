"""The `inferlap` command. Each sub-command is a module here with `main(argv) -> int`, imported only when it runs."""

import argparse
import atexit
import errno
import gc
import io
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from importlib import import_module

from inferlap import __version__
from inferlap.cli import surroundings
from inferlap.errors import ConfigError, InferlapError, nearest

OK, FAILED, WRONG_USE, INCONCLUSIVE, INTERRUPTED = 0, 1, 2, 3, 130

COMMANDS = {
    "run": ("run", "measure a sweep; with no model named, the built-in demo"),
    "plan": ("plan", "list a sweep's cases, what is skipped, and the expected time"),
    "show": ("show", "print the tables of a results folder"),
    "report": ("report", "write one self-contained HTML page"),
    "compare": ("compare", "give a paired verdict: pass, regression or inconclusive"),
    "tune": ("tune", "race a model's settings, and name the best within the budget"),
    "inspect": ("inspect", "list a model's inputs, operators, MACs and memory, without running it"),
    "doctor": ("doctor", "tell what this machine or a target can measure, and how to get the rest"),
    "node": ("node", "start a Ray head or worker that is fit for measuring"),
    "trace": ("trace", "time the OpenCL kernels of any program"),
    "benchmark-model": ("benchmark_model", "stand in for TensorFlow's two benchmark_model tools"),
    "import": ("import_logs", "read those tools' logs into a results folder"),
    "completion": ("completion", "print a script that completes commands and keys in bash"),
}


class _WithoutPandas:
    """An import hook that hides pandas. No command uses it, but Arrow would import it: a quarter of a quick run."""

    def find_spec(self, name: str, *_: object, **__: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name, name=name)


def _start_and_end_quickly() -> None:
    """Tunes imports and garbage collection. Call it only in a process that runs nothing but the command."""
    sys.meta_path.insert(0, _WithoutPandas())
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)  # Spares the last collection, of all that was imported.


def command_parser(command: str) -> argparse.ArgumentParser:
    """Returns a sub-command's argument parser, with its name and description."""
    return argparse.ArgumentParser(prog=f"inferlap {command}", description=COMMANDS[command][1], allow_abbrev=False)


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a sub-command and returns the exit status. An error that the user can act on gets no traceback."""
    surroundings.open_closed_streams()
    words = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(
        prog="inferlap",
        description="Benchmarks of ML inference: how fast, how sure, and why.",
        epilog="commands:\n" + "\n".join(f"  {name:17}{about}" for name, (_, about) in COMMANDS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"inferlap {__version__}")
    parser.add_argument("command", metavar="COMMAND", help="one of those below; each takes --help")
    command = parser.parse_args(words[:1]).command
    if command not in COMMANDS:
        parser.error(f"there is no command {command}. {nearest(command, COMMANDS)}")

    # A shell starts background jobs with SIGINT ignored, so it is set here too.
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.default_int_handler)
    # numpy's pool would spin beside the trials.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Arrow's own allocator takes memory in steps of megabytes, and cannot reuse what Python has freed.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    if argv is None:
        _start_and_end_quickly()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    with ExitStack() as held:
        surroundings.lend_folders(held)
        held.callback(surroundings.discard_output)
        status = _status_of(command, words[1:])
    if argv is None and command == "inspect":
        # It has nothing to clean up, and a reader's native library can take a tenth of a second to unload.
        os._exit(status)
    return status


def _status_of(command: str, words: Sequence[str]) -> int:
    try:
        status: int = import_module(f"{__name__}.{COMMANDS[command][0]}").main(words)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:
        return FAILED
    except (InferlapError, OSError) as error:
        from inferlap.report.text import plain_lines

        with suppress(OSError):
            print(f"inferlap {command}: {plain_lines(_explained(error))}", file=sys.stderr)
        return WRONG_USE if isinstance(error, ConfigError) else FAILED
    return status


def _explained(error: Exception) -> str:
    """A failed write names no file. The commands explain their own files, so a full device is the standard output's."""
    if not isinstance(error, OSError) or not error.strerror:
        return str(error)
    place = error.filename or ("Cannot write the output" if error.errno in (errno.ENOSPC, errno.EDQUOT) else None)
    return f"{place}: {error.strerror}." if place else f"{error.strerror}."
