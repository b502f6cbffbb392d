"""What a trial keeps of its first inference, for the output check. The node compares it with other cases'."""

import math
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from inferlap.graph import Shape

_MOST_OUTPUT_VALUES, _MOST_INPUT_VALUES = 250_000, 4096
"""How many values of each array are kept, so that the check does not show in the peak memory."""


@dataclass(frozen=True)
class ArraySample:
    """An array's values, or evenly spaced ones along each axis, so that a transposed twin keeps the same ones."""

    shape: Shape
    values: NDArray[Any]
    checksum: int
    """Of all its values."""

    @classmethod
    def of(cls, given: NDArray[Any], most_values: int) -> "ArraySample":
        array = np.asarray(given)
        longest = most_values
        while math.prod(min(size, longest) for size in array.shape) > most_values:
            longest = longest * 9 // 10
        steps: list[Any] = [slice(None, None, math.ceil(size / longest) or 1) for size in array.shape]
        values = array[(*steps, ...)]
        content = repr(array.tolist()).encode() if array.dtype.hasobject else array.ravel().view(np.uint8).data
        # Types that numpy itself lacks, such as bfloat16, cannot cross to the node.
        return cls(
            array.shape, values.astype(values.dtype if values.dtype.isbuiltin != 2 else np.float32), zlib.crc32(content)
        )


@dataclass(frozen=True)
class FirstOutputs:
    """The outputs of a model's first inference and the inputs that gave them, as far as the check needs them."""

    inputs: Mapping[str, ArraySample]
    outputs: Mapping[str, ArraySample]
    context_tokens: int = 0
    """The tokens in a decoder's cache, which decide the outputs as the inputs do."""

    @classmethod
    def of(
        cls, inputs: Mapping[str, NDArray[Any]], outputs: Mapping[str, NDArray[Any]], context_tokens: int = 0
    ) -> "FirstOutputs":
        """`inputs` are those of `inputs.make`, and `outputs` are as the runtime gives them."""
        return cls(
            {name: ArraySample.of(array, _MOST_INPUT_VALUES) for name, array in inputs.items()},
            {name: ArraySample.of(array, _MOST_OUTPUT_VALUES) for name, array in outputs.items()},
            context_tokens,
        )
