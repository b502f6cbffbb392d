"""Reads the key `target`: the machines that every case is measured on."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any

from inferlap.errors import ConfigError, nearest
from inferlap.job import LOCAL, Bundle, Cooling, TargetSpec
from inferlap.sweep.checking import keys, validation
from inferlap.sweep.checking.settings import Setting, Settings
from inferlap.sweep.composing.catalog import Catalog
from inferlap.sweep.composing.interpolation import interpolate
from inferlap.sweep.finding.bundles import bundle
from inferlap.sweep.syntax import grammar
from inferlap.sweep.syntax.documents import Origin, as_list

ROOT = "target"
_FIELDS = {key.name.partition(".")[2] or "address": key for key in keys.TARGET_KEYS}
_OF_DEVICES = ("python", "workdir", "library", "fixed_performance")
"""The fields that mean nothing for `local`."""


def is_target(value: Any, catalog: Catalog) -> bool:
    """Whether an override's value is an address, or names an entry of `conf/target` that has one."""
    if isinstance(value, str) and (path := catalog.find(ROOT, value)):
        value = catalog.entry(ROOT, path)
    address = str(value.get("address") if isinstance(value, Mapping) else value)
    return address.lower() == LOCAL or "://" in address


def read(variants: Sequence[Settings], catalog: Catalog) -> tuple[TargetSpec, ...]:
    """The sweep's targets, without repeats. Raises `ConfigError` if the key does not have inferlap's form."""
    found: dict[TargetSpec, Setting] = {}
    for settings in variants:
        names = [name for name, each in settings.items() if each.root.lower() == ROOT and each.value is not None]
        for done in interpolate(settings, names, datetime.now()):
            found |= dict(_targets([done[name] for name in names], catalog))
    hosts: dict[str, TargetSpec] = {}
    for target, setting in found.items():
        if (other := hosts.setdefault(target.host, target)) != target:
            both = f"{other.address} and {target.address} would both be the host {target.host}"
            raise setting.error(f"{both}. Give each a mapping with an `address` and a `name` of its own.")
    return tuple(found) or (TargetSpec(),)


def written(targets: Sequence[TargetSpec]) -> list[Any]:
    """The targets as a sweep file gives them. It is empty for the default."""
    mappings = []
    for each in targets if tuple(targets) != (TargetSpec(),) else ():
        library = [str(one.path) if isinstance(one, Bundle) else one for one in each.library]
        cooling = {"cool_secs": each.cooling.max_secs, "max_temperature_c": each.cooling.max_temperature_c}
        fields = {**vars(each), "library": library or None, **cooling}
        defaults = {"cool_secs": _default_cool_secs(each.address), "fixed_performance": False}
        mappings.append({name: fields[name] for name in _FIELDS if fields[name] != defaults.get(name)})
    return [each if len(each) > 1 else each["address"] for each in mappings]


def _targets(settings: Sequence[Setting], catalog: Catalog) -> Iterator[tuple[TargetSpec, Setting]]:
    shared = {_field(each.key): each for each in settings}
    if not shared:
        return
    named = shared.pop("address", None) or replace(settings[0], key=ROOT, value=LOCAL)
    given = grammar.parse(named.value, named.origin) if isinstance(named.value, str) else named.value
    targets = []
    for item in as_list(given):
        # As in the other groups, a mapping overrides the keys beside it, and an entry yields to them.
        fields = _own_fields(item, named, catalog)
        fields |= {name: each for name, each in shared.items() if name not in fields or each.rank > fields[name].rank}
        targets.append(_target(fields, named))
    if not any(each.is_remote for each in targets) and (idle := [shared[n] for n in _OF_DEVICES if n in shared]):
        raise idle[0].error(f"{idle[0].key} is for a board or a phone. Add target=ssh://HOST or target=adb://.")
    yield from ((each, named) for each in targets)


def _own_fields(item: Any, named: Setting, catalog: Catalog) -> dict[str, Setting]:
    origin, rank = named.origin, named.rank_above
    if isinstance(item, str) and (path := catalog.find(ROOT, item)):
        item, origin, rank = catalog.entry(ROOT, path), Origin.file(path), named.rank_below(1)
    if not isinstance(item, Mapping):
        return {"address": named.with_value(item)}
    given = (Setting(f"{ROOT}.{name}", value, origin.of(item, name), rank) for name, value in item.items())
    own = {each.key: each for each in given if each.value is not None}
    return {_field(name): each for name, each in next(interpolate(own, own, datetime.now())).items()}


def _field(key: str) -> str:
    return key.lower().partition(".")[2] or "address"


def _target(fields: Mapping[str, Setting], named: Setting) -> TargetSpec:
    for name, setting in fields.items():
        if name not in _FIELDS:
            raise setting.error(f"there is no key {setting.key}. {nearest(name, _FIELDS)}")
    if "address" not in fields:
        raise named.error("a target's mapping needs an address, as in `address: ssh://pi@kitchen`.")
    values = {name: _value(setting, name) for name, setting in fields.items()}
    address = values["address"]
    cooling = Cooling(values.pop("cool_secs", _default_cool_secs(address)), values.pop("max_temperature_c", None))
    if address == LOCAL:
        return TargetSpec(name=values.get("name"), cooling=cooling)
    library = tuple(_library(each, fields["library"]) for each in values.pop("library", ()))
    return TargetSpec(**values, library=library, cooling=cooling)


def _value(setting: Setting, field: str) -> Any:
    whole = list(setting.value) if field == "library" and isinstance(setting.value, list) else setting.value
    return validation.values(setting.with_value(whole), _FIELDS[field])[0]


def _default_cool_secs(address: str) -> float:
    return 0.0 if address == LOCAL else _FIELDS["cool_secs"].default


def _library(text: str, setting: Setting) -> Bundle | str:
    """A file that is here gets sent. Any other `.so` is the device's own, by its path or its name."""
    if (path := setting.origin.path(text)).is_file():
        return bundle(path)
    if Path(text).suffix.lower() in (".aar", ".apk"):
        raise ConfigError(f"{setting.origin}: there is no file {path} for target.library.")
    return text
