"""`inferlap completion` prints a script that completes commands, flags, keys and values in bash.

The script holds every word, so that a press of Tab starts no Python.
"""

import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import redirect_stdout, suppress
from importlib import import_module
from io import StringIO
from pathlib import Path
from typing import TYPE_CHECKING, Literal, get_args, get_origin

from inferlap.cli import COMMANDS, OK, command_parser

if TYPE_CHECKING:
    from inferlap.sweep.checking.keys import SweepKey

_CHOOSING = ("budget.", "tune.")
_KEYS_TAKEN = {
    **dict.fromkeys(("run", "plan", "compare", "tune"), ("",)),
    **dict.fromkeys(("show", "report"), _CHOOSING),
    "inspect": ("batch", "memory", "model.dims.", "model.inputs.", "model.signature", "model.phase", "model.tokens"),
    "doctor": ("target",),
}
"""How the keys begin that each command takes."""
_NAMED_VALUES = {"threads": ("all",), "cores": ("auto", "big", "little"), "target": ("local", "ssh://", "adb://")}
"""Values that a key's type does not list, because it also takes numbers or addresses."""


def main(argv: Sequence[str]) -> int:
    parser = command_parser("completion")
    parser.epilog = "Save it as ~/.local/share/bash-completion/completions/inferlap, or source it in ~/.bashrc."
    parser.parse_args(argv)
    print("declare -gA _inferlap_words=(")
    for place, words in _words():
        print(f"    [{shlex.quote(place)}]={shlex.quote(' '.join(dict.fromkeys(words)))}")
    print(")")
    print(Path(__file__).with_suffix(".bash").read_text(), end="")
    return OK


def flags(command: str) -> list[str]:
    """The flags that a command's help names."""
    with redirect_stdout(printed := StringIO()), suppress(SystemExit):
        import_module(f"inferlap.cli.{COMMANDS[command][0]}").main(["--help"])
    return sorted(set(re.findall(r"(?<![\w-])--[a-z][\w-]*", printed.getvalue())))


def _words() -> Iterator[tuple[str, Sequence[str]]]:
    """Each place in a command line, as the script names it, with the words that may stand there."""
    from inferlap.sweep.schema import all_keys

    keys = all_keys()
    spellings = [spelling for key in keys for spelling in _spellings(key)]
    yield "commands", list(COMMANDS)
    for command in COMMANDS:
        yield f"flags of {command}", flags(command)
    for command, beginnings in _KEYS_TAKEN.items():
        yield f"keys of {command}", [each for each in spellings if each.startswith(beginnings)]
    for key in keys:
        if values := _values(key):
            yield f"values of {key.name}", values


def _spellings(key: "SweepKey") -> list[str]:
    """A key as far as it can be completed: with its equals sign, or up to the name that the user chooses."""
    from inferlap.sweep.checking.keys import BUDGET_COLUMNS

    head, star, _ = key.name.partition("*")
    if head.startswith("budget."):
        return [f"{head}{column}=" for column in BUDGET_COLUMNS]
    return [head if star else f"{head}="]


def _values(key: "SweepKey") -> Sequence[str]:
    from inferlap.sweep.composing.catalog import FOLDERS, Catalog

    entries = Catalog([]).entries(key.name) if key.name in FOLDERS else []
    listed = map(str, get_args(key.type)) if get_origin(key.type) is Literal else ()
    switch = ("true", "false") if key.type is bool else ()
    return [*entries, *listed, *switch, *_NAMED_VALUES.get(key.name, ())]
