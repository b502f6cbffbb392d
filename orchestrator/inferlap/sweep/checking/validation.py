"""Checks a setting's values against its key's type, and converts them to it."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args, get_origin

from inferlap.errors import ConfigError, nearest
from inferlap.store.folder import is_address, place
from inferlap.sweep.checking import keys, units
from inferlap.sweep.checking.keys import SweepKey
from inferlap.sweep.checking.settings import Setting
from inferlap.sweep.syntax import grammar
from inferlap.sweep.syntax.documents import SHIPPED
from inferlap.sweep.syntax.grammar import AxisValues
from inferlap.sweep.syntax.merging import MISSING

if TYPE_CHECKING:
    from pydantic import TypeAdapter

_GROUPED_DIGITS = re.compile(r"\d{1,3}(,\d{3})+(\.\d+)?|\d{1,3}(\.\d{3})+,\d+")
_DECIMAL_COMMA = re.compile(r"\d+,\d+")
_SPLIT_THOUSANDS = re.compile(r"(?<![^,])[1-9]\d{0,2}(,\d{3})*,0\d\d(?!\d)")


@lru_cache(maxsize=1024)
def values(setting: Setting, key: SweepKey) -> tuple[Any, ...]:
    """Returns a setting's checked values without repeats: one, or several for an axis. Raises `ConfigError`."""
    value = setting.value
    if value == MISSING:
        raise setting.error(f"{setting.key} needs a value. Add {setting.key}=... to the command. {key.help}")
    if key.name == "cores" and isinstance(value, str) and re.search(r"\d, +\d", value):
        raise setting.error(f'cores: {value} is ambiguous. Write "{value.replace(" ", "")}", or [{value}] for an axis.')
    if isinstance(value, str) and not key.verbatim and grammar.is_call(value):
        value = grammar.parse(value, setting.origin)
    found = {repr(each): each for each in _values(value, setting, key)}
    if len(found) > 1 and key.role != "axis" and key.name != "profile":
        scope = "a sweep" if key.role == "sweep" else "a case"
        raise setting.error(f"{setting.key} cannot be an axis: {scope} has one value of it. Quote a text with commas.")
    return tuple(found.values())


def single(settings: Mapping[str, Setting], name: str) -> Any:
    """The value of a key that is no axis, or its default."""
    key = keys.key(name)
    return values(settings[name], key)[0] if name in settings else key.default


def checked(value: Any, kind: Any, setting: Setting) -> Any:
    """Checks a part of a structured value, such as a counter set's events, against a type."""
    from pydantic import ValidationError

    try:
        return _adapter(kind).validate_python(value)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, (setting.key, *first["loc"])))
        raise setting.error(f"{place}: {first['msg']}.") from None


def as_text(value: Any) -> str:
    """Writes a value as it would be typed in an override."""
    plain = isinstance(value, str | Path) or type(value) is int
    return str(value) if plain else json.dumps(value, default=str, separators=(",", ":"))


def _values(value: Any, setting: Setting, key: SweepKey) -> list[Any]:
    """A list is one value if the key takes lists, and an axis if not. `1, 2` is a list unless the key takes text."""
    if value == []:
        return [_first_fit([value, None], setting, key)]
    if isinstance(value, list):
        return _list_values(value, setting, key)
    listed = isinstance(value, str) and not key.verbatim and ("," in value or value.startswith("["))
    try:
        return [_first_fit([value, [value]] if takes_lists(key.type) and not listed else [value], setting, key)]
    except ConfigError:
        if not listed or (parsed := grammar.parse(value, setting.origin)) == value:
            raise
    if _may_be_one_number(value, key):
        raise setting.error(f"{setting.key}: {value} is ambiguous. Write a number without a comma, or a [list].")
    return _values(parsed, setting, key)


def _may_be_one_number(text: str, key: SweepKey) -> bool:
    if takes_lists(key.type):
        return False
    text = re.sub(r"[^\d.,]+$", "", text) if units.of(key.name) else text
    return bool(_GROUPED_DIGITS.fullmatch(text) or (_DECIMAL_COMMA.fullmatch(text) and _takes(key.type, 0.5)))


