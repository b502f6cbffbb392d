"""`inferlap benchmark-model` takes the flags, and prints the output, of TensorFlow's two benchmark_model tools."""

import sys
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from inferlap.benchmark_model.flags import FLAGS, boolean
from inferlap.cli import OK, WRONG_USE, command_parser
from inferlap.errors import ConfigError, InferlapError, naming

if TYPE_CHECKING:
    from inferlap.benchmark_model.measured import MeasuredRun
    from inferlap.benchmark_model.request import ToolRequest

_SETTINGS = ("out", "device", "backend", "cores", "env", "tags")
"""The keys of a sweep that no flag stands for."""


def main(argv: Sequence[str]) -> int:
    if not argv or {"-h", "--help"} & set(argv):
        print(_help())
        return OK if argv else WRONG_USE
    given, overrides = _split(argv)

    from inferlap.benchmark_model import lines
    from inferlap.benchmark_model.request import request

    asked = request(given, overrides)
    _check_destinations(asked)
    found = _measure(asked)
    if asked.flags.get("require_full_delegation") and found.row.delegated_share != 1:
        share = found.row.delegated_share or 0
        raise InferlapError(
            f"Benchmarking failed: --require_full_delegation, but delegates took {share:.0%} of the model."
        )
    print(*(lines.tflite if asked.tool == "tflite" else lines.tensorflow)(asked, found), sep="\n")
    if asked.tool == "tflite" and found.traced("ops_sum"):
        profile = "\n".join(lines.tflite_profile(asked, found))
        if asked.profile_file:
            with naming(asked.profile_file):
                asked.profile_file.write_text(profile + "\n", encoding="utf-8")
        else:
            print(profile)
    sys.stdout.flush()
    print(*_explanation(asked, found), sep="\n", file=sys.stderr)
    if asked.case.pass_settings["profile"] and not found.traced("ops_sum"):
        raise InferlapError(f"The operators could not be profiled: {found.profile_error or 'see the warnings above.'}")
    return OK


def _help() -> str:
    parser = command_parser("benchmark-model")
    parser.usage = f"%(prog)s --graph=MODEL [--FLAG=VALUE]... [{'|'.join(_SETTINGS)}=...]"
    parts = [parser.format_help()]
    for title, flags in zip((".tflite files", "TensorFlow graphs"), FLAGS.values(), strict=True):
        shown = (
            f"--{name}={'' if flag.default is None else str(flag.default).lower()}"
            for name, flag in flags.items()
            if not flag.refusal
        )
        parts.append(
            f"flags for {title}, with their defaults:\n{textwrap.indent(textwrap.fill('  '.join(shown), 100), '  ')}\n"
        )
    return "\n".join(
        [*parts, "out=DIR also writes a results folder. A flag that cannot be honoured is refused by name."]
    )


def _split(argv: Sequence[str]) -> tuple[dict[str, str | None], list[str]]:
    """Splits the words into the tool's flags with their text, and inferlap's own settings."""
    given: dict[str, str | None] = {}
    overrides, words = [], list(argv)
    while words:
        word = words.pop(0)
        name, equals, text = word.partition("=")
        if name.startswith("--"):
            value = text if equals else words.pop(0) if words and _is_value(name[2:], words[0]) else None
            if given.setdefault(name[2:], value) != value:
                raise ConfigError(f"{name} is given twice, with different values. The two tools differ on which wins.")
        elif equals and name.lstrip("+").partition(".")[0] in _SETTINGS:
            overrides.append(word)
        else:
            raise ConfigError(f"{word} is neither a --flag=value nor one of {'=, '.join(_SETTINGS)}=. See --help.")
    return given, overrides


def _is_value(name: str, word: str) -> bool:
    """Tells whether the word after a flag is its value, as in `--flag value`."""
    if any(name in flags and flags[name].parse is boolean for flags in FLAGS.values()):
        return word.lower() in ("true", "false", "0", "1")
    return not word.startswith("--")


def _check_destinations(asked: "ToolRequest") -> None:
    from inferlap.store.folder import is_sweep, local_path

    if asked.profile_file and not (folder := asked.profile_file.parent).is_dir():
        raise ConfigError(f"Cannot write the profile to {asked.profile_file}: there is no folder {folder}.")
    if asked.plan.out and is_sweep(local_path(asked.plan.out)):
        from inferlap.store.reading import load

        # Resuming would print the stored figures as if they were new.
        stored = load(asked.plan.out).read("summary", ["case_id", "status"]).to_pylist()
        if {"case_id": asked.case.case_id, "status": "ok"} in stored:
            raise ConfigError(f"{asked.plan.out} already holds this case. Choose another out= to measure it again.")


def _measure(asked: "ToolRequest") -> "MeasuredRun":
    from inferlap.benchmark_model.measured import measured
    from inferlap.driver import execute

    with ExitStack() as stack:
        out = asked.plan.out or Path(stack.enter_context(TemporaryDirectory(prefix="inferlap-")))
        return measured(execute(replace(asked.plan, out=out), retry_failed=True), asked.case.case_id)


def _explanation(asked: "ToolRequest", found: "MeasuredRun") -> Iterator[str]:
    from inferlap.report.text import plain

    yield f"Why count is {found.plain.count}: {found.row.stop_reason}"
    if asked.flags["warmup_runs"] <= 0:
        yield "--warmup_runs=0: the first run is still kept out of the measured loop, and shown as the warm-up."
    yield plain(f"It ran on {found.row.ran_on}.")
    yield from (plain(f"Warning, {each}") for each in found.row.warnings or ())
    if asked.plan.out:
        yield f"Results: {asked.plan.out}"
