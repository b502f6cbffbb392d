"""The built-in models, described once for every format: a chain of float32 layers with seeded weights.

Each has one input, `input`, and one output, `output`, both with a free batch. Images are NHWC in every format.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import prod, sqrt
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from inferlap.errors import ModelError, nearest
from inferlap.graph.inputs import Shape

INPUT, OUTPUT = "input", "output"

Activation = Literal["relu", "relu6"] | None


@dataclass(frozen=True)
class BuiltinLayer:
    """One layer of a built-in model. Each format's writer turns it into that format's operators."""

    name: str
    """The name of the layer, and of its output."""
    kind: Literal["conv", "depthwise", "mean", "dense", "softmax"]
    """Convolutions pad as TensorFlow's SAME does. `mean` is over height and width."""
    shape: Shape
    """The shape of its output, without the batch."""
    weights: tuple[NDArray[np.float32], ...] = ()
    """The kernel and the bias. Kernels are [height, width, in, out], [height, width, channels, 1] or [in, out]."""
    stride: int = 1
    activation: Activation = None


@dataclass(frozen=True)
class BuiltinNetwork:
    """A built-in model: a chain of layers, each of which reads the one before."""

    input_shape: Shape
    """The shape of its input, without the batch."""
    layers: tuple[BuiltinLayer, ...]


def _weights(random: np.random.RandomState, kernel: Shape, channels: int) -> tuple[NDArray[np.float32], ...]:
    # He's scale keeps activations near 1 at any depth, away from denormal numbers, which are slow.
    limit = sqrt(6 / (prod(kernel) / channels))
    drawn = random.uniform(-limit, limit, kernel), random.uniform(-0.1, 0.1, channels)
    return tuple(each.astype(np.float32) for each in drawn)


def _dense(random: np.random.RandomState, name: str, before: int, units: int, activation: Activation) -> BuiltinLayer:
    return BuiltinLayer(name, "dense", (units,), _weights(random, (before, units), units), activation=activation)


def _mlp(random: np.random.RandomState) -> BuiltinNetwork:
    layers = (
        _dense(random, "dense1", 784, 128, "relu"),
        _dense(random, "dense2", 128, 64, "relu"),
        _dense(random, "logits", 64, 10, None),
        BuiltinLayer(OUTPUT, "softmax", (10,)),
    )
    return BuiltinNetwork((784,), layers)


def _mobilenet_v1(random: np.random.RandomState) -> BuiltinNetwork:
    """MobileNet v1 of width 1.0 at 224 × 224, with 1,000 classes and batch normalisation folded away."""
    blocks = [(64, 1), (128, 2), (128, 1), (256, 2), (256, 1), (512, 2), *[(512, 1)] * 5, (1024, 2), (1024, 1)]
    side, channels = 112, 32
    layers = [BuiltinLayer("conv0", "conv", (side, side, channels), _weights(random, (3, 3, 3, 32), 32), 2, "relu6")]
    for number, (wider, stride) in enumerate(blocks, 1):
        side //= stride
        spatial = _weights(random, (3, 3, channels, 1), channels)
        mixing = _weights(random, (1, 1, channels, wider), wider)
        layers.append(BuiltinLayer(f"depthwise{number}", "depthwise", (side, side, channels), spatial, stride, "relu6"))
        layers.append(BuiltinLayer(f"pointwise{number}", "conv", (side, side, wider), mixing, 1, "relu6"))
        channels = wider
    layers.append(BuiltinLayer("pool", "mean", (channels,)))
    layers.append(_dense(random, "logits", channels, 1000, None))
    layers.append(BuiltinLayer(OUTPUT, "softmax", (1000,)))
    return BuiltinNetwork((224, 224, 3), tuple(layers))


_NETWORKS: dict[str, Callable[[np.random.RandomState], BuiltinNetwork]] = {"mlp": _mlp, "mobilenet_v1": _mobilenet_v1}


def network(name: str) -> BuiltinNetwork:
    """The built-in model of that name, with the same weights every time."""
    if name not in _NETWORKS:
        raise ModelError(f"There is no built-in model {name}. {nearest(name, _NETWORKS)}")
    # Unlike numpy's newer generators, this one's stream is frozen, so the files' hashes outlive an upgrade.
    return _NETWORKS[name](np.random.RandomState(0))
