"""Real values, and the arrays that stand for them in a model: quantised, and with the channels where it wants them.

Real values have their channels last, as a picture's are.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from inferlap.graph import InputSpec, Quantisation, Shape


def quantised(real: NDArray[Any], quantisation: Quantisation, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Rounds half to even and saturates, as the runtimes' own operators do."""
    steps = np.asarray(np.divide(real, quantisation.scale, dtype=np.float32))
    np.rint(steps, out=steps)
    steps += quantisation.zero_point
    return np.clip(steps, np.iinfo(dtype).min, np.iinfo(dtype).max, out=steps).astype(dtype)


def dequantised(array: NDArray[Any], quantisation: Quantisation | None) -> NDArray[Any]:
    """The real values of an input or an output. Without a quantisation, that is the array itself."""
    if quantisation is None or array.dtype.kind not in "iu":
        return array
    return np.asarray((array.astype(np.float64) - quantisation.zero_point) * quantisation.scale)


def real_range(spec: InputSpec) -> tuple[float, float] | None:
    """The lowest and the highest real value that an input can hold, if it is quantised."""
    if spec.quantisation is None:
        return None
    limits = np.iinfo(spec.dtype)
    low, high = dequantised(np.array([limits.min, limits.max]), spec.quantisation).tolist()
    return low, high


def real_shape(spec: InputSpec, shape: Shape) -> Shape:
    """The shape of the real values that an input of this shape stands for."""
    return (shape[0], *shape[2:], shape[1]) if _moves_channels(spec, len(shape)) else shape


def laid_out(spec: InputSpec, real: NDArray[Any]) -> NDArray[Any]:
    """Real values with their axes in the input's order."""
    return np.ascontiguousarray(_to_front(real)) if _moves_channels(spec, real.ndim) else real


def channels_last(spec: InputSpec, array: NDArray[Any]) -> NDArray[Any]:
    """Undoes `laid_out`."""
    return _to_end(array) if _moves_channels(spec, array.ndim) else array


def has_channels_first(spec: InputSpec) -> bool:
    """By the graph or, where that does not tell, by whether the declared shape looks like a picture's."""
    if spec.channels_first is not None:
        return spec.channels_first
    return spec.shape is not None and len(spec.shape) == 4 and spec.shape[1] in (1, 3) and spec.shape[3] not in (1, 3)


def layouts(array: NDArray[Any]) -> list[NDArray[Any]]:
    """The array as it is, with its channels moved to the end, and with them moved to the front."""
    return [array, _to_end(array), _to_front(array)] if array.ndim > 2 else [array]


def _moves_channels(spec: InputSpec, rank: int) -> bool:
    return rank > 2 and has_channels_first(spec)


# `np.moveaxis` takes ten times as long as these, which the quality pass would pay for each example.
def _to_end(array: NDArray[Any]) -> NDArray[Any]:
    return array.transpose(0, *range(2, array.ndim), 1)


def _to_front(array: NDArray[Any]) -> NDArray[Any]:
    return array.transpose(0, -1, *range(1, array.ndim - 1))
