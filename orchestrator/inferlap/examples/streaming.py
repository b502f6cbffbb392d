"""Hands out the examples of the quality pass, one at a time."""

import importlib.util
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from inferlap.errors import ModelError
from inferlap.examples import decoding
from inferlap.examples.stacks import StackedExamples
from inferlap.job import Dataset, UserFunction
from inferlap.target.faults import explain
from inferlap.target.files import Verifier


@dataclass(frozen=True)
class Example:
    name: str
    label: int | None = None
    content: decoding.Content | None = None
    error: str | None = None
    """Why it has no content."""


def stream(data: Dataset) -> Iterator[Example]:
    """Raises `DamagedModel` if the files are not those that the sweep was planned with."""
    (verifier := Verifier()).verify(data.files)
    function = _loaded(data.function) if data.function else None
    for place, (name, source) in enumerate(_sources(data)):
        if not data.takes(place):
            continue
        label = data.labels.places[place] if data.labels.places else None
        try:
            yield Example(name, label, _content(source, function))
        except Exception as error:  # The user's function may raise anything.
            yield Example(name, label, error=explain(error))
    yield from (Example(name, error=f"{name} cannot be opened.") for name in data.unopened)
    verifier.verify(data.files)


def _sources(data: Dataset) -> Iterator[tuple[str, Path | decoding.Arrays]]:
    if data.is_stacked:
        with StackedExamples(data.bundle.path) as examples:
            yield from ((str(place), row) for place, row in enumerate(examples.rows()))
    else:
        yield from ((name, data.bundle.root / name) for name in data.bundle.files)


def _content(source: Path | decoding.Arrays, function: Callable[[Any], Any] | None) -> decoding.Content:
    if function is None:
        return decoding.read(source) if isinstance(source, Path) else source
    made = function(source)
    return {name: np.asarray(each) for name, each in (made if isinstance(made, Mapping) else {"": made}).items()}


def _loaded(function: UserFunction) -> Callable[[Any], Any]:
    path = function.file.path
    spec = importlib.util.spec_from_file_location(path.stem, path)
    assert spec and spec.loader, "The planner takes only .py files."
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    found: Callable[[Any], Any] | None = getattr(module, function.name, None)
    if not callable(found):
        raise ModelError(f"{path.name} has no function {function.name}.")
    return found
