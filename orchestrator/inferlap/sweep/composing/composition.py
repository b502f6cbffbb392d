"""Stacks a sweep's configs, lowest first: the demo, a `conf/sweep` entry, the sweep file and the overrides."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

from inferlap.errors import ConfigError, nearest
from inferlap.sweep.checking import keys
from inferlap.sweep.checking.settings import SWEEPER_PARAMS, Setting, Settings, flatten, is_variable, overlay
from inferlap.sweep.composing import targets
from inferlap.sweep.composing.catalog import FOLDERS, Catalog, ConfigLayer
from inferlap.sweep.composing.words import SweepRequest, command_line
from inferlap.sweep.syntax import grammar
from inferlap.sweep.syntax.documents import SHIPPED, Origin, as_list
from inferlap.sweep.syntax.grammar import Choice
from inferlap.sweep.syntax.limits import MAX_CONFIGS

_DEMO, _ENTRY, _FILE, _SWEEPER, COMMAND_LINE = range(5)


@dataclass(frozen=True)
class ComposedSweep:
    """A sweep's settings once all its configs are stacked, before any axis is expanded."""

    variants: Sequence[Settings]
    """The settings. There are several only if one of the user's own config groups is swept."""
    catalog: Catalog
    name: str | None
    """The sweep file's name without its suffix, if there is a file."""


@dataclass(frozen=True)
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
        typed.append(_Override("model", Choice(request.models), command_line(), COMMAND_LINE))

    def build(chosen: Iterable[_Override]) -> dict[str, Setting]:
        words = [each.key if each.key.startswith("~") else f"{each.key}={_option(each.value)}" for each in chosen]
        return _layered(catalog.layers(primary, origin, words), _FILE)

    base = build(replace(each, value=_choices(each)[0]) for each in typed if _selects_config(each, catalog))
    overrides = [*_sweeper_params(base.get(SWEEPER_PARAMS), catalog), *typed]
    swept = {each.name: each for each in overrides if _selects_config(each, catalog)}.values()
    if prod(len(_choices(each)) for each in swept) > MAX_CONFIGS:
        raise ConfigError(f"The swept config groups pass the limit of {MAX_CONFIGS:,} combinations.")
    plain = [setting for each in overrides if not _selects_config(each, catalog) for setting in _settings(each)]
    combinations = product(*([replace(each, value=value) for value in _choices(each)] for each in swept))
    composed = [overlay(build(chosen) if chosen else base, plain) for chosen in combinations]
    return ComposedSweep([variant for each in composed for variant in _with_sweep_entry(each, catalog)], catalog, name)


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
    settings.pop(SWEEPER_PARAMS, None)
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
    below = _layered(catalog.layers(catalog.read(path), Origin.file(path)), layer)
    if named and "sweep" in below:
        raise below["sweep"].error("a sweep entry builds on another through its `defaults` list.")
    return overlay(below, settings)


def _sweeper_params(params: Setting | None, catalog: Catalog) -> list[_Override]:
    if params is None:
        return []
    found = []
    for key, value in (params.value or {}).items():
        origin = params.origin.of(params.value, key)
        if isinstance(value, str):
            found.append(_override(key, value, origin, _SWEEPER, catalog))
        else:
            found.append(_Override(key, value, origin, _SWEEPER))
    return found


def _override(key: str, text: str, origin: Origin, layer: int, catalog: Catalog) -> _Override:
    name = keys.canonical(key.lstrip("+~"))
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
        value = Choice([text])
    else:
        value = grammar.parse(text, origin, catalog.entries(name) if grammar.is_call(text) else ())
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


def _selects_config(override: _Override, catalog: Catalog) -> bool:
    """Whether an override chooses an entry of one of the user's own config groups, which Hydra must then load."""
    group = override.name.partition("@")[0]
    if group.startswith("hydra/"):
        raise override.origin.error(f"{group} is not supported. For a cluster, use executor=ray.")
    if group == targets.ROOT and all(targets.is_target(each, catalog) for each in _choices(override)):
        return False
    return is_variable(group) and group not in (*FOLDERS, "sweep") and bool(catalog.entries(group))


def _choices(override: _Override) -> list[Any]:
    return override.value if isinstance(override.value, Choice) and override.value else [override.value]


def _option(value: Any) -> str:
    return f"[{','.join(map(_option, value))}]" if isinstance(value, list) else repr(str(value))
