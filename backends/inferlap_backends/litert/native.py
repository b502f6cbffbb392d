"""LiteRT's cases on a device without Python, where inferlap's C program runs TensorFlow Lite's C library."""

from array import array
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import median
from tempfile import NamedTemporaryFile
from typing import Any

from inferlap.backend import Kernel, ModelError, Profile, Ran, Unsupported
from inferlap.graph import Graph
from inferlap.native_backend import NativeRuntime, Said
from inferlap_backends import opencl
from inferlap_backends.litert import hooks
from inferlap_backends.litert.failures import beyond_the_runtime, first_sentences
from inferlap_backends.litert.internals import XNNPACK, PlanNode
from inferlap_backends.litert.placement import placed

_GPU = "GPU (OpenCL)"
_TRACE = "opencl.jsonl"
_NO_LAYER = "the device's OpenCL library loads no layers. Only the Khronos loader and ocl-icd do."


class NativeTFLite(NativeRuntime):
    """What ran is read from the interpreter's execution plan, so no delegate can fall back unseen."""

    name = "tflite"
    library_hint = "the .aar of LiteRT or TensorFlow Lite, an app's .apk that holds it, or libtensorflowlite_c.so"
    options = frozenset({"xnnpack", "delegate", "delegate_options", "fp16", "cpu_fallback"})
    _why_untraced = _NO_LAYER

    def settings(self) -> Iterator[tuple[str, object]]:
        options = self.setup.options
        if self.setup.request.signature:
            raise Unsupported("inferlap's C program runs only a model's first subgraph. Leave out `signature`.")
        if options["fp16"] and not self._on_gpu:
            raise Unsupported("backend.fp16 is for device=gpu: the interpreter cannot be told to use float16 on a CPU.")
        if options["delegate_options"] and not options["delegate"]:
            raise Unsupported("backend.delegate_options needs a library in backend.delegate.")
        yield "xnnpack", options["xnnpack"]
        if self._on_gpu:
            yield from self._gpu_settings()
        elif delegate := options["delegate"]:
            yield "delegate", self.libraries.find(Path(delegate).name) or delegate
            for key, value in options["delegate_options"].items():
                yield from (("key", key), ("value", str(value).lower() if isinstance(value, bool) else str(value)))

    def ran(self, said: Said) -> Ran:
        plan, signatures = self._nodes(said["node"]), said["signatures"][0][0]
        # With several signatures, the other subgraphs are not only the bodies of loops and branches.
        bodies = self._nodes(said["node"], of_first=False) if signatures < 2 else []
        if not self.setup.options["xnnpack"] and any(node.delegate == XNNPACK for node in plan):
            raise Unsupported("This library applies XNNPACK by itself, so backend.xnnpack=false cannot be followed.")
        if self._on_gpu:
            self._require_gpu(plan)
        external = _GPU if self._on_gpu else self.setup.options["delegate"]
        ran = placed(plan, bodies, external, self.setup.options["xnnpack"], self.version)
        several = {"signature": f"The model has {signatures} signatures, and its first subgraph ran."}
        return replace(ran, warnings={**ran.warnings, **(several if signatures > 1 else {})})

    def profile(self, said: Said, graph: Graph | None, runs: int) -> Profile:
        nodes, flat_ns = self._nodes(said["step"]), array("q", said["steps"][0][0])
        kept = [place for place, node in enumerate(nodes) if not hooks.done_at_load(node, graph)]
        steps = [replace(hooks.node_step(place, nodes[place], graph), scratch_bytes=None) for place in kept]
        times_ns = [{step: flat_ns[run * len(nodes) + place] for step, place in enumerate(kept)} for run in range(runs)]
        warnings = hooks.differences(self._nodes(said["node"]), nodes, graph)
        if not self._on_gpu:
            return Profile(steps, times_ns, warnings=warnings)
        try:
            kernels = self._kernels(said, [step.ran_on for step in steps].index(_GPU))
        except Unsupported as error:
            kernels, warnings["kernels"] = [], f"There are no times of OpenCL kernels, because {error}"
        return Profile(steps, times_ns, kernels, warnings=warnings)

    def failure(self, complaint: str) -> Exception:
        xnnpack = f"backend.xnnpack={str(not self.setup.options['xnnpack']).lower()}"
        return beyond_the_runtime("TensorFlow Lite", self.setup, complaint) or ModelError(
            f"TensorFlow Lite {self.version} cannot run {self.setup.path.name}: {first_sentences(complaint)} "
            f"Try {xnnpack}, another version in `target.library`, or other shapes or values in the model's `inputs`."
        )

    @property
    def _on_gpu(self) -> bool:
        return self.setup.device == "gpu"

    def _gpu_settings(self) -> Iterator[tuple[str, object]]:
        if self.setup.options["delegate"]:
            raise Unsupported("backend.delegate is for device=cpu: device=gpu brings a delegate of its own.")
        if not (library := self.libraries.find("gpu")):
            advice = "Add the .aar of litert-gpu or tensorflow-lite-gpu to `target.library`, or use device=cpu."
            raise Unsupported(" ".join([*self.libraries.problems, "No library there holds the GPU delegate.", advice]))
        yield from (("gpu", library), ("fp16", self.setup.options["fp16"]))
        if self.profiled:
            try:
                self.environment |= opencl.layer_variables(opencl.layer_for(self.libraries), _TRACE)
                yield "trace", _TRACE
            except Unsupported as error:
                self._why_untraced = f"the layer that times them could not be built. {error}"

    def _require_gpu(self, plan: Sequence[PlanNode]) -> None:
        name, total = self.setup.path.name, sum(len(node.operators) for node in plan)
        taken = sum(len(node.operators) for node in plan if node.delegate == _GPU)
        if not taken:
            raise Unsupported(f"The GPU delegate took no operator of {name}: it would have run on the CPU.")
        if taken < total and not self.setup.options["cpu_fallback"]:
            raise Unsupported(
                f"The GPU delegate takes {taken} of the {total} operators of {name}, and CPU fallback is off. "
                "backend.cpu_fallback=true leaves the rest to the CPU."
            )

    def _nodes(self, lines: Sequence[Sequence[Any]], *, of_first: bool = True) -> list[PlanNode]:
        nodes = []
        for subgraph, chosen, kernel, *operators in lines:
            name = kernel.decode(errors="replace")
            if chosen:
                name = _GPU if self._on_gpu else name
            elif name == "TfLiteXNNPackDelegate":
                name = XNNPACK
            if (subgraph == 0) == of_first:
                nodes.append(PlanNode(tuple(operators), name or None, bool(chosen), 0))
        return nodes

    def _kernels(self, said: Said, step: int) -> list[Kernel]:
        """Each launch of an inference, with its median over the traced inferences."""
        if not said["traced"]:
            raise Unsupported(self._why_untraced)
        with NamedTemporaryFile() as file:
            Path(file.name).write_bytes(said["file"][0][1])
            launches = opencl.read_trace(Path(file.name)).kernels
        count, rest = divmod(len(launches), said["traced"][0][0])
        repeats = [launches[place::count] for place in range(count)]
        if rest or not repeats or any(each.name != same[0].name for same in repeats for each in same):
            raise Unsupported("the layer did not see the same launches in every inference.")
        return [_kernel(step, same) for same in repeats]


def _kernel(step: int, launches: Sequence[opencl.Command]) -> Kernel:
    times_us = [each.time_us for each in launches if each.time_us is not None]
    delays_us = [each.queue_delay_us for each in launches if each.queue_delay_us is not None]
    if not times_us:
        raise Unsupported("the device's driver does not time them.")
    sizes = (tuple(each) if each else None for each in (launches[0].global_size, launches[0].local_size))
    return Kernel(
        step, launches[0].name, 1000 * median(times_us), 1000 * median(delays_us) if delays_us else None, *sizes
    )
