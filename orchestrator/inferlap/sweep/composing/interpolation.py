"""Replaces the `${...}` in a sweep's settings. OmegaConf is imported only if there is one.

A value that refers to an axis differs from case to case, so the settings are split by that axis first.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import Any

from inferlap.sweep.checking import keys
from inferlap.sweep.checking.settings import Setting, Settings, claimed, flatten, overlay
from inferlap.sweep.syntax.limits import check_cases

COMPUTED = "*"
"""Among the keys that are mentioned, this stands for a name that another interpolation gives."""

GroupReaders = Mapping[str, Callable[[Settings], Iterable[Settings]]]
"""For each config group, a function that yields the settings once for each of the group's values."""


def is_pending(setting: Setting) -> bool:
    """Whether a setting holds a `${...}` that is still to be resolved."""
    return not setting.interpolated and "${" in str(setting.value)


def mentioned(value: Any) -> set[str]:
    """The keys that the texts in a value refer to, each cut off after its first part and after its second."""
    if isinstance(value, Mapping | list | tuple):
        return set().union(*map(mentioned, value.values() if isinstance(value, Mapping) else value))
    if not isinstance(value, str) or "${" not in value:
        return set()
    from inferlap.sweep.composing.resolving import RESOLVERS_OF_KEYS, key_parts
    from inferlap.sweep.syntax.omegaconf_internals import evaluate

    found: set[str] = set()

    def look_up(key: str) -> str:
        parts = key_parts(key.lower().removeprefix("matrix."))
        found.update((".".join(parts[:1]), ".".join(parts[:2])))
        return COMPUTED

    def call(name: str, args: Sequence[Any]) -> str:
        return look_up(str(args[0])) if args and name in RESOLVERS_OF_KEYS else COMPUTED

    with suppress(ValueError):  # Where the text is used, its mistake is reported.
        evaluate(value, look_up, call, str)
        return found
    return {COMPUTED}


def interpolate(
    settings: Settings, names: Iterable[str], now: datetime, readers: GroupReaders | None = None, splits: int = 1
) -> Iterator[Settings]:
    """Yields the settings with these keys interpolated, once for each combination of the axes that they refer to."""
    if not (pending := [name for name in names if is_pending(settings[name])]):
        yield settings
        return
    from inferlap.sweep.composing.resolving import RefersToAxis, RefersToGroup, Resolver

    readers = readers or {}
    unread = [name for name in readers if (each := settings.get(name)) and each.value is not None and not each.chosen]
    resolver = Resolver(settings, now, unread)
    try:
        resolved = [replace(settings[name], value=resolver.value(settings[name])) for name in pending]
    except RefersToAxis as axis:
        parts = [{**settings, each.key: each} for each in axis.each]
    except RefersToGroup as reference:
        parts = [dict(each) for each in readers[reference.group](settings)]
    else:
        yield _with_resolved(settings, resolved)
        return
    check_cases(splits := splits * len(parts))
    for part in parts:
        yield from interpolate(part, pending, now, readers, splits)


def _with_resolved(settings: Settings, resolved: Iterable[Setting]) -> Settings:
    """Puts the resolved settings in place. One that has turned out to be a mapping becomes the keys in it."""
    done = dict(settings)
    for setting in resolved:
        if setting.is_variable or not (isinstance(setting.value, Mapping) or setting.key in keys.SECTIONS):
            done[setting.key] = replace(setting, interpolated=True)
            continue
        del done[setting.key]
        found = flatten({setting.key: setting.value}, setting.origin, setting.rank)
        done = overlay(done, (replace(claimed(each), interpolated=True, entry=setting.entry) for each in found))
    return done
