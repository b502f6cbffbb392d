"""The values that a model is fed: seeded, and valid for their use."""

import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from inferlap.errors import ModelError, Unsupported
from inferlap.graph import InputRequest, InputSetting, InputSpec, Shape, Use
from inferlap.graph.formulas import DTYPE_BITS
from inferlap.target.trial import reals

MOST_ROUNDING = 1 / 32
"""How far quantising may move a seeded value between 0 and 1, for it to count as the same value."""
MAX_INPUT_BYTES = 4 * 1024**3
_WORDS = (b"the", b"quick", b"brown", b"fox", b"jumps", b"over", b"a", b"lazy", b"dog")


def make(specs: Sequence[InputSpec], request: InputRequest, seed: int) -> dict[str, NDArray[Any]]:
    """The array for each input, by name.

    Seeded values depend on the input's place, and not on its name, layout or quantisation, so that twins get the same.
    """
    shapes = request.shapes(specs)
    return {
        spec.name: _array(spec, shapes[spec.name], request.setting(spec), np.random.default_rng([seed, place]))
        for place, spec in enumerate(specs)
    }


def example(specs: Sequence[InputSpec], shapes: Mapping[str, Shape]) -> str:
    """The YAML that sets these shapes, for the user to correct."""
    entries = (f"{json.dumps(spec.name)}: {{shape: {list(shapes[spec.name])}}}" for spec in specs)
    return f"inputs: {{{', '.join(entries)}}}"


def _array(spec: InputSpec, shape: Shape, setting: InputSetting, rng: np.random.Generator) -> NDArray[Any]:
    dtype = _dtype(spec)
    size_bytes = max(math.prod(shape) * dtype.itemsize, setting.file.stat().st_size if setting.file else 0)
    if size_bytes > MAX_INPUT_BYTES:
        raise ModelError(
            f"Input {spec.name} of shape {list(shape)} would take {size_bytes:,} bytes; the limit is 4 GiB an input."
        )
    use = spec.use or Use("")
    if setting.file is not None:
        return _from_file(spec, shape, dtype, setting.file)
    if setting.value is not None:
        return _from_value(spec, shape, dtype, setting.value)
    if setting.range is None and use.value is not None:
        return _from_value(spec, shape, dtype, use.value)
    ends, drawn = setting.range or (use.range and _within_type(use.range, dtype)), reals.real_shape(spec, shape)
    if ends is None and spec.quantisation and holds_seeded_values(spec):
        return reals.laid_out(spec, reals.quantised(rng.random(drawn, np.float32), spec.quantisation, dtype))
    return reals.laid_out(spec, _random(spec, drawn, dtype, ends, rng))


def encoded(spec: InputSpec, real: NDArray[Any]) -> NDArray[Any]:
    """Real values in the input's type. Raises `ModelError` if it cannot hold them."""
    if spec.quantisation:
        return reals.quantised(real, spec.quantisation, _dtype(spec))
    return _from_value(spec, real.shape, _dtype(spec), real)


def holds_seeded_values(spec: InputSpec) -> bool:
    """Whether a quantised input can take a float twin's values, which lie between 0 and 1. If not, it gets any."""
    if not spec.quantisation or not (ends := reals.real_range(spec)):
        return False
    return max(spec.quantisation.scale / 2, ends[0], 1 - ends[1]) <= MOST_ROUNDING


def _dtype(spec: InputSpec) -> np.dtype[Any]:
    try:
        if spec.dtype in DTYPE_BITS and spec.dtype not in np.sctypeDict:
            import ml_dtypes  # noqa: F401  It teaches numpy the names of bfloat16, int4 and the like.
        return np.dtype(object if spec.dtype == "string" else spec.dtype)
    except ImportError:
        raise Unsupported(f"Input {spec.name} is {spec.dtype}, which numpy lacks: pip install ml_dtypes") from None
    except TypeError:
        raise ModelError(f"Input {spec.name} has the type {spec.dtype}, for which no values can be made.") from None


def _within_type(ends: tuple[float, float], dtype: np.dtype[Any]) -> tuple[float, float]:
    if dtype.kind not in "iu":
        return ends
    return max(ends[0], np.iinfo(dtype).min), min(ends[1], np.iinfo(dtype).max)


