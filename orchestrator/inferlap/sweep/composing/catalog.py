"""Finds and reads the entries of the config folders, each of which has a sub-folder for each config group."""

import os
import posixpath
from collections.abc import Collection, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from inferlap.sweep.checking import keys
from inferlap.sweep.composing import hydra_keys
from inferlap.sweep.syntax import documents
from inferlap.sweep.syntax.documents import SHIPPED, Origin, YamlMapping, as_list
from inferlap.sweep.syntax.grammar import Options
from inferlap.sweep.syntax.merging import assigned

if TYPE_CHECKING:
    from inferlap.sweep.syntax.hydra_internals import IncludedConfig

FOLDERS = (*keys.GROUPS, "counters", "memory")
"""The config groups whose entries are a key's values."""

_PRIMARY = "the_sweep"


@dataclass(frozen=True)
class ConfigLayer:
    """One of the configs that a defaults list stacks, with where it was written."""

    config: Mapping[str, Any]
    origin: Origin
    package: str = ""
    """The key that its content goes under, which Hydra calls its package."""


class Catalog:
    """The config folders of one sweep. An entry in the user's folders hides the one of that name that ships."""

    def __init__(self, folders: Sequence[Path]) -> None:
        self._folders = [*folders, SHIPPED]
        self._listings: dict[str, dict[str, Path]] = {}
        self.documents: dict[Path, YamlMapping] = {}
        """Every file that has been read, by its path."""

    def entries(self, group: str) -> list[str]:
        """The names of a group's entries in all the folders."""
        return sorted(path.stem for path in self._listing(group).values())

    def options(self, group: str) -> Options:
        """What `glob()` selects from: the user's entries, and only if none of them matches, those that ship."""
        own = sorted(path.stem for path in self._listing(group).values() if not path.is_relative_to(SHIPPED))
        return [own, self.entries(group)]

    def find(self, group: str, name: str) -> Path | None:
        """The file of a group's entry, named in any letter case and with or without its suffix."""
        folder, _, name = name.rpartition("/") if not name.startswith(("/", ".")) else ("", "", name)
        listing = self._listing(f"{group}/{folder}".strip("/") if folder else group)
        return listing.get(name.casefold()) or (
            listing.get(Path(name).stem.casefold()) if _is_file_name(name) else None
        )

    def read(self, path: Path) -> YamlMapping:
        if path not in self.documents:
            self.documents[path] = documents.read(path)
        return self.documents[path]

    def is_elsewhere(self, group: str, path: Path) -> bool:
        """Whether an entry's `# @package` header puts its content outside its group."""
        return self.read(path).package not in (None, "_group_", group)

    def entry(self, group: str, path: Path, choices: Mapping[str, Any] | None = None) -> Mapping[str, Any]:
        """A group's entry as one mapping, merged with the configs that its own defaults list names.

        `choices` are those of the sweep's defaults list. If they name this entry, then what it brings along for other
        groups is in the sweep already.
        """
        if not self.read(path).get("defaults"):
            return _content(self.read(path))
        folder = next(folder / group for folder in self._folders if path.is_relative_to(folder / group))
        option = path.relative_to(folder).with_suffix("").as_posix()
        others = {name: each for name, each in (choices or {}).items() if name != group}
        overrides = [override_word(name, each) for name, each in others.items()]
        included, _ = self._expand({"defaults": [{group: option}]}, Origin.file(path), overrides, others)
        merged: Any = {}
        for each in included:
            package = each.package.split(".") if each.package else []
            if (file := self.find("", each.name)) and (package[:1] == [group] or group not in (choices or {})):
                within = package[1:] if package[:1] == [group] else package
                merged = assigned(merged, within, _content(self.read(file)), Origin.file(file))
        return cast("Mapping[str, Any]", merged)

    def layers(
        self, primary: Mapping[str, Any], origin: Origin, overrides: Sequence[str] = (), optional: Collection[str] = ()
    ) -> tuple[list[ConfigLayer], dict[str, Any]]:
        """Expands a config's defaults list into layers, each overriding those before it, and gives each group's choice.

        An override of one of the `optional` groups need not match anything in the defaults list.
        """
        if not primary.get("defaults") and len(overrides) == len(optional):
            return [ConfigLayer(_content(primary), origin)], {}
        included, choices = self._expand(primary, origin, overrides, optional)
        return list(self._layers(included, primary, origin)), choices

    def _layers(
        self, included: Sequence["IncludedConfig"], primary: Mapping[str, Any], origin: Origin
    ) -> Iterator[ConfigLayer]:
        """An entry of one of inferlap's groups is only named here, since several of them are an axis."""
        named = {each.name for each in included if each.package == each.name.partition("/")[0] in FOLDERS}
        parents = {each.name: each.parent for each in included}
        chosen: dict[tuple[str, str | None], list[str]] = {}
        for each in included:
            group, _, option = each.name.partition("/")
            owners = (name.partition("/")[0] for name in _ancestors(each.parent, parents) if name in named)
            if each.name == _PRIMARY:
                yield ConfigLayer(_content(primary), origin)
            elif each.package.partition(".")[0] in owners:
                continue  # It is part of an entry, and is read with that.
            elif each.name in named and each.package == group:
                options = chosen.setdefault((group, each.parent), [])
                options.append(option)
                yield ConfigLayer({group: list(options)}, origin)
            elif path := self.find("", each.name):
                yield ConfigLayer(_content(self.read(path)), Origin.file(path), each.package)

    def _expand(
        self, primary: Mapping[str, Any], origin: Origin, overrides: Sequence[str], optional: Collection[str]
    ) -> tuple[list["IncludedConfig"], dict[str, Any]]:
        from inferlap.sweep.syntax.hydra_internals import expand_defaults

        def load(name: str) -> YamlMapping | None:
            if name == _PRIMARY:
                return _outline(primary, origin, "", None)
            group, _, option = name.rpartition("/")
            if (path := self.find(group, option)) is None:
                # A backend or a built-in model needs no entry, and a wrong name gets its advice later.
                return YamlMapping() if group in FOLDERS else None
            package = self.read(path).package or ("_global_" if group == "sweep" else None)
            return _outline(self.read(path), Origin.file(path), group, package)

        try:
            return expand_defaults(_PRIMARY, overrides, optional, load, self.entries)
        except ValueError as error:
            raise origin.of(primary, "defaults").error(str(error).replace(_PRIMARY, "defaults")) from None

    def _listing(self, group: str) -> dict[str, Path]:
        if group not in self._listings:
            folders = filter(os.path.isdir, (folder / group for folder in reversed(self._folders)))
            paths = [path for folder in folders for path in sorted(folder.glob("*"))]
            self._listings[group] = {path.stem.casefold(): path for path in paths if _is_file_name(path.name)}
        return self._listings[group]


