"""Turns what a file holds into real values, in the shape that one input of a model takes."""

import math
import re
from collections.abc import Collection, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from inferlap.errors import ModelError
from inferlap.examples.decoding import Picture, Recording
from inferlap.graph import InputRequest, InputSpec
from inferlap.job import Preprocessing
from inferlap.target.trial import reals

if TYPE_CHECKING:
    from PIL.Image import Image

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_MOST_CHANNELS = 8
"""An axis of a recording's input that is longer than this must be time."""
_TIME = re.compile("time|sample|len|frame|seq", re.IGNORECASE)


class InputArranger:
    """Arranges values for one input. Its methods raise `ModelError` for what does not fit the input."""

    def __init__(
        self, spec: InputSpec, request: InputRequest, steps: Preprocessing, like: InputSpec | None = None
    ) -> None:
        """An array whose shape fits either layout is taken to have that of `like`, another model's input."""
        self.spec, self._steps, self._like = spec, steps, like
        declared = [request.dims.get(dim) if isinstance(dim, str) else dim for dim in spec.shape or ()]
        self._sizes: Sequence[int | None] = request.setting(spec).shape or declared
        """The size of each axis that the model or the user has fixed. It is empty if even the rank is free."""

    def real(self, content: Picture | Recording | NDArray[Any]) -> NDArray[Any]:
        """The preprocessed real values, with the input's axes. A batch axis that the content lacks has the size 1."""
        if isinstance(content, Picture):
            return self._of_picture(content.image)
        array = self._of_recording(content.samples) if isinstance(content, Recording) else self._of_array(content)
        if (self._steps.mean, self._steps.std) == (0, 1):
            return array
        return reals.laid_out(self.spec, self._normalised(reals.channels_last(self.spec, array)))

    def _normalised(self, array: NDArray[Any]) -> NDArray[Any]:
        mean, std = (np.asarray(each, np.float32) for each in (self._steps.mean, self._steps.std))
        if wrong := {mean.size, std.size} - {1, *array.shape[-1:]}:
            raise ModelError(f"`mean` or `std` has {wrong.pop()} values, but there are {array.shape[-1]} channels.")
        return np.asarray((array.astype(np.float32) - mean) / std)

    def _of_array(self, array: NDArray[Any]) -> NDArray[Any]:
        """The array may lack the batch or a single channel, have its channels at the other end, or be flattened."""
        if self.spec.shape is None:
            return array
        fixed = [dim if isinstance(dim, int) else None for dim in self.spec.shape]
        for each in self._readings(array):
            if each.ndim == len(fixed) and all(
                dim in (size, None) for dim, size in zip(fixed[1:], each.shape[1:], strict=True)
            ):
                return each
        sizes = [size or 0 for size in fixed[1:]]
        if array.size == math.prod(sizes) and (array.ndim == 1 or array.size in sizes):
            return array.reshape(1, *sizes)
        raise ModelError(f"The shape {list(array.shape)} does not fit {self._title()}.")

    def _readings(self, array: NDArray[Any]) -> Iterator[NDArray[Any]]:
        for each in (array, array[None]):
            if self._like and reals.has_channels_first(self._like) != reals.has_channels_first(self.spec):
                yield reals.laid_out(self.spec, reals.channels_last(self._like, each))
            yield from reals.layouts(each)
        for each in (array, array[None]):
            yield reals.laid_out(self.spec, each[..., None])

    def _of_picture(self, image: "Image") -> NDArray[Any]:
        sizes = list(self._sizes or [None] * 4)
        is_unbatched = len(sizes) == 3 and (sizes[2] == 3 or sizes[0] == 3)
        if len(sizes) == 4 or is_unbatched:
            is_first = sizes[0] == 3 and sizes[2] != 3 if is_unbatched else reals.has_channels_first(self.spec)
            channels, height, width = sizes[-3:] if is_first else (sizes[-1], *sizes[-3:-1])
            pixels = self._pixels(image, height, width, channels or 3)
            pixels = np.moveaxis(pixels, -1, 0) if is_first else pixels
            return pixels if is_unbatched else pixels[None]
        if len(sizes) == 3:
            return self._pixels(image, sizes[1], sizes[2], 1)[None, :, :, 0]
        if len(sizes) == 2 and sizes[1] and (side := math.isqrt(sizes[1])) ** 2 == sizes[1]:
            return self._pixels(image, side, side, 1).reshape(1, -1)
        raise ModelError(f"A picture does not fit {self._title()}.")

    def _pixels(self, image: "Image", height: int | None, width: int | None, channels: int) -> NDArray[Any]:
        """The picture's values from 0 to 255 after preprocessing, by row, column and channel."""
        from PIL.Image import Resampling

        if channels not in _MODES:
            raise ModelError(f"A picture does not have the {channels} channels of {self._title()}.")
        if image.mode.startswith("I;16"):
            image = image.point(lambda value: value / 257)  # Converting would saturate 16 bits instead of scaling them.
        image, steps = image.convert(_MODES[channels]), self._steps
        if isinstance(steps.resize, int):
            shorter = min(image.size)
            image = image.resize(
                (image.width * steps.resize // shorter, image.height * steps.resize // shorter), Resampling.BILINEAR
            )
        elif steps.resize:
            image = image.resize(steps.resize[::-1], Resampling.BILINEAR)
        if steps.crop:
            rows, columns = (steps.crop, steps.crop) if isinstance(steps.crop, int) else steps.crop
            left, top = (image.width - columns) // 2, (image.height - rows) // 2
            image = image.crop((left, top, left + columns, top + rows))
        image = image.resize((width or image.width, height or image.height), Resampling.BILINEAR)
        pixels = np.asarray(image).reshape(image.height, image.width, channels)
        return self._normalised(
            pixels[..., [2, 1, 0, 3][:channels]] if steps.channels == "bgr" and channels > 1 else pixels
        )

    def _of_recording(self, samples: NDArray[Any]) -> NDArray[Any]:
        sizes = list(self._sizes or [None] * 2)
        names = [dim if isinstance(dim, str) else "" for dim in self.spec.shape or [None] * len(sizes)]
        long = [axis for axis, size in enumerate(sizes) if size and size > _MOST_CHANNELS]
        free = [axis for axis, size in enumerate(sizes) if size is None and "chan" not in names[axis].lower()]
        times = [axis for axis in free if _TIME.search(names[axis])] or [axis for axis in free if axis] or long or free
        if not times or set(long) - {times[-1]}:
            raise ModelError(f"A recording's samples do not fit {self._title()}, which may want a spectrogram.")
        time = times[-1]
        if length := sizes[time]:
            samples = np.pad(samples[:length], [(0, max(0, length - len(samples))), (0, 0)])
        shape = [1] * len(sizes)
        shape[time] = len(samples)
        channel = next((axis for axis, size in enumerate(sizes) if axis != time and size not in (None, 1)), None)
        channels = 1 if channel is None else sizes[channel] or 1
        if channels != samples.shape[1]:
            samples = samples.mean(axis=1, keepdims=True).repeat(channels, axis=1)
        if self.spec.dtype == "int16" and not self.spec.quantisation:
            samples = np.rint(samples * 2**15).clip(-(2**15), 2**15 - 1)
        if channel is None:
            return samples.reshape(shape)
        shape[channel] = channels
        return (samples if time < channel else samples.T).reshape(shape)

    def _title(self) -> str:
        dims = ", ".join(str("?" if dim is None else dim) for dim in self.spec.shape or self._sizes)
        return f"input {self.spec.name}, {self.spec.dtype}[{dims}]"


def name_among(spec: InputSpec, names: Collection[str]) -> str | None:
    """The name by which a file's arrays mean this input. Converters wrap a name, as in `serving_default_x:0`."""
    own = (spec.name, *spec.aliases)
    return next((name for name in own if name in names), None) or next(
        (name for name in names if _bare(name) in map(_bare, own)), None
    )


def names_for(specs: Sequence[InputSpec], names: Sequence[str]) -> dict[str, str]:
    """For each input that has one, the name of its array. Where no name fits and the counts agree, the order does."""
    found = {spec.name: name for spec in specs if (name := name_among(spec, names)) is not None}
    if found or len(specs) != len(names):
        return found
    return {spec.name: name for spec, name in zip(specs, names, strict=True)}


def _bare(name: str) -> str:
    return name.removeprefix("serving_default_").removesuffix(":0")
