"""Reads the keys that add passes or labels to a case, and are no part of its id."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from difflib import get_close_matches
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any

from inferlap import plugins
from inferlap.errors import ConfigError, nearest
from inferlap.job import QUALITY, CounterSet, MemoryLevel, MemoryTarget
from inferlap.sweep.checking import keys
from inferlap.sweep.checking.keys import Name, SweepKey
from inferlap.sweep.checking.rules import bounds
from inferlap.sweep.checking.settings import Setting, Settings, under
from inferlap.sweep.checking.validation import checked, single, values
from inferlap.sweep.composing.catalog import Catalog
from inferlap.sweep.syntax import grammar
from inferlap.sweep.syntax.documents import SHIPPED, Origin, as_list
from inferlap.sweep.syntax.grammar import AxisValues

_LEVEL_SIZE = SweepKey("memory.levels.size_bytes", Annotated[int, bounds(gt=0)], "The size of a level.")
_SCORES = ("cosine", "sqnr_db", "top1_agreement", "accuracy")
"""A budget on one of these columns adds the quality pass."""
_Events = Annotated[tuple[Name, ...], bounds(min_length=1)]
_Figures = Annotated[tuple[_Events, ...], bounds(min_length=1)]


@dataclass(frozen=True)
class PassesAndLabels:
    """The fields of a `Case` that are no part of its id, under the names that they have there."""

    passes: tuple[str, ...]
    pass_settings: Mapping[str, Any]
    tags: Mapping[str, str]
    budget: Mapping[str, float]


def labels(block: Settings, catalog: Catalog) -> PassesAndLabels:
    """Reads all of a block's keys that are no part of the id."""
    given = {name: single(block, name) for name in block if name.startswith(("tags.", "budget."))}
    settings = {key.name: _value(key, block, catalog) for key in keys.PASS_KEYS}
    if settings[QUALITY] is None and any(name.rpartition(".")[2] in _SCORES for name in under("budget", given)):
        settings[QUALITY] = True
    planned = tuple(name for each in plugins.passes().values() for name in each.planned(settings))
    return PassesAndLabels(planned, settings, under("tags", given), under("budget", given))


def _value(key: SweepKey, block: Settings, catalog: Catalog) -> Any:
    """The value of a pass's key. `counters` and `memory` name config entries, and so have readers of their own."""
    setting = block.get(key.name)
    if key.name == "counters":
        return counter_sets(setting, catalog) if setting else ()
    if key.name == "memory":
        return memory_target(setting, catalog) if setting else MemoryTarget()
    if key.name in ("quality.reference", "quality.preprocess.function") and setting and setting.value is not None:
        return _located(single(block, key.name), setting)
    return any(values(setting, key)) if setting and key.name == "profile" else single(block, key.name)


def _located(text: str, setting: Setting) -> str:
    """A text that begins with a path, with that made absolute. An address or a model's name stays as it is."""
    path = re.sub(r"(?<=\.py):\w+$", "", text)
    is_path = "://" not in text and ("/" in path or path != text or setting.origin.holds(path))
    return f"{setting.origin.path(path)}{text.removeprefix(path)}" if is_path else text


def written(settings: Mapping[str, Any], *, by_name: bool = False) -> dict[str, Any]:
    """The passes' settings as a sweep file gives them. `by_name` is the short form, for a case's `settings`."""
    write = (lambda value, _: value.name) if by_name else _whole
    changed = {key.name: settings[key.name] for key in keys.PASS_KEYS if settings[key.name] != key.default}
    if by_name:  # A resumed sweep may change these, and they hold the driver's folders.
        changed = {name: value for name, value in changed.items() if name.partition(".")[0] != QUALITY}
    return changed | {
        "profile": settings["profile"],
        "counters": [write(each, "counters") for each in settings["counters"]],
        "memory": write(settings["memory"], "memory"),
    }


