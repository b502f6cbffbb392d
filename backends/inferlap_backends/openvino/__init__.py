"""The backend for OpenVINO, and its own format, IR."""

from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import ClassVar, Literal

from inferlap.backend import Backend, Option, Session, Setup, Unsupported
from inferlap.graph import ONNX, TFLITE, Format, Graph, InputRequest

_INSTALL_HINT = "Install it with: pip install 'inferlap[openvino]'"


def _read(path: Path, request: InputRequest) -> Graph:
    if find_spec("openvino") is None:
        raise Unsupported(f"{path.name} is read with OpenVINO, which is not installed. {_INSTALL_HINT}")
    from inferlap_backends.openvino.reader import read

    return read(path, request)


def _is_network(path: Path) -> bool:
    """Most .xml files beside a model hold labels or settings."""
    with path.open("rb") as file:
        return b"<net " in file.read(1024)


def _weights(path: Path) -> Sequence[str]:
    return [path.with_suffix(".bin").name]


IR = Format("openvino", "an OpenVINO IR model", (".xml",), read=_read, companions=_weights, confirm=_is_network)


class OpenVINO(Backend):
    """Runs .onnx, .tflite and IR models on one of OpenVINO's devices, one request at a time."""

    formats = (ONNX, TFLITE, IR)
    default_for = (IR,)
    devices = ("cpu", "gpu_hidden", "gpu", "npu")
    options: ClassVar[Mapping[str, Option]] = {
        "precision": Option(
            Literal["f32", "bf16", "f16", "auto"] | None,
            None,
            "The type for floating-point work; `auto` lets OpenVINO choose. By default f32 on the CPU, else `auto`.",
        ),
        "config": Option(dict[str, str | int | float | bool], {}, "More properties for `compile_model`, by name."),
    }
    runtime = "openvino"
    preload = ("inferlap_backends.openvino.runtime", "openvino", "inferlap_backends.openvino.session")
    install_hint = _INSTALL_HINT

    def setup_code(self, setup: Setup) -> str | None:
        from inferlap_backends.openvino.properties import properties

        if setup.device != "cpu":
            return None
        lines = [
            "import openvino as ov",
            "",
            "properties = {",
            *(f"    {name!r}: {value!r}," for name, value in properties(setup, "CPU").items()),
            "}",
            f"model = ov.Core().compile_model({str(setup.path)!r}, 'CPU', properties)",
        ]
        return "\n".join(lines)

    def open(self, setup: Setup) -> Session:
        from inferlap_backends.openvino.session import OpenVINOSession

        return OpenVINOSession(setup)
