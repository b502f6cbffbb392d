"""Crosses each block's axes into points, and leaves out those that are excluded or cannot exist."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count, product
from math import prod
from pathlib import Path
from typing import Any

from inferlap import plugins
from inferlap.errors import ConfigError
from inferlap.graph import TFLITE, Format
from inferlap.job import Model, Skipped
from inferlap.sweep.checking import keys, validation
from inferlap.sweep.checking.settings import Setting
from inferlap.sweep.composing.blocks import Block
from inferlap.sweep.expanding.exclusion import ExclusionRules
from inferlap.sweep.finding import hub, models
from inferlap.sweep.syntax.limits import check_cases

_PYTHON = "backend.python"


@dataclass(frozen=True, eq=False)
class CaseGrid:
    """One model of a block on its backend, with the axes whose combinations are its cases."""

    block: Block
    source: str
    """The file, folder, glob, address or built-in that gave the model, in a form that holds in any folder."""
    model: Model
    backend: str
    axes: Mapping[str, tuple[Any, ...]]
    """The values of each axis key that was given, apart from the groups. It has only this backend's options."""
    mismatch: str | None
    """Why the backend cannot read the model."""


@dataclass(frozen=True)
class GridPoint:
    """One combination of the values of a grid's axes, before it is a case."""

    grid: CaseGrid
    model: Model
    """The grid's model, renamed if `model.name` is given."""
    values: Mapping[str, Any]
    title: str
    """The model's name, with as much of its path as sets it apart from others of that name."""

    @property
    def alone(self) -> CaseGrid:
        """The grid that has only this point. Its source is the model itself, and no folder or glob."""
        source = str(self.model.bundle.path) if Path(self.grid.source).is_absolute() else self.grid.source
        return replace(self.grid, source=source, axes={name: (value,) for name, value in self.values.items()})


def _source(setting: Setting) -> str:
    text: str = setting.value
    if text.lower() in models.BUILTINS:
        return text.lower()
    return text if hub.is_address(text) else str(setting.origin.path(text))


def group_value(block: Block, group: str) -> str:
    """The name that a block gives to a group such as `device`, or that group's default."""
    return str(block[group].value if group in block else keys.key(group).default)


def _axes(block: Block, backend: str, defaults: Mapping[str, tuple[Any, ...]]) -> dict[str, tuple[Any, ...]]:
    """The checked values of a block's axes, in one order however the keys were written."""
    found = {}
    for name in sorted({*block, *defaults}, key=lambda name: (keys.ROOTS.index(name.partition(".")[0]), name)):
        key = keys.for_backend(backend, name)
        if key and key.role == "axis" and name not in keys.GROUPS:
            found[name] = validation.values(block[name], key) if name in block else defaults[name]
    if "model.tokens" in found and "model.phase" not in found:
        raise block["model.tokens"].error("model.tokens needs a phase. Add model.phase=prefill,decode.")
    if _PYTHON in found:
        found[_PYTHON] = tuple(
            each / "bin/python" if isinstance(each, Path) and each.is_dir() else each for each in found[_PYTHON]
        )
    return found


def grids(blocks: Iterable[Block]) -> list[CaseGrid]:
    """Finds the models of each block, and makes a grid for each."""
    found, cases = [], 0
    resolved: dict[tuple[str, str], list[Model]] = {}
    for block in blocks:
        source = _source(block["model"])
        for model in _models(block, source, resolved):
            found.append(grid := _grid(block, source, model))
            check_cases(cases := cases + prod(map(len, grid.axes.values())))
    return _with_own_environments(found)


def expand(grids: Sequence[CaseGrid], exclusion: ExclusionRules) -> tuple[list[GridPoint], list[Skipped]]:
    """Lists the grids' points, with each model's next to each other, and the combinations that cannot exist."""
    points, skipped = [], {}
    for grid in grids:
        for combination in product(*grid.axes.values()):
            values = dict(zip(grid.axes, combination, strict=True))
            model = replace(grid.model, name=values["model.name"]) if values.get("model.name") else grid.model
            if exclusion.matches(grid.block, model, grid.backend, values):
                continue
            if grid.mismatch:
                skipped[grid.mismatch] = Skipped({"model": model.name, "backend": grid.backend}, grid.mismatch)
            else:
                points.append(GridPoint(grid, model, values, model.name))
    by_title: dict[str, list[GridPoint]] = {}
    for point in _with_titles(points):
        by_title.setdefault(point.title, []).append(point)
    return [point for each in by_title.values() for point in each], list(skipped.values())


