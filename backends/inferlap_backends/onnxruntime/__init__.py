"""The backend for ONNX Runtime."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Literal

from inferlap.backend import Backend, Option, Session, Setup
from inferlap.graph import ONNX
from inferlap.graph.formats import ORT
from inferlap_backends.onnxruntime.installing import INSTALL_FOR_GPU

if TYPE_CHECKING:
    from inferlap.native_backend import NativeRuntime


class OnnxRuntime(Backend):
    """Runs .onnx and .ort models on any of ONNX Runtime's execution providers."""

    formats = default_for = (ONNX, ORT)
    devices = ("cpu", "gpu", "gpu_hidden")
    options: ClassVar[Mapping[str, Option]] = {
        "providers": Option(list[str] | str | None, None, "Execution providers, best first. By default, the device's."),
        "provider_options": Option(dict[str, str | int | float | bool], {}, "Passed to the first provider."),
        "cpu_fallback": Option(bool, False, "On `gpu`, leave the operators that the GPU cannot run to the CPU."),
        "optimization": Option(
            Literal["none", "basic", "extended", "all"],
            "all",
            "The graph optimisation level.",
            worth_trying=("extended", "basic"),
        ),
        "spinning": Option(bool, True, "Let idle threads spin, as the runtime does by default.", worth_trying=(False,)),
        "inter_op_threads": Option(int, 1, "Above 1, independent nodes run in parallel on this many threads."),
        "session_config": Option(
            dict[str, str | int | float | bool],
            {},
            "The session's config entries, for `add_session_config_entry`.",
            added=True,
        ),
        "custom_ops_library": Option(
            Path | None, None, "A shared library of custom operators to register.", added=True
        ),
    }
    preload = ("onnxruntime", "inferlap_backends.onnxruntime.session")
    install_hint = f"Install it with `pip install onnxruntime`, or for an NVIDIA GPU with `{INSTALL_FOR_GPU}`."

    def environment(self, setup: Setup) -> Mapping[str, str]:
        return {"ORT_DISABLE_TELEMETRY": "1"}

    def setup_code(self, setup: Setup) -> str | None:
        options = setup.options
        if options["providers"] or options["provider_options"] or setup.device == "gpu_hidden":
            return None  # Only the runtime knows these providers' full names, and it is not imported here.
        level = "DISABLE_ALL" if options["optimization"] == "none" else f"ENABLE_{options['optimization'].upper()}"
        lines = [
            "import onnxruntime as ort",
            "",
            "options = ort.SessionOptions()",
            f"options.intra_op_num_threads = {setup.threads}",
            f"options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_{level}",
        ]
        pools = ["intra_op"]
        if options["inter_op_threads"] > 1:
            pools.append("inter_op")
            lines.append("options.execution_mode = ort.ExecutionMode.ORT_PARALLEL")
            lines.append(f"options.inter_op_num_threads = {options['inter_op_threads']}")
        if not options["spinning"]:
            lines += [f"options.add_session_config_entry('session.{pool}.allow_spinning', '0')" for pool in pools]
        for key, value in options["session_config"].items():
            text = str(int(value) if isinstance(value, bool) else value)
            lines.append(f"options.add_session_config_entry({key!r}, {text!r})")
        if library := options["custom_ops_library"]:
            lines.append(f"options.register_custom_ops_library({str(library)!r})")
        provider = "CUDAExecutionProvider" if setup.device == "gpu" else "CPUExecutionProvider"
        return "\n".join([*lines, f"session = ort.InferenceSession({str(setup.path)!r}, options, [{provider!r}])"])

    @staticmethod
    def native() -> "type[NativeRuntime]":
        from inferlap_backends.onnxruntime.native import NativeOnnxRuntime

        return NativeOnnxRuntime

    def open(self, setup: Setup) -> Session:
        if setup.request.phase:
            from inferlap_backends.onnxruntime.decoding import OnnxDecoderSession

            return OnnxDecoderSession(setup)
        from inferlap_backends.onnxruntime.session import OnnxSession

        return OnnxSession(setup)