def _list_values(given: list[Any], setting: Setting, key: SweepKey) -> list[Any]:
    split = _SPLIT_THOUSANDS.search(",".join(map(str, given)))
    if split and not _takes(key.type, "000"):
        raise setting.error(f"{setting.key}: {split[0]} is ambiguous. Write a number without a comma.")
    readings = {"whole": [list(given)], "axis": given}
    errors = {}
    for reading in ("axis", "whole") if isinstance(given, AxisValues) else ("whole", "axis"):
        try:
            return [_one(each, setting, key) for each in readings[reading]]
        except ConfigError as error:
            errors[reading] = error
    raise errors["whole" if takes_lists(key.type) and not isinstance(given[0], list) else "axis"]


def _first_fit(readings: list[Any], setting: Setting, key: SweepKey) -> Any:
    """The first of several readings of a value that the key accepts."""
    try:
        return _one(readings[0], setting, key)
    except ConfigError:
        if len(readings) == 1:
            raise
    return _first_fit(readings[1:], setting, key)


def _one(value: Any, setting: Setting, key: SweepKey) -> Any:
    if value is None:
        return key.default
    if key.name == "out" and isinstance(value, str) and is_address(value):
        try:
            return str(place(os.path.expandvars(value)))
        except ConfigError as error:
            raise setting.error(f"{setting.key}: {error}") from None
    if (evident := _evident(value, setting, key)) is not None:
        return evident
    try:
        value = units.convert(value, key.name)
    except ValueError as error:
        raise setting.error(f"{setting.key} cannot be {value[:200]}. {error}.") from None
    from pydantic import ValidationError

    words = _words(key.type)
    if isinstance(value, str):
        value = next((word for word in words if word.casefold() == value.strip().casefold()), value)
        # Where a key takes a path or a name, a bare name is left for the node's PATH or loader to find.
        if _takes_path_or_name(key.type) and (re.search("[/$]", value) or setting.origin.holds(value)):
            value = Path(value)
    try:
        return _absolute(_validate(value, key.type), setting)
    except ValidationError as error:
        reason = error.errors()[0]["msg"].removeprefix("Value error, ").replace("Input should", "It should")
        advice = nearest(as_text(value), words) if words else f"{reason}."
        raise setting.error(f"{setting.key} cannot be {as_text(value)[:200] or 'empty'}. {advice}") from None


def _evident(value: Any, setting: Setting, key: SweepKey) -> Any:
    """Converts the few values that plainly fit their key, so that a first run need not import pydantic.

    They are a switch, a local results folder, and a number of a protocol that ships, which a test checks. For any
    other value the result is None.
    """
    if key.type is bool and isinstance(value, bool):
        return value
    if key.name == "out" and isinstance(value, str) and value.isprintable() and "://" not in value:
        return setting.origin.path(Path(value))
    kind = get_args(key.type)[0] if get_origin(key.type) is Annotated else None
    shipped = setting.origin.folder == SHIPPED / "protocol"
    return kind(value) if shipped and kind in (int, float) and type(value) in (int, kind) else None


def _validate(value: Any, kind: Any) -> Any:
    """`true` is text to a key that takes text, and never the number 1."""
    is_text = isinstance(value, bool) and not _takes(kind, True)
    return _adapter(kind).validate_python(as_text(value) if is_text else value)


def _takes(kind: Any, value: Any) -> bool:
    """Whether a type accepts a value without converting it."""
    from pydantic import ValidationError

    try:
        return repr(_adapter(kind).validate_python(value)) == repr(value)
    except ValidationError:
        return False


@cache
def _adapter(kind: Any) -> "TypeAdapter[Any]":
    from pydantic import ConfigDict, TypeAdapter

    return TypeAdapter(kind, config=ConfigDict(coerce_numbers_to_str=True))


def _words(kind: Any) -> list[str]:
    if get_origin(kind) is Literal:
        return [each for each in get_args(kind) if isinstance(each, str)]
    return [word for each in get_args(kind) for word in _words(each)]


def _takes_path_or_name(kind: Any) -> bool:
    return {Path, str} <= set(get_args(kind))


def takes_lists(kind: Any) -> bool:
    """Whether a list can be one value of a type, and so need not be an axis."""
    return kind is Any or get_origin(kind) in (list, tuple, Sequence) or any(map(takes_lists, get_args(kind)))


def _absolute(value: Any, setting: Setting) -> Any:
    """Makes every path in a value absolute, starting from the folder where the setting was written."""
    if isinstance(value, Path):
        return setting.origin.path(value)
    if isinstance(value, list | tuple):
        return type(value)(_absolute(each, setting) for each in value)
    return {name: _absolute(each, setting) for name, each in value.items()} if isinstance(value, dict) else value