def _models(block: Block, text: str, resolved: dict[tuple[str, str], list[Model]]) -> list[Model]:
    format = _builtin_format(group_value(block, "backend")) if text in models.BUILTINS else TFLITE
    if (key := (text, format.name)) not in resolved:
        try:
            resolved[key] = [models.builtin(text, format)] if text in models.BUILTINS else models.resolve(text)
        except ConfigError as error:
            raise block["model"].error(str(error)) from None
    if "model.name" in block and len(resolved[key]) > 1:
        raise block["model.name"].error(f"one name cannot stand for all the models in {text}.")
    return resolved[key]


def _grid(block: Block, source: str, model: Model) -> CaseGrid:
    backend, able = group_value(block, "backend"), readers(model.format)
    if backend == keys.AUTO:
        if not able:
            raise block["model"].error(f"no backend that loads here reads {model.name}. Run `inferlap doctor`.")
        backend = able[0]
    mismatch = None if backend in able else _mismatch(model, backend, able)
    axes = _axes(block, backend, models.format_named(model.format).defaults)
    return CaseGrid(block, source, model, backend, axes, mismatch)


def _builtin_format(backend: str) -> Format:
    formats = () if backend == keys.AUTO else plugins.backend(backend).formats
    return next((each for each in formats if each.write_builtin), TFLITE)


def readers(format: str) -> list[str]:
    """The backends that read a format, starting with the one that `auto` chooses."""
    found = {name: each for name, each in plugins.backends().items() if format in [f.name for f in each.formats]}
    return sorted(found, key=lambda name: format not in [each.name for each in found[name].default_for])


def _mismatch(model: Model, backend: str, readers: Sequence[str]) -> str:
    reads = ", ".join(each.suffixes[0] if each.suffixes else each.name for each in plugins.backend(backend).formats)
    way_out = f" Use backend={readers[0]}." if readers else ""
    return f"{model.name} is {models.format_named(model.format).title}; {backend} reads {reads}.{way_out}"


def _with_own_environments(grids: list[CaseGrid]) -> list[CaseGrid]:
    """Keeps a sweep-wide `backend.python` for the backends that need an environment of their own, if there are any."""
    apart = {name for name, each in plugins.backends().items() if each.own_environment}
    if not any(grid.backend in apart and _has_shared_python(grid) for grid in grids):
        return grids
    return [
        replace(grid, axes={name: values for name, values in grid.axes.items() if name != _PYTHON})
        if grid.backend not in apart and _has_shared_python(grid)
        else grid
        for grid in grids
    ]


def _has_shared_python(grid: CaseGrid) -> bool:
    python, backend = grid.block.get(_PYTHON), grid.block.get("backend")
    return python is not None and not (backend and backend.holds(python))


def _with_titles(points: list[GridPoint]) -> list[GridPoint]:
    paths: dict[str, set[Path]] = {}
    for name, grid in {(each.model.name, each.grid) for each in points if each.grid.source not in models.BUILTINS}:
        paths.setdefault(name, set()).add(grid.model.bundle.path)
    titles = {(name, path): title for name, alike in paths.items() if len(alike) > 1 for path, title in _tails(alike)}
    if not titles:
        return points
    return [replace(each, title=titles.get((each.model.name, each.model.bundle.path), each.title)) for each in points]


def _tails(paths: set[Path]) -> list[tuple[Path, str]]:
    """The shortest ends of the paths that tell them apart."""
    length = next(each for each in count(1) if len({path.parts[-each:] for path in paths}) == len(paths))
    return [(path, str(Path(*path.parts[-length:]))) for path in paths]
