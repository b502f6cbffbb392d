"""Gives each case that gets the quality pass its examples, their labels and its reference."""

import glob
import hashlib
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from inferlap import plugins
from inferlap.errors import ConfigError, ModelError
from inferlap.examples import decoding, labels, stacks
from inferlap.graph import InputRequest
from inferlap.job import QUALITY, Bundle, Case, Dataset, Model, Preprocessing, QualityPlan, UserFunction
from inferlap.sweep.checking.settings import Settings, under
from inferlap.sweep.expanding.points import readers
from inferlap.sweep.finding import models
from inferlap.sweep.finding.bundles import bundle, listed

_SEEDED_EXAMPLES = 16
_LONGEST_SIDE = 16_384
_PREPROCESS = "quality.preprocess"


class QualityPlanner:
    """Plans the quality pass for a sweep's cases. What they share is read once."""

    def __init__(self, cases: Sequence[Case]) -> None:
        self._cases = cases
        self._datasets: dict[str, tuple[Dataset | None, str]] = {}
        self._references: dict[str | None, Mapping[str, Case] | Model] = {}

    def planned(self, case: Case, block: Settings) -> Case:
        """The case with its `quality`, if it gets the pass. `block` tells where its keys were written."""
        if QUALITY not in case.passes:
            return case
        given = {name: value for name, value in under(QUALITY, case.pass_settings).items() if value is not None}
        text, count = given.pop("reference", None), given.get("examples", _SEEDED_EXAMPLES)
        if count < 1:
            raise block["quality.examples"].error(f"quality.examples cannot be {count}. Give 1 or more.")
        if (key := repr(given)) not in self._datasets:
            data = _dataset(given, block)
            self._datasets[key] = data, _hashed(_identity(data) if data else count)
        data, of_data = self._datasets[key]
        with _blaming("reference", block):
            reference = self._reference(case, text)
        plan = QualityPlan(_hashed((of_data, reference.case_id)), reference, data, count)
        passes = tuple(f"{name}:{plan.digest}" if name == QUALITY else name for name in case.passes)
        return replace(case, quality=plan, passes=passes)

    def _reference(self, case: Case, text: str | None) -> Case:
        """The reference model's first case of this workload or, for a model outside the sweep, a plain one."""
        if text not in self._references:
            self._references[text] = self._find(text)
        if isinstance(found := self._references[text], Model):
            return _plain_case(found, case)
        return found.get(_workload(case)) or next(iter(found.values()))

    def _find(self, text: str | None) -> Mapping[str, Case] | Model:
        first = self._cases[0]
        own = [each for each in self._cases if each.model.name == (text or first.model.name)]
        if own:
            own = [each for each in own if each.model == own[0].model]
        else:
            model, *others = models.resolve(str(text))
            if others:
                raise ConfigError(f"{text} stands for several models. Name one.")
            if not (own := [each for each in self._cases if each.model.bundle.sha256 == model.bundle.sha256]):
                return model
        found: dict[str, Case] = {}
        for each in sorted(own, key=lambda each: each.device != "cpu"):  # Other devices may compute in fewer bits.
            found.setdefault(_workload(each), each)
        return found


def _workload(case: Case) -> str:
    request = case.request
    return repr((request.batch, sorted(request.dims.items()), request.phase, request.tokens))


def _plain_case(model: Model, like: Case) -> Case:
    """The model on its default backend and one thread of the CPU. The names in a request hold within one format."""
    if not (backends := readers(model.format)):
        raise ConfigError(f"no backend that loads here reads {model.name}. Run `inferlap doctor`.")
    options = {name: each.default for name, each in plugins.backend(backends[0]).options.items()}
    request, files = (like.request, like.input_files) if model.format == like.model.format else (InputRequest(), {})
    python = like.python if like.backend == backends[0] else None
    return Case(
        _hashed((model.bundle.sha256, _workload(like), sorted(request.inputs))),
        model,
        backends[0],
        "{}",
        options=options,
        python=python,
        request=replace(request, batch=like.request.batch, phase=like.request.phase, tokens=like.request.tokens),
        input_files=files,
        protocol=like.protocol,
        backend_is_auto=True,
    )


