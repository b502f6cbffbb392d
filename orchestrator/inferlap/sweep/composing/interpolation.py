"""OmegaConf's `${...}`, with only those resolvers that run none of the user's code.

A value that refers to an axis differs from case to case, so the settings are split by that axis first.
"""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any

from inferlap.errors import ConfigError, nearest
from inferlap.sweep.checking import keys, validation
from inferlap.sweep.checking.settings import Setting, Settings, claimed, flatten, overlay, under
from inferlap.sweep.syntax.grammar import Choice
from inferlap.sweep.syntax.limits import MAX_DEPTH, MAX_FILE_BYTES, check_cases

_INNERMOST = re.compile(r"(?<!\\)((?:\\\\)*)\$\{\s*([^${}]*?)\s*\}")
_OTHER_CALL = re.compile(r"(?<!\\)(?:\\\\)*\$\{(?!\s*oc\.env\s*:|_\d+\})([^:]*)")


def is_pending(setting: Setting) -> bool:
    """Whether a setting holds a `${...}` that is still to be resolved."""
    return not setting.interpolated and "${" in str(setting.value)


def mentioned(values: Iterable[Any]) -> set[str]:
    """Finds the keys that these values interpolate, and returns the first part of each key's name."""
    return {name for value in values for name in re.findall(r"\$\{\s*\.*(?:matrix\.)?([\w-]+)", str(value))}


def escape(value: Any) -> Any:
    """Escapes every `${`, so that interpolating the result gives the value back."""
    if isinstance(value, dict):
        return {name: escape(each) for name, each in value.items()}
    if isinstance(value, list):
        return [escape(each) for each in value]
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value


def interpolate(settings: Settings, names: Iterable[str], now: datetime, splits: int = 1) -> Iterator[Settings]:
    """Yields the settings with these keys interpolated, once for each combination of the axes that they refer to."""
    pending = [name for name in names if is_pending(settings[name])]
    resolver = _Resolver(settings, now)
    try:
        resolved = [(settings[name], resolver.setting(settings[name])) for name in pending]
    except _RefersToAxis as axis:
        check_cases(splits := splits * len(axis.values))
        for value in axis.values:
            pinned = axis.setting.with_value(Choice([value]))
            # The axis goes first, so that it is named as the cause of what follows from it.
            yield from interpolate({pinned.key: pinned, **settings} | {pinned.key: pinned}, pending, now, splits)
        return
    for setting, value in resolved:
        rest = {name: each for name, each in settings.items() if name != setting.key or name not in keys.SECTIONS}
        found = flatten({setting.key: value}, setting.origin, setting.rank)
        found = found if setting.is_variable else list(map(claimed, found))
        settings = overlay(rest, (replace(each, interpolated=True, entry=setting.entry) for each in found))
    yield settings


class _RefersToAxis(Exception):
    """Raised when a value refers to an axis, so that the caller splits the settings by that axis and tries again."""

    def __init__(self, setting: Setting, values: Sequence[Any]) -> None:
        self.setting, self.values = setting, values


