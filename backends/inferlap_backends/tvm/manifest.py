"""Describes what a build leaves in its folder for the trials."""

import math
import pickle
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from inferlap.backend import Step
from inferlap.graph import InputSpec, Shape

MODEL = "model"
"""The stem of the library that holds the whole model."""
FUNCTIONS = "functions"
"""The stem of the library that exports each fused function, for a board."""
OPENCL_BINARY = "program.bin"
OPENCL_CONSTANTS = "constants.npz"
_MANIFEST = "manifest.pickle"


@dataclass(frozen=True)
class ArrayType:
    """The fixed shape and the element type of an array."""

    shape: Shape
    dtype: str

    @property
    def size_bytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize


@dataclass(frozen=True)
class KernelLaunch:
    """One launch of an OpenCL kernel. `step` is the place of its fused function in `BuildManifest.steps`."""

    step: int
    kernel: str
    buffers: tuple[int, ...]
    global_size: tuple[int, ...]
    local_size: tuple[int, ...]


@dataclass(frozen=True)
class LaunchPlan:
    """The buffers and launches of one inference on OpenCL. A buffer is named by its place in `buffer_bytes`."""

    buffer_bytes: tuple[int, ...]
    inputs: tuple[int, ...]
    outputs: tuple[tuple[int, ArrayType], ...]
    launches: tuple[KernelLaunch, ...]


@dataclass(frozen=True)
class BuildManifest:
    """All that a trial must know about a compiled model, apart from its code."""

    inputs: tuple[InputSpec, ...]
    outputs: tuple[str, ...]
    steps: tuple[Step, ...]
    """The calls of fused functions, in order. Empty where control flow decides them."""
    arguments: Mapping[str, tuple[ArrayType, ...]]
    """The arguments of each fused function whose shapes are fixed."""
    target: str
    warnings: Mapping[str, str]
    plan: LaunchPlan | None = None

    def save(self, folder: Path) -> None:
        (folder / _MANIFEST).write_bytes(pickle.dumps(self))

    @staticmethod
    def load(folder: Path) -> "BuildManifest":
        manifest: BuildManifest = pickle.loads((folder / _MANIFEST).read_bytes())
        return manifest


def kind_of(function: str) -> str:
    """Returns a fused function's name without the numbers that tell equal operators of different shapes apart."""
    return re.sub(r"\d+(?=_|$)", "", function.removeprefix("fused_").removeprefix("vm.builtin.")) or function
