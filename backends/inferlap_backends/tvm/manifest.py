"""What a build leaves in its folder for the trials."""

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
    shape: Shape
    dtype: str

    @property
    def size_bytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize


@dataclass(frozen=True)
class KernelLaunch:
    step: int
    kernel: str
    buffers: tuple[int, ...]
    global_size: tuple[int, ...]
    local_size: tuple[int, ...]


@dataclass(frozen=True)
class LaunchPlan:
    """One inference on an OpenCL device. A buffer is named by its place in `buffer_bytes`."""

    buffer_bytes: tuple[int, ...]
    inputs: tuple[int, ...]
    outputs: tuple[tuple[int, ArrayType], ...]
    launches: tuple[KernelLaunch, ...]


@dataclass(frozen=True)
class BuildManifest:
    inputs: tuple[InputSpec, ...]
    outputs: tuple[str, ...]
    steps: tuple[Step, ...]
    """The calls of fused functions, in order. Empty where control flow decides them."""
    arguments: Mapping[str, tuple[ArrayType, ...]]
    """For each of those functions whose shapes are fixed."""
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
    """A fused function's name without the numbers that tell equal operators of different shapes apart."""
    return re.sub(r"\d+(?=_|$)", "", function.removeprefix("fused_").removeprefix("vm.builtin.")) or function
