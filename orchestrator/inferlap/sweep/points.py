"""Crosses each block's axes into points, and leaves out those that are excluded or cannot exist."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

from inferlap import plugins
from inferlap.errors import ConfigError
from inferlap.graph import TFLITE, Format
from inferlap.job import Model, Skipped
from inferlap.sweep import hub, keys, models, validation
from inferlap.sweep.blocks import Block
from inferlap.sweep.exclusion import Exclusion
from inferlap.sweep.limits import MAX_CASES
from inferlap.sweep.settings import Setting


@dataclass(frozen=True)
class Point:
    """One combination, before it is a case."""

    block: Block
    model: Model
    backend: str
    values: Mapping[str, Any]
    """The value of each axis key that was given, apart from the groups."""
    title: str
    """The model's name, with as much of its path as sets it apart from others of that name."""


def source(setting: Setting) -> str:
    """The model as a text that means the same in any folder."""
    text: str = setting.value
    if text.lower() in models.BUILTINS:
        return text.lower()
    return text if text.lower().startswith(hub.SCHEME) else str(setting.origin.path(text))


def group_value(block: Block, group: str) -> str:
    return str(block[group].value if group in block else keys.key(group).default)


def axes_of(block: Block, backend: str) -> dict[str, tuple[Any, ...]]:
    """An option multiplies only the backends that declare it."""
    found = {}
    for name, setting in block.items():
        key = keys.for_backend(backend, name)
        if key and key.role == "axis" and name not in keys.GROUPS:
            found[name] = validation.values(setting, key)
    if "backend.python" in found:
        found["backend.python"] = tuple(_interpreter(each, block["backend.python"]) for each in found["backend.python"])
    return found


def too_many() -> ConfigError:
    return ConfigError(f"The sweep has more than the limit of {MAX_CASES:,} cases. Split it, or shorten an axis.")


def expand(blocks: Sequence[Block], exclusion: Exclusion) -> tuple[list[Point], list[Skipped]]:
    grids, count = [], 0
    for block, backend, model, reason in _pairings(blocks):
        axes = axes_of(block, backend)
        if (count := count + prod(map(len, axes.values()))) > MAX_CASES:
            raise too_many()
        grids.append((block, backend, model, reason, axes))
    points, skipped = [], {}
    for block, backend, model, reason, axes in grids:
        for combination in product(*axes.values()):
            values = dict(zip(axes, combination, strict=True))
            named = replace(model, name=values["model.name"]) if values.get("model.name") else model
            if exclusion.matches(block, named, backend, values):
                continue
            if reason:
                skipped[reason] = Skipped({"model": named.name, "backend": backend}, reason)
            else:
                points.append(Point(block, named, backend, values, named.name))
    return _with_titles(points), list(skipped.values())


def _pairings(blocks: Sequence[Block]) -> Iterator[tuple[Block, str, Model, str | None]]:
    """Each block's models with their backend, and the reason if the two cannot go together."""
    found: dict[tuple[str, str], list[Model]] = {}
    for block in blocks:
        text, backend = source(block["model"]), group_value(block, "backend")
        format = _builtin_format(backend) if text in models.BUILTINS else TFLITE
        if (text, format.name) not in found:
            try:
                resolved = [models.builtin(text, format)] if text in models.BUILTINS else models.resolve(text)
            except ConfigError as error:
                raise block["model"].error(str(error)) from None
            found[text, format.name] = resolved
        if "model.name" in block and len(found[text, format.name]) > 1:
            raise block["model.name"].error(f"one name cannot stand for all the models in {text}.")
        for model in found[text, format.name]:
            readers = _readers(model.format)
            if backend == keys.AUTO and not readers:
                raise block["model"].error(f"no backend that loads here reads {model.name}. Run `inferlap doctor`.")
            chosen = readers[0] if backend == keys.AUTO else backend
            yield block, chosen, model, None if chosen in readers else _mismatch(model, chosen, readers)


def _builtin_format(backend: str) -> Format:
    formats = () if backend == keys.AUTO else plugins.backend(backend).formats
    return next((each for each in formats if each.write_builtin), TFLITE)


def _readers(format: str) -> list[str]:
    """The backends that read it, the one that `auto` takes first."""
    found = {name: each for name, each in plugins.backends().items() if format in [f.name for f in each.formats]}
    return sorted(found, key=lambda name: format not in [each.name for each in found[name].default_for])


def _mismatch(model: Model, backend: str, readers: Sequence[str]) -> str:
    reads = ", ".join(each.suffixes[0] if each.suffixes else each.name for each in plugins.backend(backend).formats)
    way_out = f" Use backend={readers[0]}." if readers else ""
    return f"{model.name} is {models.format_named(model.format).title}; {backend} reads {reads}.{way_out}"


def _interpreter(text: str | None, setting: Setting) -> str | None:
    """A bare name is left for the node to find on its PATH."""
    if text is None or ("/" not in text and "$" not in text and not setting.origin.holds(text)):
        return text
    path = setting.origin.path(text)
    return str(path / "bin" / "python" if path.is_dir() else path)


def _with_titles(points: list[Point]) -> list[Point]:
    files = {
        (each.model.name, each.model.bundle.path)
        for each in points
        if source(each.block["model"]) not in models.BUILTINS
    }
    shared = {name for name, count in Counter(name for name, _ in files).items() if count > 1}
    titles: dict[tuple[str, Path], str] = {}
    for name in shared:
        paths = [path for other, path in files if other == name]
        length = next(n for n in range(2, 4096) if len({path.parts[-n:] for path in paths}) == len(paths))
        titles.update({(name, path): str(Path(*path.parts[-length:])) for path in paths})
    if not titles:
        return points
    return [replace(each, title=titles.get((each.model.name, each.model.bundle.path), each.title)) for each in points]
