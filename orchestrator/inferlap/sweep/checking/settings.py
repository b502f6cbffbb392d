"""Flattens a config into settings, such as `protocol.rounds`, each of which knows where it was written."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from difflib import get_close_matches
from typing import Any

from inferlap.errors import ConfigError, nearest
from inferlap.sweep.checking import keys
from inferlap.sweep.syntax.documents import Origin
from inferlap.sweep.syntax.grammar import AxisValues
from inferlap.sweep.syntax.merging import MISSING

SWEEPER_PARAMS = "hydra.sweeper.params"


@dataclass(frozen=True, eq=False)
class Setting:
    """One key with the value that a file or an override gave it, not yet checked."""

    key: str
    value: Any
    """The value as it was written. None stands for the default."""
    origin: Origin
    rank: tuple[int, ...] = (0,)
    """Of two settings of one key, the higher rank wins."""
    interpolated: bool = False
    whole: bool = False
    """Whether its text was split at its commas already."""
    entry: str | None = None
    """The config entry that gave a group its value, such as `tidl`."""
    removes: bool = False
    """Whether it takes away the lower-ranked keys under this one, even those of entries that are read later."""
    is_variable: bool = False
    """Whether it is the user's own, and so of use only to an interpolation."""
    earlier: tuple["Setting", ...] = ()
    """The settings of this variable that it overrides. Where they are mappings, an interpolation merges them."""
    place: str = ""
    """The key as it was written, such as `model.batch`, from which a relative interpolation starts."""
    chosen: bool = False
    """Whether it is a group's final value, with the group's mapping or entry read."""

    @property
    def root(self) -> str:
        return self.key.partition(".")[0]

    def error(self, message: str) -> ConfigError:
        return self.origin.error(message)

    def with_value(self, value: Any) -> "Setting":
        return replace(self, value=value)

    def rank_below(self, depth: int) -> tuple[int, ...]:
        """The rank of a config entry that this setting names, or at a greater depth of one which that builds on.

        Such an entry yields to the settings beside this one, but to no earlier file.
        """
        return (*self.rank[:-1], -depth, 0)

    @property
    def rank_above(self) -> tuple[int, ...]:
        """The rank of a mapping that this setting holds, which overrides the settings beside it but no later file."""
        return (*self.rank[:-1], 1, 0)

    def holds(self, other: "Setting") -> bool:
        """Whether the other was written in this one's mapping or config entry."""
        return other.rank[:-2] == self.rank[:-1]


Settings = Mapping[str, Setting]


def overlay(settings: Settings, others: Iterable[Setting]) -> dict[str, Setting]:
    """Merges other settings into these. For each key the higher rank wins, and of equal ranks the later."""
    merged = dict(settings)
    for other in others:
        if other.value is None and other.key in (*keys.SECTIONS, SWEEPER_PARAMS) and not other.removes:
            merged |= _emptied(merged, other)
        elif other.key not in merged:
            merged[other.key] = other
        else:
            low, high = sorted((merged[other.key], other), key=lambda each: each.rank)
            merged[other.key] = _on_top(low, high)
    for removal in [each for each in merged.values() if each.removes]:
        merged |= _emptied(merged, removal)
    return merged


def _on_top(low: Setting, high: Setting) -> Setting:
    if high.value == MISSING and low.value is not None:
        return low
    if high.is_variable and low.is_variable and isinstance(high.value, Mapping | AxisValues):
        return replace(high, earlier=(*low.earlier, replace(low, earlier=()), *high.earlier))
    return high


def _emptied(settings: Settings, section: Setting) -> dict[str, Setting]:
    return {
        name: Setting(name, None, section.origin, section.rank, removes=each.is_variable, is_variable=each.is_variable)
        for name, each in settings.items()
        if name.startswith(f"{section.key}.") and each.rank < section.rank
    }


def flatten(mapping: Mapping[str, Any], origin: Origin, rank: tuple[int, ...], prefix: str = "") -> list[Setting]:
    """Turns nested mappings into settings with dotted keys. Raises for an unknown or a duplicate key."""
    return _once(_flatten(mapping, origin, rank, prefix))


def flatten_entry(group: str, mapping: Mapping[str, Any], origin: Origin, rank: tuple[int, ...]) -> list[Setting]:
    """Flattens a group's mapping or entry, which may hold the group's own fields and any other key of a case."""
    found = [claimed(each) if each.root != group else each for each in _flatten(mapping, origin, rank, f"{group}.")]
    groups = list(keys.GROUPS)
    for each in found:
        key = keys.declared(each.key)
        if each.key in groups[: groups.index(group)] or (key and (key.role == "sweep") != (group == "executor")):
            raise each.error(f"{each.key} cannot be set inside a {group}. Move it to the top level.")
    return _once(found)


def under(section: str, values: Mapping[str, Any]) -> dict[str, Any]:
    """The values that are given for the keys in a section, by the rest of their names."""
    prefix = f"{section}."
    return {
        name.removeprefix(prefix): value
        for name, value in values.items()
        if name.startswith(prefix) and value is not None
    }


