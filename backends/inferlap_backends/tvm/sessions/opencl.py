"""The session for a model that the build step compiled to OpenCL kernels."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tvm
from numpy.typing import NDArray

from inferlap.backend import Kernel, Metric, Profile, Profiler, Ran, Session, Setup, Step
from inferlap.graph import Graph, InputSpec
from inferlap_backends.decoders.tokens import token_metrics
from inferlap_backends.tvm import opencl_device
from inferlap_backends.tvm.manifest import OPENCL_BINARY, BuildManifest, LaunchPlan
from inferlap_backends.tvm.opencl_device import cl
from inferlap_backends.tvm.opencl_program import OpenCLProgram
from inferlap_backends.tvm.sessions.outputs import requested


class OpenCLSession(Session):
    """A compiled model whose kernels are launched through pyopencl."""

    def __init__(self, setup: Setup, folder: Path, manifest: BuildManifest, plan: LaunchPlan) -> None:
        self._setup, self._manifest, self._plan = setup, manifest, plan
        self._device = opencl_device.choose(setup)
        binary = (folder / OPENCL_BINARY).read_bytes()
        program = cl.Program(cl.Context([self._device]), [self._device], [binary]).build()
        self._program = OpenCLProgram(program, plan, folder)
        self.run = self._program.run

    def inputs(self) -> Sequence[InputSpec]:
        return self._manifest.inputs

    def feed(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        self._program.inputs = [np.ascontiguousarray(arrays[spec.name]) for spec in self._manifest.inputs]
        self._metrics = token_metrics(self._setup, arrays)

    def outputs(self) -> Mapping[str, NDArray[Any]]:
        return requested(self._setup, self._manifest.outputs, map(np.copy, self._program.outputs))

    def ran(self) -> Ran:
        warnings = dict(self._manifest.warnings)
        if opencl_device.is_cpu(self._device):
            warnings["opencl_cpu"] = "The OpenCL device is a CPU, so these times say nothing about a GPU."
        # Also for a CPU device: its threads take turns with the one that launches, so no turn would count as quiet.
        return Ran(tvm.__version__, opencl_device.describe(self._device), accelerator=True, warnings=warnings)

    def metrics(self) -> Sequence[Metric]:
        return self._metrics

    def memory(self) -> Sequence[Metric]:
        return [Metric("device_buffer_bytes", sum(self._plan.buffer_bytes), "bytes")]

    def profiler(self, graph: Graph | None) -> Profiler:
        return _EventProfiler(self._program, self._plan, self._manifest.steps)


class _EventProfiler(Profiler):
    """Times each kernel by its OpenCL event. It has a queue of its own, since recording events slows a queue down."""

    def __init__(self, program: OpenCLProgram, plan: LaunchPlan, steps: Sequence[Step]) -> None:
        self._program, self._launches, self._steps = program, plan.launches, steps
        self._queue = cl.CommandQueue(program.context, properties=cl.command_queue_properties.PROFILING_ENABLE)
        self._times_ns: list[list[int]] = []
        self._delays_ns: list[list[int]] = []
        self._copies_ns: list[tuple[int, int]] = []

    def run(self) -> None:
        events = self._program.run(self._queue)
        self._times_ns.append([_duration_ns(event) for event in events.kernels])
        self._delays_ns.append([event.profile.start - event.profile.queued for event in events.kernels])
        self._copies_ns.append((sum(map(_duration_ns, events.uploads)), sum(map(_duration_ns, events.downloads))))

    def finish(self) -> Profile:
        medians = zip(
            self._launches, np.median(self._times_ns, axis=0), np.median(self._delays_ns, axis=0), strict=True
        )
        kernels = [
            Kernel(launch.step, launch.kernel, float(time_ns), float(delay_ns), launch.global_size, launch.local_size)
            for launch, time_ns, delay_ns in medians
        ]
        upload_ns, download_ns = np.median(self._copies_ns, axis=0)
        metrics = [
            Metric("copy_to_device_us", upload_ns / 1e3, "us"),
            Metric("copy_to_device_bytes", sum(values.nbytes for values in self._program.inputs), "bytes"),
            Metric("copy_from_device_us", download_ns / 1e3, "us"),
            Metric("copy_from_device_bytes", sum(values.nbytes for values in self._program.outputs), "bytes"),
        ]
        return Profile(self._steps, [self._by_step(times_ns) for times_ns in self._times_ns], kernels, metrics)

    def _by_step(self, times_ns: Sequence[int]) -> Mapping[int, float]:
        sums: Counter[int] = Counter()
        for launch, time_ns in zip(self._launches, times_ns, strict=True):
            sums[launch.step] += time_ns
        return dict(sums)


def _duration_ns(event: Any) -> int:
    return int(event.profile.end - event.profile.start)