def _random(
    spec: InputSpec, shape: Shape, dtype: np.dtype[Any], ends: tuple[float, float] | None, rng: np.random.Generator
) -> NDArray[Any]:
    if dtype.kind == "O":
        sentences = [b" ".join(rng.choice(_WORDS, 8)) for _ in range(math.prod(shape))]
        return np.array(sentences, dtype).reshape(shape)
    if "int" in dtype.name and (bits := DTYPE_BITS[dtype.name]) < 8:
        least = 0 if dtype.name.startswith("u") else -(2 ** (bits - 1))
        whole = least, least + 2**bits - 1
        low, high = ends or whole
        if low < whole[0] or high > whole[1]:
            raise ModelError(f"The range [{low:g}, {high:g}] does not fit input {spec.name}, of {dtype}.")
        return _random(spec, shape, np.dtype(np.int8), (low, high), rng).astype(dtype)
    if dtype.kind in "iub":
        # A byte is taken for a quantised value. A wider integer may be an index, and every table has 0 and 1.
        low, high = ends or (_within_type((-128, 255), dtype) if dtype.kind != "b" and dtype.itemsize == 1 else (0, 1))
        try:
            return np.asarray(rng.integers(math.ceil(low), math.floor(high), shape, dtype, endpoint=True))
        except ValueError:
            raise ModelError(f"The range [{low:g}, {high:g}] does not fit input {spec.name}, of {dtype}.") from None
    low, high = ends or (0.0, 1.0)
    values = np.asarray(rng.random(shape, np.float32))
    values *= high - low
    values += low
    return values.astype(dtype, copy=False)


def _from_value(spec: InputSpec, shape: Shape, dtype: np.dtype[Any], value: Any) -> NDArray[Any]:
    try:
        given = np.asarray(value)
        if dtype.kind == "O":
            texts = [each if isinstance(each, bytes) else str(each).encode() for each in given.ravel().tolist()]
            cast = np.array(texts, dtype).reshape(given.shape)
        elif spec.quantisation and given.dtype.kind == "f" and (given % 1).any():
            cast = reals.quantised(given, spec.quantisation, dtype)
        else:
            cast = given.astype(dtype)
            if dtype.kind in "iub" and not np.array_equal(cast, given):
                raise ValueError("the type cannot hold it")
        return cast.reshape(shape) if cast.size == math.prod(shape) else np.broadcast_to(cast, shape).copy()
    except (ValueError, OverflowError) as error:
        raise ModelError(f"The value for input {spec.name} does not fit {spec.dtype}{list(shape)}: {error}") from None


def _from_file(spec: InputSpec, shape: Shape, dtype: np.dtype[Any], path: Path) -> NDArray[Any]:
    if path.suffix.lower() == ".npy":
        return _from_value(spec, shape, dtype, np.load(path))
    if dtype.kind == "O":
        array = np.empty(shape, dtype)
        array.fill(path.read_bytes())
        return array
    if (size := path.stat().st_size) != (needed := math.prod(shape) * dtype.itemsize):
        raise ModelError(
            f"{path.name} has {size:,} bytes, but input {spec.name}, {spec.dtype}{list(shape)}, takes {needed:,}. "
            + _what_would_fit(spec, shape, size)
        )
    return np.fromfile(path, dtype).reshape(shape)


def raw_bytes(spec: InputSpec, shape: Shape) -> int:
    """The size of a raw file that holds the input at this shape."""
    return math.prod(shape) * _dtype(spec).itemsize


def stretched(spec: InputSpec, shape: Shape, axis: int, size_bytes: int) -> Shape | None:
    """The shape that a raw file of this size fills if only that axis may change, or None if there is none."""
    step = raw_bytes(spec, (*shape[:axis], *shape[axis + 1 :]))
    return (
        (*shape[:axis], size_bytes // step, *shape[axis + 1 :])
        if size_bytes and step and not size_bytes % step
        else None
    )


def _what_would_fit(spec: InputSpec, shape: Shape, size_bytes: int) -> str:
    free = [axis for axis, dim in enumerate(spec.shape or ()) if axis < len(shape) and not isinstance(dim, int)]
    fitting = [each for axis in free or range(len(shape))[:1] if (each := stretched(spec, shape, axis, size_bytes))]
    ways = [f"model.inputs.{spec.name}.shape=[{','.join(map(str, each))}]" for each in fitting]
    if len(shape) > 1 and fitting and fitting[0][1:] == shape[1:]:
        ways.insert(0, f"batch={fitting[0][0]}")
    if ways:
        return f"It would fit {' or '.join(ways)}."
    if size_bytes / (math.prod(shape) or 1) in (1, 2, 4, 8):
        return "It may hold values of another type. Save them as a .npy file, which names its type."
    return "No batch fits it. Give the input's raw values, or a .npy file, which names its shape and type."