def override_word(key: str, value: Any) -> str:
    """Writes the override that chooses a group's entry or entries, quoted for Hydra."""
    if key.startswith("~"):
        return key
    options = ",".join(repr(str(each)) for each in as_list(value) if each is not None)
    return f"{key}={options}" if value is not None and not isinstance(value, list) else f"{key}=[{options}]"


def _ancestors(name: str | None, parents: Mapping[str, str | None]) -> Iterator[str]:
    for _ in parents:
        if name is not None:
            yield name
            name = parents.get(name)


def _is_file_name(name: str) -> bool:
    return name.lower().endswith(documents.SUFFIXES) and "/" not in name


def _content(config: Mapping[str, Any]) -> Mapping[str, Any]:
    content = copy(config) if isinstance(config, YamlMapping) else dict(config)
    content.pop("defaults", None)
    return content


def _outline(config: Mapping[str, Any], origin: Origin, folder: str, package: str | None) -> YamlMapping:
    """What Hydra needs of a config: its package and its defaults list, less the choices in Hydra's own groups."""
    outline = YamlMapping()
    outline["defaults"], outline.package = [], package
    for item in as_list(config.get("defaults") or []):
        where = origin.of(config, "defaults")
        if any(":" in part.partition("}")[0] for part in str(item).split("${")[1:]):
            raise where.error("a defaults list cannot call a resolver.")
        group = next(iter(item), "").rpartition(" ")[2] if isinstance(item, dict) else ""
        if group and (group := posixpath.join(folder, group).lstrip("/")).startswith("hydra/"):
            hydra_keys.check_group(group, next(iter(item.values())), where)
        else:
            outline["defaults"].append(item)
    return outline
