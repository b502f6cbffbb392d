"""Sorts the words of a command line into a sweep file, overrides, models and Hydra's flags."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from inferlap.errors import ConfigError, nearest
from inferlap.store.folder import is_address
from inferlap.sweep.checking import keys
from inferlap.sweep.finding import hub, models
from inferlap.sweep.syntax import documents

Word = str | os.PathLike[str] | Mapping[str, Any]

_OVERRIDE = re.compile(r"(\+{0,2}[\w$][^=]*?)\s*=(.*)|(~[A-Za-z_][\w.@/-]*)(?:=.*)?", re.DOTALL)
_FOLDER_FLAGS = ("--config-dir", "-cd", "--config-path", "-cp")
_NAME_FLAGS = ("--config-name", "-cn")


@dataclass
class SweepRequest:
    """What a command line asks for, before any file is read."""

    sweep: Path | Mapping[str, Any] | None = None
    config_name: str | None = None
    folders: list[Path] = field(default_factory=list)
    overrides: list[tuple[str, str]] = field(default_factory=list)
    """Each key with its `+` or `~`, and its value as it was typed."""
    models: list[str] = field(default_factory=list)
    """The models that were given as bare words, without `model=`."""


def read(words: Sequence[Word]) -> SweepRequest:
    """Sorts the words by their kind. Raises `ConfigError` for an unknown flag or a second sweep file."""
    request, rest = SweepRequest(), list(reversed(words))
    while rest:
        word = rest.pop()
        if isinstance(word, Mapping):
            _set_sweep(request, documents.from_python(word))
        elif not isinstance(word, str):
            _add_path(request, os.fspath(word))
        elif word.startswith("-"):
            _add_flag(request, word, rest)
        elif (match := _OVERRIDE.fullmatch(word)) and not _is_a_place(word):
            value = match[2] or ""
            # The shell splits `threads=1, 2` in two.
            while value.endswith(",") and rest and not re.search(r"^-|=", str(rest[-1])):
                value += str(rest.pop())
            request.overrides.append((match[1] or match[3], value.strip()))
        else:
            _add_path(request, word)
    return request


def _is_a_place(word: str) -> bool:
    """Whether a word that reads as an override is a path or an address."""
    return os.path.lexists(word) or _is_under_a_home(word) or hub.is_address(word) or is_address(word)


def _is_under_a_home(word: str) -> bool:
    """Tells the path `~bob/models` from the override `~db/engine`."""
    return word.startswith("~") and "/" in word and os.path.expanduser(word) != word  # noqa: PTH111 (Path's raises)


def _add_flag(request: SweepRequest, word: str, rest: list[Word]) -> None:
    flag, equals, value = word.partition("=")
    if flag in ("-m", "--multirun", "--resolve"):
        return
    if flag not in (*_FOLDER_FLAGS, *_NAME_FLAGS):
        if keys.declared(name := flag.lstrip("-")):
            raise ConfigError(f"There is no flag {flag}. Write {name}={value or 'VALUE'}, without dashes.")
        raise ConfigError(f"There is no flag {flag}. {nearest(flag, ['--config-dir', '--config-name', '--multirun'])}")
    if not equals and not rest:
        raise ConfigError(f"{flag} needs a value.")
    value = value if equals else str(rest.pop())
    if flag in _NAME_FLAGS:
        request.config_name = value
    elif (folder := command_line().path(value)).is_dir():
        request.folders.append(folder)
    else:
        raise ConfigError(f"{flag}: there is no folder {value}.")


def _add_path(request: SweepRequest, text: str) -> None:
    path = command_line().path(text)
    # A pipe, such as the shell's <(...), has no suffix.
    is_unnamed = not path.suffix and os.path.lexists(path) and not path.is_dir() and not models.looks_like_model(path)
    if is_unnamed or path.suffix.lower() in (*documents.SUFFIXES, ".json", ".txt"):
        _set_sweep(request, Path(text) if os.path.lexists(text) else path)
    else:
        request.models.append(text)


def _set_sweep(request: SweepRequest, sweep: Path | Mapping[str, Any]) -> None:
    if request.sweep is not None:
        raise ConfigError("Give one sweep file. To build on another, name that in its `defaults` list.")
    request.sweep = sweep


def command_line() -> documents.Origin:
    """The origin of a value that was typed. Its relative paths start from the current folder."""
    return documents.Origin("the command line", Path.cwd())
