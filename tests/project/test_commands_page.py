"""Keeps docs/commands.md equal to the commands' flags and JSON fields. Run as a script, it writes the page anew."""

import argparse
import ast
import inspect
from contextlib import suppress
from importlib import import_module
from itertools import pairwise
from pathlib import Path
from unittest.mock import patch

from inferlap.analysis.inspection import InspectedInput, InspectedOutput, Inspection
from inferlap.benchmark_model.flags import FLAGS
from inferlap.cli import COMMANDS
from inferlap.comparison.outcome import Comparison, HistoryComparison, HistoryStep, OperatorChange
from inferlap.diagnosis import Finding

PAGE = Path(__file__).parents[2] / "docs/commands.md"
HEAD = """\
# Commands

Every command with its flags, and the fields of its `--json`. `python tests/project/test_commands_page.py` writes this
page from their declarations. The commands that take a sweep take [its keys](keys.md) too.
"""
FIELDS = {
    "compare": {
        "The list has an entry for each case that is not a baseline.": Comparison,
        "Each of its `operators` has these.": OperatorChange,
        "With `--history`, an entry has these too.": HistoryComparison,
        "Each of its `steps` has these.": HistoryStep,
    },
    "inspect": {
        "The object has these.": Inspection,
        "Each of its `inputs` and `outputs` has these.": InspectedOutput,
        "An input has these too.": InspectedInput,
    },
    "doctor": {"The lists `machine`, `noise`, `runtimes`, `devices` and `counters` hold findings with these.": Finding},
}


def table(*rows):
    head, *body = ("| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |\n" for row in rows)
    return "\n" + head + "|---" * len(rows[0]) + "|\n" + "".join(body) if body else ""


def flags(command):
    with patch.object(argparse.ArgumentParser, "print_help", autospec=True) as printing, suppress(SystemExit):
        import_module(f"inferlap.cli.{COMMANDS[command][0]}").main(["--help"])
    (parser,) = printing.call_args.args
    actions = (each for each in parser._actions if each.dest != "help" and each.help != argparse.SUPPRESS)
    rows = ((f"{', '.join(each.option_strings)} {each.metavar or ''}".strip(), each.help) for each in actions)
    return table(("argument", "meaning"), *((f"`{name}`", meaning) for name, meaning in rows))


def tools_flags():
    def default(flags, name):
        if name not in flags or flags[name].refusal:
            return "–"
        return "" if flags[name].default in (None, "") else f"`{str(flags[name].default).lower()}`"

    names = dict.fromkeys(name for each in FLAGS.values() for name, flag in each.items() if not flag.refusal)
    rows = ((f"`--{name}`", *(default(each, name) for each in FLAGS.values())) for name in names)
    return table(("flag", "default for a .tflite file", "for a TensorFlow graph"), *rows)


def fields(declared):
    """A field's note is the docstring below it."""
    body = ast.parse(inspect.getsource(declared)).body[0].body
    rows = (
        (f"`{field.target.id}`", f"`{ast.unparse(field.annotation)}`", after.value.value if noted else "")
        for field, after in pairwise([*body, None])
        for noted in [isinstance(after, ast.Expr)]
        if isinstance(field, ast.AnnAssign)
    )
    return table(("field", "type", "note"), *rows)


def sections():
    for command, (_, about) in COMMANDS.items():
        yield f"\n## {command}\n\nUse it to {about}.\n"
        yield tools_flags() if command == "benchmark-model" else flags(command)
        if command in FIELDS:
            yield f"\n### Fields of {command}\n"
            yield from (f"\n{where}\n{fields(declared)}" for where, declared in FIELDS[command].items())


def page():
    return HEAD + "".join(sections())


def test_the_page_is_up_to_date():
    assert PAGE.read_text() == page(), "run python tests/project/test_commands_page.py"


if __name__ == "__main__":
    PAGE.write_text(page())
