"""Stacks a sweep's configs, lowest first: the demo, a `conf/sweep` entry, the sweep file and the overrides."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

from inferlap.errors import ConfigError, nearest
from inferlap.sweep.checking import keys
from inferlap.sweep.checking.settings import SWEEPER_PARAMS, Setting, Settings, flatten, is_variable, overlay
from inferlap.sweep.composing import hydra_keys, targets
from inferlap.sweep.composing.catalog import FOLDERS, Catalog, ConfigLayer, override_word
from inferlap.sweep.composing.words import SweepRequest, command_line
from inferlap.sweep.syntax import grammar
from inferlap.sweep.syntax.documents import SHIPPED, Origin, as_list
from inferlap.sweep.syntax.grammar import AxisValues
from inferlap.sweep.syntax.limits import MAX_CONFIGS

_DEMO, _ENTRY, _FILE, _SWEEPER, COMMAND_LINE = range(5)


@dataclass(frozen=True)
class ComposedSweep:
    """A sweep's settings once all its configs are stacked, before any axis is expanded."""

    variants: Sequence[Settings]
    """The settings. There are several only if a sweep over a config group changes which configs are stacked."""
    catalog: Catalog
    name: str | None
    """The sweep file's name without its suffix, if there is a file."""


@dataclass(frozen=True, eq=False)
class _Override:
    """A `KEY=VALUE` from the command line or from `hydra.sweeper.params`, with its value parsed."""

    key: str
    value: Any
    origin: Origin
    layer: int

    @property
    def name(self) -> str:
        return self.key.lstrip("+~")


def compose(request: SweepRequest) -> ComposedSweep:
    """Reads the configs that a request names, and applies its overrides to them."""
    beside = [request.sweep.absolute().parent] if isinstance(request.sweep, Path) else []
    catalog = Catalog([*request.folders, *beside, *(folder / "conf" for folder in (*beside, Path.cwd()))])
    primary, origin, name = _primary(request, catalog)
    typed = [_override(key, text, command_line(), COMMAND_LINE, catalog) for key, text in request.overrides]
    if request.models:
        if any(keys.canonical(each.name) == "model" for each in typed):
            raise ConfigError(f"Cannot place {request.models[0]}: it is no sweep file and no KEY=VALUE.")
        typed.append(_Override("model", AxisValues(request.models), command_line(), COMMAND_LINE))

    for each in typed:
        if each.name.startswith("hydra/"):
            hydra_keys.check_group(each.name, each.value, each.origin)
    stacker = _Stacker(catalog, primary, origin)
    stacked = stacker.variants([each for each in typed if not each.name.startswith("hydra/")])
    words = [f"{key}={text}" for key, text in request.overrides]
    variants = (variant for each in stacked for variant in _with_sweep_entry(each, catalog))
    return ComposedSweep([hydra_keys.applied(each, name, words, command_line()) for each in variants], catalog, name)


