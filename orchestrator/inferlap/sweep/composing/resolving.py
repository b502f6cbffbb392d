"""Works out what each `${...}` in one set of settings stands for. Only resolvers that run no code are known here."""

import os
import re
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Any

from inferlap.errors import nearest
from inferlap.sweep.checking import keys, validation
from inferlap.sweep.checking.settings import Setting, Settings
from inferlap.sweep.composing import hydra_keys
from inferlap.sweep.syntax.documents import Origin
from inferlap.sweep.syntax.grammar import AxisValues
from inferlap.sweep.syntax.limits import MAX_DEPTH, MAX_FILE_BYTES
from inferlap.sweep.syntax.merging import MISSING, REMOVED, assigned
from inferlap.sweep.syntax.omegaconf_internals import evaluate

RESOLVERS_OF_KEYS = ("oc.select", "oc.deprecated", "oc.dict.keys", "oc.dict.values")
"""The resolvers whose first argument is a key."""
_NOWHERE = Origin("the sweep", Path())


class RefersToAxis(Exception):
    """A value refers to a key that has several values. The caller gives it each in turn, and tries again."""

    def __init__(self, each: Sequence[Setting]) -> None:
        self.each = each


class RefersToGroup(Exception):
    """A value refers to a config group whose entry has not been read. The caller reads it, and tries again."""

    def __init__(self, group: str) -> None:
        self.group = group


@dataclass(frozen=True)
class _Node:
    """A value with its place. A list or a mapping stays in this form until it is needed whole, as in OmegaConf."""

    value: Any
    place: tuple[str | int, ...]
    origin: Origin
    resolved: bool = False

    @property
    def name(self) -> str:
        return ".".join(map(str, self.place))

    def child(self, part: str | int) -> "_Node":
        origin = self.origin.of(self.value, part) if isinstance(part, str) else self.origin
        value = self.value[part]
        return value if isinstance(value, _Node) else _Node(value, (*self.place, part), origin, self.resolved)


def key_parts(key: str) -> list[str]:
    """Splits a key such as `a.b[0]`."""
    return re.findall(r"[^.\[\]]+", key)


