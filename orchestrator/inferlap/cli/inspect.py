"""`inferlap inspect` lists a model's inputs, operators, MACs and memory, without running it."""

import argparse
import json
from collections.abc import Sequence
from typing import TYPE_CHECKING

from inferlap.cli import OK, command_parser
from inferlap.errors import ConfigError, Unsupported

if TYPE_CHECKING:
    from inferlap.graph import InputRequest
    from inferlap.job import MemoryTarget, Model

_EPILOG = """\
The keys are those of a sweep:
  batch=N   model.dims.NAME=N   model.inputs.NAME.shape=[...]   model.signature=NAME   memory=host|j784s4|NAME
  model.phase=prefill|decode   model.tokens=N"""


def main(argv: Sequence[str]) -> int:
    parser = command_parser("inspect")
    parser.usage = "%(prog)s MODEL [KEY=VALUE ...] [--json]"
    parser.epilog, parser.formatter_class = _EPILOG, argparse.RawDescriptionHelpFormatter
    parser.add_argument("model", metavar="MODEL", help="a model, or a sweep file that names one")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    args, overrides = parser.parse_known_args(argv)

    from inferlap.analysis.inspection import inspect
    from inferlap.sweep.finding.models import format_named
    from inferlap.target.machine.topology import memory_levels

    model, request, target = _subject(args.model, overrides)
    described = format_named(model.format)
    if described.read is None:
        raise Unsupported(f"{model.name} is {described.title}, whose operators only a run shows. Use `inferlap run`.")
    if any(each.file for each in request.inputs.values()):
        from inferlap.examples.input_files import decoded

        read = described.read
        request = decoded(request, lambda plain, _: read(model.bundle.path, plain).input_specs)
    inspection = inspect(model, described.read(model.bundle.path, request), request, memory_levels(target))
    if args.json:
        print(json.dumps(inspection, default=_as_json))
    else:
        from inferlap.report.tables.inspection import inspection_tables
        from inferlap.report.terminal import print_tables

        print_tables(inspection_tables(inspection))
    return OK


def _subject(text: str, overrides: Sequence[str]) -> tuple["Model", "InputRequest", "MemoryTarget"]:
    """Returns the one model that the words name, with its input shapes and the memory to fit it to."""
    from inferlap.graph import InputRequest
    from inferlap.job import MemoryTarget
    from inferlap.sweep.finding.models import resolve
    from inferlap.sweep.syntax import documents

    if overrides or text.startswith("model=") or text.lower().endswith(documents.SUFFIXES):
        # Hydra and pydantic take longer to import than most models take to read.
        from inferlap.sweep.planning import plan

        cases = plan(text, *overrides).cases
        # A .gguf file has both phases unasked, and the first will do.
        phases = {case.request.phase for case in (cases if "model.phase" in str(overrides) else cases[:1])}
        subjects = [(case.model, case.request, case.memory) for case in cases if case.request.phase in phases]
    else:
        subjects = [(model, InputRequest(), MemoryTarget()) for model in resolve(text)]
    first, *others = subjects
    if any(model != first[0] for model, _, _ in others):
        raise ConfigError(f"{text} stands for several models, such as {first[0].name}. Name one of them.")
    if any(other != first for other in others):
        raise ConfigError("A model is inspected at one shape. Give each key one value.")
    return first


def _as_json(value: object) -> object:
    """A dataclass becomes its fields. JSON cannot hold an input's value that is a file's bytes, such as a recording."""
    return None if isinstance(value, bytes) else vars(value)
