"""Runs a compiled model's kernels on an OpenCL device, through pyopencl."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from inferlap_backends.tvm.manifest import OPENCL_CONSTANTS, LaunchPlan
from inferlap_backends.tvm.opencl_device import cl


@dataclass(frozen=True)
class InferenceEvents:
    """The OpenCL events of one inference's copies and kernels."""

    uploads: Sequence[Any]
    kernels: Sequence[Any]
    downloads: Sequence[Any]


class OpenCLProgram:
    """A built program with its buffers allocated and its kernels' arguments set."""

    def __init__(self, program: Any, plan: LaunchPlan, folder: Path) -> None:
        self.context = program.context
        self.queue = cl.CommandQueue(self.context)
        self.inputs: list[NDArray[Any]] = [np.zeros(plan.buffer_bytes[buffer], np.uint8) for buffer in plan.inputs]
        self.outputs = [np.empty(array.shape, array.dtype) for _, array in plan.outputs]
        self._plan = plan
        # OpenCL has no empty buffers, which an empty cache would ask for.
        self._buffers = [cl.Buffer(self.context, cl.mem_flags.READ_WRITE, size or 1) for size in plan.buffer_bytes]
        with np.load(folder / OPENCL_CONSTANTS) as constants:
            for buffer, values in constants.items():
                if values.size:
                    cl.enqueue_copy(self.queue, self._buffers[int(buffer)], values)
        self._launches = []
        for launch in plan.launches:
            kernel = cl.Kernel(program, launch.kernel)
            for place, buffer in enumerate(launch.buffers):
                kernel.set_arg(place, self._buffers[buffer])
            self._launches.append((kernel, launch.global_size, launch.local_size))

    def run(self, queue: Any = None) -> InferenceEvents:
        """Copies the inputs in, launches every kernel, and returns once the outputs are back in host memory."""
        queue, buffers = queue or self.queue, self._buffers
        uploads = [
            cl.enqueue_copy(queue, buffers[buffer], values, is_blocking=False)
            for buffer, values in zip(self._plan.inputs, self.inputs, strict=True)
            if values.size
        ]
        kernels = [cl.enqueue_nd_range_kernel(queue, *launch) for launch in self._launches]
        downloads = [
            cl.enqueue_copy(queue, values, buffers[buffer], is_blocking=False)
            for (buffer, _), values in zip(self._plan.outputs, self.outputs, strict=True)
            if values.size
        ]
        queue.finish()
        return InferenceEvents(uploads, kernels, downloads)