class Resolver:
    """Resolves the interpolations in one set of settings, and refuses circles and runaway growth."""

    def __init__(self, settings: Settings, now: datetime, unread_groups: Collection[str]) -> None:
        self._settings, self._now, self._unread_groups = settings, now, unread_groups
        self._done: dict[tuple[str, str], _Node] = {}
        self._open: list[tuple[str, str]] = []
        self._copied_bytes = 0

    def value(self, setting: Setting) -> Any:
        """A setting's value with nothing left to interpolate. Raises `RefersToAxis` and `RefersToGroup`."""
        return self._plain(_node(setting))

    def _plain(self, given: Any, depth: int = 0) -> Any:
        """Turns a node, and all that is in it, into plain data."""
        if isinstance(given, list | dict):
            given = _Node(given, (), _NOWHERE, resolved=True)
        if not isinstance(given, _Node):
            return given
        if depth > 2 * MAX_DEPTH:
            raise given.origin.error(f"{given.name} refers to itself, or is nested beyond the limit.")
        node = self._followed(given)
        if isinstance(node.value, Mapping):
            return {name: self._plain(node.child(name), depth + 1) for name in node.value}
        if isinstance(node.value, AxisValues):
            return AxisValues(self._plain(replace(node, value=each), depth + 1) for each in node.value)
        if isinstance(node.value, list):
            return [self._plain(node.child(at), depth + 1) for at in range(len(node.value))]
        self._copied_bytes += len(str(node.value)) + 8
        if self._copied_bytes > MAX_FILE_BYTES:
            raise given.origin.error(f"interpolated, {given.name} passes the limit of {MAX_FILE_BYTES >> 20} MiB.")
        return node.value

    def _followed(self, node: _Node) -> _Node:
        """The node that this one's interpolation stands for, or else itself."""
        if node.resolved or not isinstance(node.value, str) or "${" not in node.value:
            return node
        if (key := (node.name, node.value)) not in self._done:
            if key in self._open or len(self._open) > MAX_DEPTH:
                raise node.origin.error(f"{node.name} refers to itself, or through over {MAX_DEPTH} other keys.")
            self._open.append(key)
            found = self._evaluate(node.value, node)
            self._done[key] = found if isinstance(found, _Node) else replace(node, value=found, resolved=True)
            self._open.pop()
        return self._done[key]

    def _evaluate(self, text: str, at: _Node, *, decode: bool = False) -> Any:
        if text.count("${") > MAX_DEPTH:
            raise at.origin.error(f"{at.name} passes the limit of {MAX_DEPTH} interpolations in one value.")
        try:
            return evaluate(
                text,
                lambda key: self._reference(key, at),
                lambda name, args: self._call(name, args, at),
                self._spelt,
                decode=decode,
            )
        except ValueError as error:
            raise at.origin.error(f"cannot interpolate {text[:200]}: {error}.") from None

    def _spelt(self, given: Any) -> str:
        value = self._plain(given)
        return str(value) if value is None else validation.as_text(value)

    def _reference(self, key: str, at: _Node) -> Any:
        """The value of `${key}`. A key that is not given may have a default, or be an environment variable."""
        parts = _absolute(key, at)
        if node := self._find(parts):
            if node.value == MISSING:
                raise node.origin.error(f"{node.name} needs a value. Add {node.name}=... to the command.")
            return node
        if (declared := keys.declared(keys.canonical(".".join(parts)))) and declared.default is not None:
            return declared.default
        if key in os.environ:
            return os.environ[key]
        holder = self._find(parts[:-1]) if len(parts) > 1 else None
        known = holder.value if holder and isinstance(holder.value, Mapping) else self._settings
        advice = nearest(key if known is self._settings else parts[-1], known)
        raise at.origin.error(f"${{{key}}} names no key and no environment variable. {advice}")

    def _call(self, name: str, args: Sequence[Any], at: _Node) -> Any:
        """Runs a resolver. Raises ValueError."""
        resolvers: dict[str, tuple[Callable[..., Any], range]] = {
            "oc.env": (self._env, range(1, 3)),
            "oc.select": (lambda key, default=None: self._select(key, at) or default, range(1, 3)),
            "oc.decode": (lambda text: self._decode(text, at), range(1, 2)),
            "oc.create": (lambda value: value, range(1, 2)),
            "oc.deprecated": (lambda key, _=None: self._reference(self._spelt(key), at), range(1, 3)),
            "oc.dict.keys": (lambda key: list(self._mapping(key, at).value), range(1, 2)),
            "oc.dict.values": (lambda key: list(self._plain(self._mapping(key, at)).values()), range(1, 2)),
            "now": (lambda *parts: self._now.strftime(",".join(map(self._spelt, parts))), range(1, MAX_DEPTH)),
            "hydra": (lambda key: self._reference(f"hydra.{self._spelt(key)}", at), range(1, 2)),
            "python_version": (lambda level="minor": _python_version(self._spelt(level)), range(2)),
        }
        if name not in resolvers:
            raise ValueError(f"reading a sweep runs no code, so it has only the resolvers {', '.join(resolvers)}")
        resolver, counts = resolvers[name]
        if len(args) not in counts:
            raise ValueError(f"{name} does not take {len(args)} arguments. Quote a text that holds a comma")
        return resolver(*args)

    def _env(self, given: Any, *default: Any) -> str | None:
        if (name := self._spelt(given)) in os.environ:
            return os.environ[name]
        if not default:
            raise ValueError(f"the environment variable {name} is not set. Set it, or add a default after a comma")
        return None if self._plain(default[0]) is None else str(self._plain(default[0]))

    def _decode(self, given: Any, at: _Node) -> Any:
        value = self._plain(given)
        return self._evaluate(value, at, decode=True) if isinstance(value, str) else value

    def _select(self, key: Any, at: _Node) -> _Node | None:
        node = self._find(_absolute(self._spelt(key), at))
        return None if node is None or node.value == MISSING else node

    def _mapping(self, key: Any, at: _Node) -> _Node:
        node = self._select(key, at)
        if node is None or not isinstance(node.value, Mapping):
            raise ValueError(f"{self._spelt(key)} is no mapping")
        return node

    def _find(self, parts: Sequence[str]) -> _Node | None:
        """The node at a key, with its own interpolation followed."""
        if not parts:
            return None
        name = keys.canonical(written := ".".join(parts))
        for group in (parts[0].lower(), name.partition(".")[0]):
            if group in self._unread_groups:
                raise RefersToGroup(group)
        setting = self._settings.get(name)
        if setting and not setting.is_variable and setting.value is not None:
            # `${backend}` is the name of the entry, and `${backend.name}` what the entry says.
            is_entry = setting.entry and written.lower().removeprefix("matrix.") == name
            return replace(_node(setting), value=setting.entry) if is_entry else self._of_key(setting)
        if parts[:-1] == ["hydra", "runtime", "choices"] and parts[-1] in keys.GROUPS:
            # Such a group's entries may be an axis, of which Hydra saw only the first.
            node = self._find(parts[-1:])
            if node and (self._settings[parts[-1]].entry or parts[-1] not in hydra_keys.choices(self._settings)):
                return node
        node = self._tree(parts := name.split("."))
        for part in parts:
            node = node and _child(node, part)
            node = node and self._followed(node)
        return node

    def _of_key(self, setting: Setting) -> _Node:
        """The one value that a reference to a key of inferlap's stands for."""
        key, value = keys.declared(setting.key), self.value(setting)
        if key and key.role == "axis" and setting.key not in keys.GROUPS:
            value = AxisValues(keys.spelt(key.name, each) for each in validation.values(setting.with_value(value), key))
        if isinstance(value, AxisValues):
            if len(value) != 1:
                raise RefersToAxis([replace(setting, value=AxisValues([each]), interpolated=True) for each in value])
            value = value[0]
        return replace(_node(setting), value=value, resolved=True)

    def _tree(self, parts: Sequence[str]) -> _Node:
        """Merges all that was given at a key, above it and beneath it, into the nested form that OmegaConf has."""
        given = [
            each
            for name, setting in self._settings.items()
            if name not in keys.GROUPS and all(a == b for a, b in zip(name.split("."), parts, strict=False))
            for each in (*setting.earlier, setting)
            if each.is_variable or each.value is not None
        ]
        exact = self._settings.get(".".join(parts))
        if exact and exact.value is not None and all(isinstance(each.value, str | int | float) for each in given):
            # As with `backend` and `backend.xnnpack`, a variable may have both a value and dotted keys.
            given = [each for each in given if each.key == exact.key]
        tree: Any = {}
        for each in sorted(given, key=lambda each: each.rank):
            if each.is_variable and isinstance(each.value, AxisValues) and each is self._settings[each.key]:
                raise RefersToAxis([each.with_value(value) for value in each.value])
            value = REMOVED if each.removes else each.value if each.is_variable else self._of_key(each)
            tree = assigned(tree, each.key.split("."), value, each.origin)
        return _Node(tree, (), _NOWHERE)


def _node(setting: Setting) -> _Node:
    place = tuple((setting.place or setting.key).split("."))
    return _Node(setting.value, place, setting.origin, setting.interpolated)


def _child(node: _Node, part: str) -> _Node | None:
    if isinstance(node.value, list | tuple) and re.fullmatch(r"-?\d{1,9}", part):
        return node.child(int(part)) if -len(node.value) <= int(part) < len(node.value) else None
    return node.child(part) if isinstance(node.value, Mapping) and part in node.value else None


def _absolute(key: str, at: _Node) -> list[str]:
    """The parts of a key. Each leading dot is one step up from where the key was written."""
    parts, steps = key_parts(key), len(key) - len(key.lstrip("."))
    if 0 < steps <= len(at.place) and isinstance(at.place[-steps], int) and parts and not parts[0].isdecimal():
        steps += 1  # A list has no names, so this can only mean a key beside the list.
    return [*map(str, at.place[:-steps] if steps else ()), *parts]


def _python_version(level: str) -> str:
    return ".".join(map(str, sys.version_info[: {"major": 1, "micro": 3}.get(level, 2)]))