def _dataset(given: Mapping[str, Any], block: Settings) -> Dataset | None:
    if "data" not in given:
        if idle := [name for name in given if name != "examples"]:
            raise block[f"quality.{idle[0]}"].error(f"quality.{idle[0]} does nothing without quality.data.")
        return None
    steps = under("preprocess", given)
    with _blaming("preprocess.function", block):
        function = _function(steps.pop("function")) if "function" in steps else None
    with _blaming("data", block):
        files, unopened = _files(
            given["data"],
            any_suffix=function is not None,
            but=(given.get("labels"), given.get("classes"), function and function.file.path),
        )
        data = Dataset(files, len(files.files), unopened=unopened, function=function)
        names, written = files.files, labels.of_folders(files.files)
        if data.is_stacked:
            with stacks.StackedExamples(files.path) as stacked:
                names, stored = tuple(map(str, range(stacked.count))), stacked.labels()
            written = [] if stored is None else labels.of_array(stored)
        if not names:
            raise ConfigError(f"{files.path} holds no example.")
    with _blaming("labels", block):
        written = labels.of_table(given["labels"], names) if "labels" in given else written
    with _blaming("classes", block):
        placed = labels.placed(written, given.get("classes"))
    has_pictures = not function and any(name.lower().endswith(decoding.PICTURES) for name in files.files)
    preprocessing = _preprocessing(steps, has_pictures, block)
    return replace(data, count=len(names), most=given.get("examples"), labels=placed, preprocessing=preprocessing)


def _files(path: Path, *, any_suffix: bool, but: Sequence[object]) -> tuple[Bundle, tuple[str, ...]]:
    """The examples' files, and the names of those that cannot be opened."""
    if path.is_file():
        if not any_suffix and path.suffix.lower() not in decoding.SUFFIXES:
            raise ConfigError(
                f"{path.name} is no picture, recording or array. Name a function in {_PREPROCESS}.function."
            )
        return bundle(path), ()
    # The folders that exist are no part of the pattern, whatever brackets their names hold.
    root = next(each for each in (path, *path.parents) if each.is_dir())
    pattern = str(path.relative_to(root))
    if pattern != "." and glob.escape(pattern) == pattern:
        raise ConfigError(f"there is no file or folder {path}.")
    patterns = ["**/*"] if pattern == "." else [pattern, f"{pattern}/**/*"]
    found = {name for each in patterns for name in glob.glob(each, root_dir=root, recursive=True)}  # noqa: PTH207
    names = [
        name
        for name in sorted(found)
        if (any_suffix or name.lower().endswith(decoding.SUFFIXES))
        and not (root / name).is_dir()
        and root / name not in but
    ]
    opens = {name: (root / name).is_file() and os.access(root / name, os.R_OK) for name in names}
    if not any(opens.values()):
        raise ConfigError(f"{path} holds no example ({' '.join(decoding.SUFFIXES)}).")
    return listed(root, ".", [name for name in names if opens[name]]), tuple(name for name in names if not opens[name])


def _function(text: str) -> UserFunction:
    path, _, name = text.rpartition(":")
    if not path.endswith(".py") or not name.isidentifier():
        raise ConfigError(f"{text} is not of the form FILE.py:NAME.")
    return UserFunction(bundle(Path(path)), name)


def _preprocessing(given: Mapping[str, Any], has_pictures: bool, block: Settings) -> Preprocessing:
    for name, value in given.items():
        key, numbers = f"{_PREPROCESS}.{name}", value if isinstance(value, tuple) else (value,)
        if name in ("resize", "crop", "channels") and not has_pictures:
            raise block[key].error(f"{key} is only for pictures that inferlap decodes, and the examples are none.")
        if name in ("resize", "crop") and not all(0 < each <= _LONGEST_SIDE for each in numbers):
            raise block[key].error(f"{key} takes sizes from 1 to {_LONGEST_SIDE:,}.")
        if name in ("mean", "std") and (
            not numbers or not all(map(math.isfinite, numbers)) or (name == "std" and 0 in numbers)
        ):
            raise block[key].error(f"{key} takes finite numbers{', none of them 0' * (name == 'std')}.")
    return Preprocessing(**given)


def _identity(data: Dataset) -> object:
    """All that decides the scores, without the folders that the files happen to be in."""
    function = data.function and (data.function.file.sha256, data.function.name)
    return data.bundle.sha256, data.most, data.labels, data.preprocessing, function, data.unopened


def _hashed(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:12]


@contextmanager
def _blaming(name: str, block: Settings) -> Iterator[None]:
    """Adds to an error the key and the place where it was written."""
    try:
        yield
    except (ConfigError, ModelError) as error:
        raise block[f"quality.{name}"].error(f"quality.{name}: {error}") from None
