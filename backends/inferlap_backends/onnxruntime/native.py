"""ONNX Runtime's cases on a device without Python, where inferlap's C program runs its library on the CPU."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import NamedTemporaryFile

from inferlap.backend import ModelError, Profile, Ran, Unsupported
from inferlap.graph import Graph
from inferlap.native_backend import NativeRuntime, Said
from inferlap_backends.onnxruntime.messages import cause
from inferlap_backends.onnxruntime.profiling.reading import read_profile

_LEVELS = {"none": 0, "basic": 1, "extended": 2, "all": 99}
_POOLS = ("intra_op", "inter_op")
_BRIEF_SPIN_US = 500
"""The profile's session and the plain one take turns on the same cores, so their pools must not spin for long."""


class NativeOnnxRuntime(NativeRuntime):
    """No provider is added to the session, so only the CPU's can run it."""

    name = "onnxruntime"
    library_hint = "the .aar of onnxruntime-android, an app's .apk that holds it, or libonnxruntime.so"
    options = frozenset({"optimization", "spinning", "inter_op_threads", "session_config", "cpu_fallback"})

    def settings(self) -> Iterator[tuple[str, object]]:
        options = self.setup.options
        if self.setup.device == "gpu":
            raise Unsupported("inferlap's C program runs onnxruntime only on the CPU. Use device=cpu, or a .tflite.")
        yield from (
            ("optimization", _LEVELS[options["optimization"]]),
            ("inter_op_threads", options["inter_op_threads"]),
        )
        yield from (("output", name) for name in self.setup.request.outputs)
        entries: dict[str, object] = {}
        if not options["spinning"]:
            entries = {f"{pool}.allow_spinning": 0 for pool in _POOLS}
        elif self.profiled:
            entries = {f"{pool}.spin_duration_us": _BRIEF_SPIN_US for pool in _POOLS}
        # The optimised graph is fetched to tie its nodes to operators. Its weights need not come with it.
        entries["optimized_model_external_initializers_file_name"] = "weights"
        entries["load_model_format"] = self.setup.format.upper()  # The runtime would go by the suffix.
        for key, value in (
            {f"session.{key}": each for key, each in entries.items()} | options["session_config"]
        ).items():
            yield from (("key", key), ("value", int(value) if isinstance(value, bool) else value))

    def ran(self, said: Said) -> Ran:
        return Ran(self.version, "CPUExecutionProvider")

    def profile(self, said: Said, graph: Graph | None, runs: int) -> Profile:
        if len(said["file"]) != 2:
            raise Unsupported(
                "onnxruntime wrote no profile. It may be a minimal build, or the device's storage is full."
            )
        (_, events), (_, optimised) = said["file"]
        with NamedTemporaryFile(suffix=".onnx") as file:
            Path(file.name).write_bytes(optimised)
            lines = events.decode(errors="replace").splitlines()
            return read_profile(lines, Path(file.name), graph, runs, "inferlap's C program has no clock in its graph")

    def failure(self, complaint: str) -> Exception:
        return ModelError(
            f"onnxruntime {self.version} cannot run {self.setup.path.name}: {cause(complaint)}. "
            "Try another version in `target.library`, or other shapes or values in the model's `inputs`."
        )