def is_variable(name: str) -> bool:
    """Whether a name is free for a variable of the user's."""
    return name.partition(".")[0].lower() not in (*keys.FIRST_ROOTS, "matrix")


def claimed(setting: Setting) -> Setting:
    """Takes a variable for a key of inferlap's. An empty mapping turns a switch on. Raises if there is no such key."""
    if not setting.is_variable:
        return setting
    key = keys.declared(setting.key)
    if setting.value == {} and _holds_keys(setting.key):
        setting = setting.with_value(True if key else None)
    if key is None and not (_holds_keys(setting.key) and (setting.value is None or _is_reference(setting.value))):
        raise unknown_key(setting.key, setting.origin)
    return replace(setting, is_variable=False)


def _holds_keys(name: str) -> bool:
    return any(key.name.startswith(f"{name}.") for key in keys.KEYS)


def unknown_key(name: str, origin: Origin) -> ConfigError:
    """The error for a key that does not exist, with advice on what may have been meant."""
    if name in (*keys.SECTIONS, "matrix") or _holds_keys(name):
        return origin.error(f"{name} takes keys of its own: a mapping in a file, or {name}.KEY=VALUE as an override.")
    if name.startswith("model.inputs."):
        return origin.error(f"there is no key {name}. An input takes a mapping with shape, range, value or file.")
    return origin.error(f"there is no key {name}. {_suggestion(name)}")


def _suggestion(name: str) -> str:
    known = [each for each in keys.known_names() if "*" not in each]
    root, _, rest = name.partition(".")
    misplaced = [each for each in (*known, *keys.SECTIONS) if each.rpartition(".")[2] == name.rpartition(".")[2]]
    if root in keys.ROOTS:
        fields = [each.partition(".")[2] for each in (*known, *keys.SECTIONS) if each.startswith(f"{root}.")]
        fields += [keys.GROUPS[root], *keys.ROOTS] if root == "model" else []
        if close := get_close_matches(rest, fields, 1, 0.8) or get_close_matches(rest.partition(".")[0], fields, 1):
            return f"Did you mean {root}.{close[0]}?"
        return f"Did you mean {misplaced[0]}?" if misplaced else nearest(rest, fields) if fields else f"Use {root}."
    if misplaced and not rest:
        return f"Did you mean {misplaced[0]}?"
    roots = [*keys.ROOTS, "matrix", "defaults", "sweep"]
    return nearest(
        root, roots if get_close_matches(root.lower(), roots) or not get_close_matches(name, known) else known
    )


def _flatten(mapping: Mapping[str, Any], origin: Origin, rank: tuple[int, ...], prefix: str) -> Iterator[Setting]:
    for given, value in mapping.items():
        place, where = prefix + given, origin.of(mapping, given)
        name = keys.canonical(place)
        if isinstance(value, Mapping) and _is_section(name, value):
            yield from _flatten(value, where, rank, f"{place}.")
        elif is_variable(name) or _is_users_field(name):
            swept = (
                isinstance(value, list) and place.lower().startswith("matrix.") and prefix.lower() in ("", "matrix.")
            )
            yield Setting(name, AxisValues(value) if swept else value, where, rank, is_variable=True, place=place)
        elif keys.declared(name):
            yield Setting(name, value, where, rank, place=place)
        elif name in keys.SECTIONS and (value in (None, []) or _is_reference(value)):
            yield Setting(name, value or None, where, rank, place=place)
        elif not (value is None and re.match(r"matrix$|model\.inputs\.", name)):
            raise unknown_key(name, where)


def _is_section(name: str, value: Mapping[str, Any]) -> bool:
    """Whether a mapping holds keys of their own, and is not the value of one key."""
    if name in (*keys.GROUPS, "target"):
        return keys.GROUPS.get(name, "address") not in map(str.lower, value)
    if name.partition(".")[0] == "hydra":
        return not name.startswith(f"{SWEEPER_PARAMS}.")
    if is_variable(name):
        return bool(value) and _holds_keys(name.lower())
    return name not in ("counters", "memory", "exclude") and not _is_users_field(name)


def _is_users_field(name: str) -> bool:
    """Whether a key such as `model.width` is under a group and unknown. Like a variable, it must be interpolated."""
    root, *rest = name.split(".", 2)
    return root in keys.GROUPS and bool(rest) and not keys.is_field(f"{root}.{rest[0]}")


def _is_reference(value: Any) -> bool:
    return isinstance(value, str) and value.startswith("${") and value.endswith("}")


def _once(settings: Iterable[Setting]) -> list[Setting]:
    found: dict[str, Setting] = {}
    for each in settings:
        first = found.setdefault(each.key, each)
        if first.value is None:
            found[each.key] = each
        elif first is not each and each.value is not None:
            raise each.error(f"duplicate key {each.key}: {first.origin} has it too.")
    return list(found.values())