class _Stacker:
    """Applies overrides to the sweep file. Hydra takes those that choose a config, and the rest become settings."""

    def __init__(self, catalog: Catalog, primary: Mapping[str, Any], origin: Origin) -> None:
        self._catalog, self._primary, self._origin = catalog, primary, origin
        self._count = 0

    def variants(self, typed: Sequence[_Override]) -> Iterator[dict[str, Setting]]:
        """Yields the settings for each combination of the swept configs, each with its own `hydra.sweeper.params`."""
        for chosen, settings in self._combinations(typed):
            if params := _sweeper_params(settings, self._catalog):
                names = {each.name for each in chosen if self._selects(each)}
                wanted = [*(each for each in params if each.name not in names), *chosen]
                yield from (each for _, each in self._combinations(wanted))
            else:
                yield settings

    def _combinations(self, overrides: Sequence[_Override]) -> Iterator[tuple[list[_Override], dict[str, Setting]]]:
        first = self._stack(overrides)
        swept = [each for each in overrides if len(_choices(each)) > 1 and self._splits(each, first)]
        if not swept:
            yield list(overrides), first
            return
        # The cases come in the same order as when these groups are plain axes.
        swept.sort(key=lambda each: keys.ROOTS.index(each.name) if each.name in keys.GROUPS else -1)
        self._count += prod(len(_choices(each)) for each in swept)
        if self._count > MAX_CONFIGS:
            raise ConfigError(f"The swept config groups pass the limit of {MAX_CONFIGS:,} combinations.")
        for values in product(*map(_choices, swept)):
            pinned = dict(zip(swept, values, strict=True))
            chosen = [replace(each, value=AxisValues([pinned[each]])) if each in pinned else each for each in overrides]
            yield chosen, self._stack(chosen)

    def _stack(self, overrides: Sequence[_Override]) -> dict[str, Setting]:
        """Stacks the configs, with the first choice of each override that is for Hydra."""
        selected = {each.name: override_word(each.key, _choices(each)[0]) for each in overrides if self._selects(each)}
        offered = {
            each.name: override_word(each.name, self._option(each))
            for each in overrides
            if each.name not in selected and self._may_select(each)
        }
        layers, choices = self._catalog.layers(self._primary, self._origin, [*(selected | offered).values()], offered)
        plain = [each for each in overrides if not self._selects(each) and not self._was_taken(each, choices)]
        settings = overlay(_layered(layers, _FILE), (setting for each in plain for setting in _settings(each)))
        return overlay(settings, [hydra_keys.of_choices(choices, self._origin)] if choices else [])

    def _selects(self, override: _Override) -> bool:
        """Whether an override can only mean an entry of a config group, which Hydra must then load."""
        group, at, _ = override.name.partition("@")
        values, paths = _choices(override), self._paths(override)
        if not all(paths) and (isinstance(values[0], Mapping | bool) or not self._catalog.entries(group)):
            return False
        if group == targets.ROOT and not at and all(targets.is_target(each, self._catalog) for each in values):
            return False
        if at or is_variable(group):
            return group != "sweep"
        if group in FOLDERS:
            return override.key[0] == "+" and all(path and self._catalog.is_elsewhere(group, path) for path in paths)
        if group in (*keys.SECTIONS, "matrix"):
            return all(isinstance(each, str) and "${" not in each for each in values)
        return override.key[0] == "+" and all(paths)

    def _may_select(self, override: _Override) -> bool:
        """Whether an override is of a key of inferlap's that the defaults list may have as a config group."""
        if override.name not in keys.FIRST_ROOTS or override.value is None:
            return False
        if isinstance(override.value, Mapping) and keys.GROUPS.get(override.name) not in override.value:
            return False  # It adds to the entry that is chosen, and chooses none.
        return override.name in FOLDERS or all(self._paths(override))

    def _was_taken(self, override: _Override, choices: Mapping[str, Any]) -> bool:
        """Whether the defaults list has stacked the config that an override of one of inferlap's keys names."""
        if override.name not in choices or not self._may_select(override) or not (path := self._paths(override)[0]):
            return False
        return override.name not in FOLDERS or self._catalog.is_elsewhere(override.name, path)

    def _splits(self, override: _Override, first: Settings) -> bool:
        """Whether each value of an override needs a stack of its own. A plain axis is expanded later, and faster."""
        if self._selects(override):
            return True
        if override.name not in hydra_keys.choices(first) or not self._may_select(override):
            return False
        if override.name not in FOLDERS:
            return True
        entries = [self._catalog.read(path) for path in self._paths(override) if path]
        depends = any("${" in str(each.get("defaults")) for each in (self._primary, *self._catalog.documents.values()))
        return override.name in keys.GROUPS and (depends or any(each.package or "defaults" in each for each in entries))

    def _paths(self, override: _Override) -> list[Path | None]:
        return [self._catalog.find(override.name.partition("@")[0], str(each)) for each in _choices(override)]

    def _option(self, override: _Override) -> str:
        """The name that Hydra is given for an override's first value, which may be a path or a mapping."""
        text = str(_choices(override)[0])
        return text if self._paths(override)[0] or re.fullmatch(r"[\w-]+", text) else "other"


def _primary(request: SweepRequest, catalog: Catalog) -> tuple[Mapping[str, Any], Origin, str | None]:
    """The content of the sweep file, where it came from, and its name."""
    path = request.sweep
    if request.config_name:
        if path is not None:
            raise ConfigError("Give a sweep file or --config-name, not both.")
        if (path := catalog.find("", request.config_name)) is None:
            advice = nearest(request.config_name, catalog.entries(""))
            raise ConfigError(f"--config-name: no config folder holds {request.config_name}. {advice}")
    if not isinstance(path, Path):
        return path or {}, Origin("the sweep", Path.cwd()), None
    if not (document := catalog.read(path)):
        raise ConfigError(f"{path} is empty. Name a model in it, as in `model: a.tflite`.")
    return document, Origin.file(path), path.stem


