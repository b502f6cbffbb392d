"""Binds a decoder's cache as an application would: on its device, and in one buffer where the model allows."""

from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort
from numpy.typing import NDArray

from inferlap.graph.onnx.files import open_model
from inferlap.graph.onnx.schema import GraphField, ModelField, NodeField

_PAST_KEYS_AND_VALUES = slice(3, 5)


class CacheArray(np.ndarray[Any, Any]):
    """The values of an input that is a cache, and how it is to be bound."""

    present: str
    """The output that continues it."""
    shared: bool
    """Whether that output is written into this very array."""
    bound_to: str
    """The runtime's name for the device."""


def written_in_place(path: Path) -> set[str]:
    """Returns the caches that GroupQueryAttention reads. It takes their length from the mask, and can add in place."""
    with open_model(path) as model:
        nodes = model.message(ModelField.GRAPH).messages(GraphField.NODES)
        attentions = (node for node in nodes if node.text(NodeField.OP_TYPE) == "GroupQueryAttention")
        return {name for node in attentions for name in node.texts(NodeField.INPUTS)[_PAST_KEYS_AND_VALUES]}


def bind_caches(binding: Any, arrays: Mapping[str, NDArray[Any]], outputs: Collection[str]) -> Callable[[], None]:
    """Binds the inputs that are caches, and returns a function that binds their outputs."""
    caches = {name: array for name, array in arrays.items() if isinstance(array, CacheArray)}
    buffers = {name: ort.OrtValue.ortvalue_from_numpy(array, array.bound_to) for name, array in caches.items()}
    for name, buffer in buffers.items():
        binding.bind_ortvalue_input(name, buffer)

    def bind_outputs() -> None:
        for name, array in caches.items():
            if array.shared:
                binding.bind_ortvalue_output(array.present, buffers[name])
            elif array.present in outputs:
                binding.bind_output(array.present, array.bound_to)

    return bind_outputs
