"""Expands the config groups, such as `model` and `backend`, into blocks in which each group has one value."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial
from math import prod
from pathlib import Path
from typing import Any, get_args

from inferlap import plugins
from inferlap.errors import Unsupported, nearest
from inferlap.sweep.checking import keys, validation
from inferlap.sweep.checking.settings import Setting, Settings, flatten_entry, overlay
from inferlap.sweep.composing import hydra_keys
from inferlap.sweep.composing.catalog import Catalog
from inferlap.sweep.composing.interpolation import interpolate, is_pending
from inferlap.sweep.syntax import grammar
from inferlap.sweep.syntax.limits import MAX_DEPTH, check_cases
from inferlap.sweep.syntax.merging import MISSING

Block = Settings
"""The settings of a case's keys. Each group has one value, and nothing is left to interpolate."""

_CASE_GROUPS = ("model", "backend", "device", "protocol")
_SWEEP_ROOTS = {key.name.partition(".")[0] for key in keys.KEYS if key.role == "sweep"}


class GroupExpander:
    """Replaces each group's lists, mappings and config entries by the settings that they stand for."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._now = datetime.now()
        self._entries: dict[tuple[Path, Setting], list[Setting]] = {}
        self.variables: list[Setting] = []
        """The user's own fields in the mappings and entries that have been read."""

    def blocks(self, settings: Settings) -> Iterator[Block]:
        """Yields one block for each combination of a model, a backend, a device and a protocol."""
        given = (settings[group].value for group in _CASE_GROUPS if group in settings)
        check_cases(prod(len(each) for each in given if isinstance(each, list)))
        return self._expand(settings, _CASE_GROUPS, whole_sweep=False)

    def sweep_settings(self, settings: Settings) -> Iterator[Settings]:
        """The settings of the keys that the whole sweep shares. More than one result is the user's mistake."""
        return self._expand(settings, ("executor",), whole_sweep=True)

    def _expand(self, settings: Settings, groups: Sequence[str], whole_sweep: bool) -> Iterator[Settings]:
        if groups:
            for chosen in self._choose(settings, groups[0]):
                yield from self._expand(chosen, groups[1:], whole_sweep)
            return
        for done in self._interpolate(settings, _names(settings, whole_sweep), ()):
            yield {name: done[name] for name in _names(done, whole_sweep)}

    def _interpolate(self, settings: Settings, names: Sequence[str], busy: tuple[str, ...]) -> Iterator[Settings]:
        """A value may refer to a key in a group's entry, which is then read first, unless its choice waits for this."""
        readers = {group: partial(self._choose, group=group, busy=busy) for group in keys.GROUPS if group not in busy}
        return interpolate(settings, names, self._now, readers)

    def _choose(
        self, settings: Settings, group: str, seen: tuple[Path, ...] = (), busy: tuple[str, ...] = ()
    ) -> Iterator[Settings]:
        """Takes one step from the group's value toward a single name or path, and goes on from there."""
        setting = settings.get(group)
        if setting is None or setting.value is None or setting.chosen:
            yield settings
            return
        value = setting.value
        if len(seen) > MAX_DEPTH:
            raise setting.error(f"{group} entries build on each other beyond the limit of {MAX_DEPTH} levels.")
        steps: Iterable[Settings]
        if isinstance(value, list):
            steps = self._items(settings, setting)
        elif isinstance(value, Mapping):
            steps = [_with_own(settings, setting, self._flatten(value, setting, setting.rank_above))]
        elif is_pending(setting):
            steps = self._interpolate(settings, [group], (*busy, group))
        elif self._is_several(setting):
            parsed = grammar.parse(value, setting.origin, self._catalog.options(group))
            steps = [{**settings, group: replace(setting, value=parsed, whole=True)}]
        elif (path := self._entry_path(setting, settings)) and path not in seen:
            seen = (*seen, path)
            own = self._own(path, setting, len(seen), hydra_keys.choices(settings))
            entry = setting.entry or Path(str(value)).with_name(path.stem).as_posix()
            steps = [_with_own(settings, replace(setting, entry=entry), own)]
        else:
            yield {**settings, group: replace(setting, value=self._checked(setting), chosen=True)}
            return
        for step in steps:
            yield from self._choose(step, group, seen, busy)

    @staticmethod
    def _items(settings: Settings, setting: Setting) -> Iterator[Settings]:
        items = [each for each in setting.value if each is not None]
        if not items and setting.key == "model":
            raise setting.error("the list of models is empty.")
        whole = setting.whole or isinstance(setting.value, grammar.AxisValues)
        return ({**settings, setting.key: replace(setting, value=each, whole=whole)} for each in items or [None])

    @staticmethod
    def _is_several(setting: Setting) -> bool:
        text = setting.value
        listed = isinstance(text, str) and ("," in text or grammar.is_call(text))
        return listed and not setting.whole and not setting.origin.holds(text)

    def _entry_path(self, setting: Setting, settings: Settings) -> Path | None:
        """The entry that a group's value names, unless the defaults list has stacked that as a config already."""
        path = self._catalog.find(setting.key, str(setting.value))
        listed = path and hydra_keys.choices(settings).get(setting.key) == setting.value
        return None if path and listed and self._catalog.is_elsewhere(setting.key, path) else path

    def _flatten(self, mapping: Mapping[str, Any], setting: Setting, rank: tuple[int, ...]) -> list[Setting]:
        found = flatten_entry(setting.key, mapping, setting.origin, rank)
        self.variables += [each for each in found if each.is_variable]
        return found

    def _own(self, path: Path, setting: Setting, depth: int, choices: Mapping[str, Any]) -> list[Setting]:
        """The settings that a config entry holds, ranked below the setting that names the entry."""
        group = setting.key
        if (path, setting) not in self._entries:
            own = self._flatten(self._catalog.entry(group, path, choices), setting, setting.rank_below(depth))
            if group != "model" and not any(each.key == group for each in own):
                is_ours = path.stem in _choices(group) and path.stem not in keys.NEW_PROTOCOLS
                own.append(setting.with_value(path.stem if is_ours else keys.key(group).default))
            self._entries[path, setting] = own
        return self._entries[path, setting]

    def _checked(self, setting: Setting) -> str:
        """The model's path, or the group's name in its declared letter case. Raises for an unknown name."""
        text = validation.as_text(setting.value).strip()
        if text == MISSING:
            raise setting.error(f"{setting.key} needs a value. Add {setting.key}=... to the command.")
        if setting.key == "model":
            if not text:
                raise setting.error("the model's path is empty. Name a file, or leave it out to run the demo.")
            return text
        names = _choices(setting.key)
        name: str | None = next((each for each in names if each.casefold() == text.casefold()), None)
        if name is None:
            advice = nearest(text, [*names, *self._catalog.entries(setting.key)])
            raise setting.error(f"there is no {setting.key} {text}. {advice}")
        if setting.key == "backend" and name != keys.AUTO:
            try:
                plugins.backend(name)
            except Unsupported as error:
                raise setting.error(str(error)) from None
        return name


def _choices(group: str) -> Sequence[str]:
    return [keys.AUTO, *plugins.backend_names()] if group == "backend" else get_args(keys.key(group).type)


def _with_own(settings: Settings, setting: Setting, own: Sequence[Setting]) -> Settings:
    """Gives a group the value that its mapping or entry names, and adds the other keys to the settings."""
    group = setting.key
    base = next((each for each in own if each.key == group and each.value is not None), None)
    if base is None and group == "model":
        raise setting.error(f"the model {setting.entry or 'mapping'} needs a path, as in `path: a.onnx`.")
    own = [replace(each, interpolated=True) for each in own] if setting.interpolated and not setting.entry else own
    chosen = replace(base, rank=setting.rank, entry=setting.entry) if base else setting.with_value(None)
    return overlay(settings, (each for each in own if each.key != group)) | {group: chosen}


def _names(settings: Settings, whole_sweep: bool) -> list[str]:
    """The keys with a value that belong to the whole sweep, or else those that belong to a case."""
    return [
        name
        for name, setting in settings.items()
        if setting.value is not None and not setting.is_variable and (setting.root in _SWEEP_ROOTS) == whole_sweep
    ]