def _layered(layers: Iterable[ConfigLayer], layer: int) -> dict[str, Setting]:
    settings: dict[str, Setting] = {}
    for place, each in enumerate(layers):
        config = {each.package: each.config} if each.package else each.config
        settings = overlay(settings, flatten(config, each.origin, (layer, place, 0)))
    return settings


def _with_sweep_entry(settings: dict[str, Setting], catalog: Catalog) -> list[Settings]:
    """Puts the `conf/sweep` entry that the settings name beneath them, or the demo if they name no model."""
    named = settings.pop("sweep", None)
    if named and named.value not in (None, []):
        variants = []
        for name in map(str, as_list(named.value)):
            if (path := catalog.find("sweep", name)) is None:
                raise named.error(f"there is no sweep {name}. {nearest(name, catalog.entries('sweep'))}")
            variants += _with_sweep_entry(_on_top_of(path, _ENTRY, settings.values(), catalog, named), catalog)
        return variants
    if "model" not in settings or settings["model"].value is None:
        given = [each for each in settings.values() if each.value is not None]
        return [_on_top_of(SHIPPED / "sweep" / "demo.yaml", _DEMO, given, catalog)]
    return [settings]


def _on_top_of(
    path: Path, layer: int, settings: Iterable[Setting], catalog: Catalog, named: Setting | None = None
) -> dict[str, Setting]:
    below = _layered(catalog.layers(catalog.read(path), Origin.file(path))[0], layer)
    if named and "sweep" in below:
        raise below["sweep"].error("a sweep entry builds on another through its `defaults` list.")
    return overlay(below, settings)


def _sweeper_params(settings: Settings, catalog: Catalog) -> list[_Override]:
    found = []
    for name, setting in settings.items():
        if (key := name.removeprefix(f"{SWEEPER_PARAMS}.")) == name or setting.removes:
            continue
        if isinstance(setting.value, str):
            found.append(_override(key, setting.value, setting.origin, _SWEEPER, catalog))
        else:
            found.append(_Override(key, setting.value, setting.origin, _SWEEPER))
    return found


def _override(key: str, text: str, origin: Origin, layer: int, catalog: Catalog) -> _Override:
    name = hydra_keys.meaning(keys.canonical(key.lstrip("+~")))
    declared = None if is_variable(name) else keys.declared(name)
    value: Any
    if key.startswith("~"):
        value = None
    elif not text and name == "model":
        raise origin.error("model= is empty. Name a file, or leave the key out to run the demo.")
    elif not text:
        value = "" if declared and declared.type is str else None
    elif declared and declared.verbatim and not grammar.is_quoted(text):
        value = text
    elif "," in text and origin.holds(text):
        value = AxisValues([text])
    else:
        value = grammar.parse(text, origin, catalog.options(name.partition("@")[0]) if grammar.is_call(text) else ())
    return _Override(key, value, origin, layer)


def _settings(override: _Override) -> list[Setting]:
    rank, name = (override.layer, 0), keys.canonical(override.name)
    removed = [name] if override.key.startswith("~") else _emptied_keys(name, override.value)
    return [
        *flatten({override.name: override.value}, override.origin, rank),
        *(Setting(each, None, override.origin, rank, removes=True, is_variable=is_variable(each)) for each in removed),
    ]


def _emptied_keys(name: str, value: Any) -> Iterator[str]:
    """The keys that an override sets to an empty mapping. Merging that would do nothing, so it stands for `~KEY`."""
    if is_variable(name):
        return
    if value == {} or (name in keys.SECTIONS and value in (None, [])):
        yield name
    elif isinstance(value, Mapping):
        for field, each in value.items():
            yield from _emptied_keys(keys.canonical(f"{name}.{field}"), each)


def _choices(override: _Override) -> list[Any]:
    return override.value if isinstance(override.value, AxisValues) and override.value else [override.value]