class _Resolver:
    """Resolves the interpolations in one set of settings, and refuses circles and runaway growth."""

    def __init__(self, settings: Settings, now: datetime) -> None:
        self._settings, self._now = settings, now
        self._done: dict[str, Any] = {}
        self._open: list[str] = []
        self._copied_bytes = 0

    def setting(self, setting: Setting) -> Any:
        if not is_pending(setting):
            return setting.value
        if setting.key not in self._done:
            if setting.key in self._open or len(self._open) > MAX_DEPTH:
                raise setting.error(f"{setting.key} refers to itself, or through over {MAX_DEPTH} other keys.")
            self._open.append(setting.key)
            self._done[setting.key] = self._value(setting.value, setting)
            self._open.pop()
        return self._done[setting.key]

    def _value(self, value: Any, setting: Setting) -> Any:
        if isinstance(value, Mapping):
            return {name: self._value(each, setting) for name, each in value.items()}
        if isinstance(value, list):
            return type(value)(self._value(each, setting) for each in value)
        return self._text(value, setting) if isinstance(value, str) and "${" in value else value

    def _text(self, text: str, setting: Setting) -> Any:
        from omegaconf import OmegaConf
        from omegaconf.errors import OmegaConfBaseException

        found: dict[str, Any] = {}

        def look_up(match: re.Match[str]) -> str:
            if re.match(r"oc\.env\s*:", match[2]):
                return match[0]
            value = self._reference(match[2], setting)
            self._copied_bytes += len(str(value))
            if self._copied_bytes > MAX_FILE_BYTES:
                raise setting.error(f"interpolated, {setting.key} passes the limit of {MAX_FILE_BYTES >> 20} MiB.")
            found[slot := f"_{len(found)}"] = value
            return f"{match[1]}${{{slot}}}"

        if text.count("${") > MAX_DEPTH:
            raise setting.error(f"{setting.key} passes the limit of {MAX_DEPTH} interpolations in one value.")
        template = _INNERMOST.sub(look_up, text)
        if template == "${_0}":
            return found["_0"]
        if _OTHER_CALL.search(template):
            raise _not_allowed(text, setting)
        try:
            slots = {slot: escape(validation.as_text(value)) for slot, value in found.items()}
            return OmegaConf.create({"value": template, **slots}).value
        except (OmegaConfBaseException, RecursionError) as error:
            reason = str(error).splitlines()[0].rpartition("interpolation: ")[2].strip('"')
            raise setting.error(f"cannot interpolate {text}: {reason}.") from None

    def _reference(self, text: str, setting: Setting) -> Any:
        if text.startswith("now:"):
            return self._now.strftime(text.removeprefix("now:"))
        if text == "hydra:runtime.cwd":
            return str(Path.cwd())
        if ":" in text:
            raise _not_allowed(f"${{{text}}}", setting)
        relative = text.lstrip(".")
        parents = setting.key.split(".")[: len(relative) - len(text)] if relative != text else []
        parts = [*parents, *re.findall(r"[^.\[\]]+", relative)]
        for length in range(len(parts), 0, -1):
            target = self._settings.get(keys.canonical(".".join(parts[:length])))
            if target and target.value is not None:
                return self._within(target, parts[length:], setting)
        if inner := under(
            ".".join(parts),
            {
                k: s.value and self.setting(s)
                for k, s in self._settings.items()
                if s.root == parts[0] and s is not setting
            },
        ):
            return inner
        if (key := keys.declared(keys.canonical(relative))) and key.default is not None:
            return key.default
        if text in os.environ:
            return os.environ[text]
        raise setting.error(f"${{{text}}} names no key and no environment variable. {nearest(text, self._settings)}")

    def _within(self, target: Setting, path: list[str], setting: Setting) -> Any:
        value = self.setting(target)
        if not path:
            return _only_value(target.with_value(value))
        for part in path:
            try:
                value = value[int(part)] if isinstance(value, list) else value[part]
            except (LookupError, TypeError, ValueError):
                raise setting.error(f"{setting.key} refers to {target.key}, which has no {part}.") from None
        return value


def _only_value(setting: Setting) -> Any:
    """The single value that a reference to this setting stands for. Raises `_RefersToAxis` if it has several."""
    key, choices = keys.declared(setting.key), setting.value
    if key and key.role == "axis" and setting.key not in keys.GROUPS:
        choices = [keys.spelt(key.name, each) for each in validation.values(setting, key)]
    elif not isinstance(choices, list if setting.key in keys.GROUPS else Choice):
        return setting.entry or choices
    if len(choices) != 1:
        raise _RefersToAxis(setting, choices)
    return choices[0]


def _not_allowed(text: str, setting: Setting) -> ConfigError:
    return setting.error(
        f"cannot interpolate {text}. A sweep may use ${{KEY}}, ${{oc.env:NAME,DEFAULT}}, ${{now:FORMAT}} "
        "and ${hydra:runtime.cwd}."
    )
