"""The backends for LiteRT and for tflite-runtime, which is the same interpreter under its earlier name."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from inferlap.backend import Backend, Option, Session, Setup
from inferlap.graph import TFLITE

if TYPE_CHECKING:
    from inferlap.native_backend import NativeRuntime
    from inferlap_backends.litert.model import InterpreterPackage

_INTERPRETER_OPTIONS = {
    "xnnpack": Option(
        bool,
        True,
        "Run the operators that XNNPACK supports through it, as the runtime does by default.",
        worth_trying=(False,),
    ),
    "delegate": Option(
        Path | str | None, None, "An external delegate: a path, or a library's name for the loader to find."
    ),
    "delegate_options": Option(dict[str, str | int | float | bool], {}, "Passed to the external delegate, as text."),
}


class _InterpreterBackend(Backend):
    """What the two packages of the interpreter have in common."""

    formats = (TFLITE,)
    options: ClassVar[Mapping[str, Option]] = _INTERPRETER_OPTIONS

    def exclusive(self, device: str, options: Mapping[str, Any]) -> bool:
        # Most external delegates drive an NPU that one process holds, and none of them declares it.
        return bool(options.get("delegate"))

    def setup_code(self, setup: Setup) -> str | None:
        from inferlap_backends.litert.code import setup_code

        return None if setup.device == "gpu" else setup_code(self.preload[0], setup)


class LiteRT(_InterpreterBackend):
    """Runs .tflite models on the CPU, on an external delegate, or on LiteRT's GPU accelerator."""

    default_for = (TFLITE,)
    fallback = "tflite-runtime"  # Vendors' images for boards still ship that.
    devices = ("cpu", "gpu", "gpu_hidden")
    options: ClassVar[Mapping[str, Option]] = {
        **_INTERPRETER_OPTIONS,
        "fp16": Option(bool, False, "Let the GPU compute a float32 model in float16."),
        "cpu_fallback": Option(bool, False, "On `gpu`, leave the operators that the GPU cannot run to the CPU."),
    }
    preload = ("ai_edge_litert.interpreter", "inferlap_backends.litert.session")
    install_hint = "Install it with: pip install ai-edge-litert"

    @staticmethod
    def native() -> "type[NativeRuntime]":
        from inferlap_backends.litert.native import NativeTFLite

        return NativeTFLite

    def open(self, setup: Setup) -> Session:
        from ai_edge_litert import __version__, interpreter

        from inferlap_backends.litert.model import InterpreterPackage

        runtime = InterpreterPackage("LiteRT", __version__, interpreter)
        if setup.device == "gpu":
            from inferlap_backends.litert.gpu import GpuSession

            return GpuSession(runtime, setup)
        return _on_interpreter(runtime, setup)


class TFLiteRuntime(_InterpreterBackend):
    """Runs .tflite models on the CPU or an external delegate, with the old package `tflite-runtime`."""

    own_environment = True
    preload = ("tflite_runtime.interpreter", "inferlap_backends.litert.session")
    install_hint = (
        "It needs Python 3.11 and numpy<2, so give it an environment of its own: python3.11 -m venv DIR && "
        "DIR/bin/pip install tflite-runtime 'numpy<2', then add backend.python=DIR/bin/python"
    )

    def open(self, setup: Setup) -> Session:
        from tflite_runtime import __version__, interpreter

        from inferlap_backends.litert.model import InterpreterPackage

        return _on_interpreter(InterpreterPackage("tflite-runtime", __version__, interpreter), setup)


def _on_interpreter(runtime: "InterpreterPackage", setup: Setup) -> Session:
    if setup.request.phase == "decode":
        from inferlap_backends.litert.decoding import DecodingSession

        return DecodingSession(runtime, setup)
    from inferlap_backends.litert.session import InterpreterSession

    return InterpreterSession(runtime, setup)
