"""Makes the files of `model.inputs.NAME.file` ready for any target, and lets their shapes settle the inputs'."""

import hashlib
import io
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from inferlap.cache import cache_folder
from inferlap.errors import ModelError
from inferlap.examples import decoding
from inferlap.examples.arranging import InputArranger, names_for
from inferlap.graph import InputRequest, InputSetting, InputSpec
from inferlap.job import Preprocessing
from inferlap.target.trial import inputs


def decoded(request: InputRequest, specs_for: Callable[[InputRequest, bool], Sequence[InputSpec]]) -> InputRequest:
    """The request with each encoded file replaced by a .npy file in the cache, and with the shapes of raw files.

    `specs_for` gives the model's inputs under a request. Unless its second argument is true, it may give none.
    """
    files = {name: each.file for name, each in request.inputs.items() if each.file}
    if not (files := {name: path for name, path in files.items() if path.suffix.lower() != ".npy"}):
        return request
    specs = specs_for(request, any(path.suffix.lower() in decoding.SUFFIXES for path in files.values()))
    settings = dict(request.inputs)
    for name, path in files.items():
        if spec := next((each for each in specs if name in (each.name, *each.aliases)), None):
            settings[name] = _setting(path, spec, specs, request)
    return replace(request, inputs=settings)


def _setting(path: Path, spec: InputSpec, specs: Sequence[InputSpec], request: InputRequest) -> InputSetting:
    given, shape, size_bytes = request.setting(spec), request.shapes(specs)[spec.name], path.stat().st_size
    if spec.dtype == "string" or size_bytes == inputs.raw_bytes(spec, shape) or size_bytes > inputs.MAX_INPUT_BYTES:
        return given
    takes_bytes = spec.dtype == "uint8" and len(shape) == 1 and path.suffix.lower() not in (".npz", ".pb")
    if path.suffix.lower() in decoding.SUFFIXES and not takes_bytes:
        try:
            return replace(given, file=_cached(_array(decoding.read(path), spec, specs, request)))
        except ModelError as error:
            raise ModelError(f"model.inputs.{spec.name}.file={path.name}: {error}") from None
    # A raw file settles a dimension only if no other is open. Otherwise the trial tells which shapes would fit.
    declared = () if given.shape else spec.shape or ()
    free = [axis for axis, dim in enumerate(declared) if not isinstance(dim, int) and dim not in request.dims]
    free = [axis for axis in free if axis or request.batch is None]
    return replace(given, shape=inputs.stretched(spec, shape, free[0], size_bytes)) if len(free) == 1 else given


def _array(
    content: decoding.Content, spec: InputSpec, specs: Sequence[InputSpec], request: InputRequest
) -> NDArray[Any]:
    if isinstance(content, dict):
        name = names_for(specs if len(content) > 1 else [spec], list(content)).get(spec.name)
        if name is None:
            raise ModelError(f"None of its arrays is named for the input. It has: {', '.join(content) or 'none'}.")
        real = InputArranger(spec, request, Preprocessing()).real(content[name])
        # Integers for a quantised input are what someone has quantised already.
        array = real if real.dtype.kind in "iu" else inputs.encoded(spec, real)
    elif isinstance(content, decoding.Picture) and "int" in spec.dtype:
        pixels = InputArranger(spec, request, Preprocessing()).real(content)
        array = (pixels - 128 if spec.dtype == "int8" else pixels).astype(spec.dtype)
    else:
        arranger = InputArranger(spec, request, Preprocessing(std=255 if isinstance(content, decoding.Picture) else 1))
        array = inputs.encoded(spec, arranger.real(content))
    shape = request.shapes(specs)[spec.name]
    return array.repeat(shape[0], 0) if array.ndim == len(shape) > 1 and len(array) == 1 else array


def _cached(array: NDArray[Any]) -> Path:
    # A .npy file cannot name a type that numpy itself lacks, such as bfloat16.
    np.save(content := io.BytesIO(), array.astype(np.float32) if array.dtype.isbuiltin == 2 else array)
    path = cache_folder("inputs") / f"{hashlib.sha256(content.getbuffer()).hexdigest()}.npy"
    if not path.exists():
        draft = path.with_name(f".{os.getpid()}-{path.name}")
        draft.write_bytes(content.getbuffer())
        draft.replace(path)
    return path