@lru_cache(maxsize=64)
def counter_sets(setting: Setting, catalog: Catalog) -> tuple[CounterSet, ...]:
    """Reads `counters`. Each set's name, mapping and inner list gives a set, and the bare events give one more."""
    value = setting.value
    if isinstance(value, str):
        value = grammar.parse(value, setting.origin, catalog.options("counters"))
    sets, events = [], []
    for item in as_list(value):
        if isinstance(item, Mapping):
            sets.append(_counter_set(item, setting))
        elif isinstance(item, list):
            sets += counter_sets(setting.with_value(item), catalog)
        elif path := catalog.find("counters", str(item)):
            document = catalog.entry("counters", path)
            sets.append(_counter_set({"name": path.stem, **document}, _in(path, setting), path.is_relative_to(SHIPPED)))
        elif item and (word := str(item).lower()) not in ("none", "off", "no", "false"):
            known = catalog.entries("counters")
            if word in ("on", "yes", "true") or (word.isalpha() and get_close_matches(word, known, cutoff=0.7)):
                raise setting.error(f"there is no counter set {item}. {nearest(str(item), known)}")
            events.append(str(item))
    unique = tuple(dict.fromkeys([*sets, *([_counter_set({"events": events}, setting)] if events else [])]))
    if len({each.name for each in unique}) < len(unique):
        raise setting.error("two different counter sets have the same name.")
    return unique


@lru_cache(maxsize=64)
def memory_target(setting: Setting, catalog: Catalog) -> MemoryTarget:
    """Reads `memory`, which is the name of a `conf/memory` entry or a mapping with levels."""
    value = setting.value
    if isinstance(value, list):
        if len(value) > 1:
            raise setting.error("memory cannot be an axis: a case has one value of it.")
        return memory_target(setting.with_value(value[0]), catalog) if value else MemoryTarget()
    if not isinstance(value, Mapping):
        if (path := catalog.find("memory", str(value))) is None:
            raise setting.error(f"there is no memory target {value}. {nearest(str(value), catalog.entries('memory'))}")
        value, setting = {"name": path.stem, **catalog.entry("memory", path)}, _in(path, setting)
    value = _fields(value, ("name", "levels"), setting)
    given = as_list(value.get("levels") or [])
    levels = [_memory_level(each, setting) for each in given and checked(given, tuple[dict[str, Any], ...], setting)]
    levels.sort(key=lambda level: level.size_bytes or float("inf"))
    return MemoryTarget(str(value.get("name") or "custom"), tuple(levels))


def _memory_level(given: Mapping[str, Any], setting: Setting) -> MemoryLevel:
    level, sized = _fields(given, ("name", "size_bytes"), setting), replace(setting, key=_LEVEL_SIZE.name)
    size = values(sized.with_value(AxisValues([level.get("size_bytes")])), _LEVEL_SIZE)[0]
    name = checked(level.get("name"), Name, replace(setting, key="memory.levels.name"))
    return MemoryLevel(name, size)


def _whole(value: CounterSet | MemoryTarget, group: str) -> Any:
    """The value's name if that entry ships, and otherwise all its fields, so that it needs no config folder."""
    catalog = Catalog([])
    if catalog.find(group, value.name):
        named = Setting(group, value.name, Origin("", SHIPPED))
        if value in (counter_sets(named, catalog) if group == "counters" else [memory_target(named, catalog)]):
            return value.name
    return asdict(value)


def _counter_set(fields: Mapping[str, Any], setting: Setting, shipped: bool = False) -> CounterSet:
    fields = _fields(fields, ("name", "events", "together"), setting)
    figures = [as_list(each) for each in as_list(fields.get("events"))]
    events = checked(figures, _Figures, setting)
    together = checked(fields.get("together") or [], tuple[_Events, ...], setting)
    if not shipped:
        events, together = (
            tuple(dict.fromkeys(tuple(_event(name, setting) for name in names) for names in groups))
            for groups in (events, together)
        )
    # A resumed sweep knows a pass by its set's name, so other events must give another name.
    name = fields.get("name") or f"custom-{hashlib.sha256(repr(events).encode()).hexdigest()[:6]}"
    return CounterSet(str(name), events, together)


def _event(name: str, setting: Setting) -> str:
    from inferlap.counters.names import check

    try:
        return check(name)
    except ConfigError as error:
        raise setting.error(str(error)) from None


def _fields(given: Mapping[str, Any], known: tuple[str, ...], setting: Setting) -> dict[str, Any]:
    for name in given:
        if name.lower() not in known:
            raise setting.error(f"{setting.key} has no key {name}. {nearest(name, known)}")
    fields = {name.lower(): value for name, value in given.items()}
    if len(fields) < len(given):
        raise setting.error(f"{setting.key} has a duplicate key, in another letter case.")
    return fields


def _in(path: Path, setting: Setting) -> Setting:
    return replace(setting, origin=Origin.file(path))
