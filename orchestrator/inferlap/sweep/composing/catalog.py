"""Finds and reads the entries of the config folders, each of which has a sub-folder for each config group."""

from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from inferlap.sweep.checking import keys
from inferlap.sweep.syntax import documents
from inferlap.sweep.syntax.documents import SHIPPED, Origin, YamlMapping, as_list

FOLDERS = (*keys.GROUPS, "counters", "memory")
"""The config groups whose entries are a key's values."""

_PRIMARY = "the_sweep"
_LAYOUT_ONLY = {"hydra/sweeper": "basic", "hydra/launcher": "basic"}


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

    def find(self, group: str, name: str) -> Path | None:
        """The file of a group's entry, named in any letter case and with or without its suffix."""
        listing = self._listing(group)
        return listing.get(name.casefold()) or (
            listing.get(Path(name).stem.casefold()) if _is_file_name(name) else None
        )

    def read(self, path: Path) -> YamlMapping:
        if path not in self.documents:
            self.documents[path] = documents.read(path)
        return self.documents[path]

    def entry(self, group: str, path: Path) -> YamlMapping:
        """A group's entry as one mapping, on top of the entries that its own defaults list names."""
        merged = YamlMapping()
        for layer in self.layers(self.read(path), Origin.file(path), within=group):
            for name, value in layer.config.items():
                merged[name], merged.origins[name] = value, layer.origin.of(layer.config, name)
        return merged

    def layers(
        self, primary: Mapping[str, Any], origin: Origin, overrides: Sequence[str] = (), within: str = ""
    ) -> Iterator[ConfigLayer]:
        """Expands a config's defaults list into layers, each of which overrides those before it."""
        if not primary.get("defaults") and not overrides:
            yield ConfigLayer(_content(primary), origin)
            return
        from inferlap.sweep.syntax.hydra_internals import expand_defaults

        def path_of(name: str) -> Path | None:
            group, _, option = f"{within}/{name}".strip("/").rpartition("/")
            return self.find(group, option)

        def load(name: str) -> YamlMapping | None:
            if name == _PRIMARY:
                return _outline(primary, origin, None)
            path, group = path_of(name), name.partition("/")[0]
            if (
                not within
                and group in FOLDERS
                and not (path and self.read(path).package not in (None, "_group_", group))
            ):
                return YamlMapping()
            if path is None:
                return None
            package = self.read(path).package or ("_global_" if group == "sweep" else None)
            return _outline(self.read(path), Origin.file(path), package)

        try:
            included = expand_defaults(_PRIMARY, overrides, load, self.entries)
        except ValueError as error:
            where = origin.of(primary, "defaults") if "defaults" in primary else origin
            raise where.error(str(error).replace(_PRIMARY, "defaults")) from None
        chosen: dict[tuple[str, str | None], list[str]] = {}
        for each in included:
            group, _, option = each.name.partition("/")
            if each.name == _PRIMARY:
                yield ConfigLayer(_content(primary), origin)
            elif not within and group in FOLDERS and each.package == group:
                # Several entries of one group are an axis. They are read once the axis is expanded.
                options = chosen.setdefault((group, each.parent), [])
                options.append(option)
                yield ConfigLayer({group: list(options)}, origin)
            elif path := path_of(each.name):
                yield ConfigLayer(_content(self.read(path)), Origin.file(path), each.package)

    def _listing(self, group: str) -> dict[str, Path]:
        if group not in self._listings:
            paths = [path for folder in reversed(self._folders) for path in sorted((folder / group).glob("*"))]
            self._listings[group] = {path.stem.casefold(): path for path in paths if _is_file_name(path.name)}
        return self._listings[group]


def _is_file_name(name: str) -> bool:
    return name.lower().endswith(documents.SUFFIXES) and "/" not in name


def _content(config: Mapping[str, Any]) -> Mapping[str, Any]:
    content = copy(config) if isinstance(config, YamlMapping) else dict(config)
    content.pop("defaults", None)
    return content


def _outline(config: Mapping[str, Any], origin: Origin, package: str | None) -> YamlMapping:
    """What Hydra needs of a config: its package and its defaults list, less the choices that are inferlap's anyway."""
    outline = YamlMapping()
    outline["defaults"], outline.package = [], package
    for item in as_list(config.get("defaults") or []):
        where = origin.of(config, "defaults")
        if any(":" in part.partition("}")[0] for part in str(item).split("${")[1:]):
            raise where.error("a defaults list cannot call a resolver.")
        group = next(iter(item), "").rpartition(" ")[2].lstrip("/") if isinstance(item, dict) else ""
        if not group.startswith("hydra/"):
            outline["defaults"].append(item)
        elif not group.endswith("_logging") and list(item.values()) != [_LAYOUT_ONLY.get(group)]:
            raise where.error(f"{group} is not supported: inferlap sweeps by itself. For a cluster, use executor=ray.")
    return outline
