"""File formats of models: how each is recognised, read and written."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from inferlap.graph.files import ONNX_TITLE, ORT_MAGIC, ORT_TITLE, TFLITE_MAGIC, TFLITE_TITLE
from inferlap.graph.inputs import InputRequest
from inferlap.graph.model import Graph


@dataclass(frozen=True)
class Format:
    """A kind of model file. Its functions import what they need only when they are called."""

    name: str
    title: str
    """How messages call such a file. It completes "x is ...", as in "a TensorFlow Lite model"."""
    suffixes: tuple[str, ...] = ()
    magic: tuple[int, bytes] | None = None
    """An offset, and the bytes that every such file has there. It outranks the suffix."""
    marker: str | None = None
    """For a model that is a folder, the name of a file that every such folder holds."""
    read: Callable[[Path, InputRequest], Graph] | None = None
    """Reads the static graph at the requested shapes. Raises `ModelError` for a file that it cannot read."""
    companions: Callable[[Path], Sequence[str]] | None = None
    """Lists the other files that a model file needs, relative to its folder."""
    write_builtin: Callable[[str, Path], None] | None = None
    """Writes the built-in model of that name to a file, the same bytes every time."""
    confirm: Callable[[Path], bool] | None = None
    """Tells whether a file is a model, where other files have the same suffix and magic."""
    defaults: Mapping[str, tuple[Any, ...]] = field(default_factory=dict, compare=False)
    """The values that a sweep's keys take for such a model, where the user gives none."""


def _read_tflite(path: Path, request: InputRequest) -> Graph:
    from inferlap.graph.tflite.reader import read

    return read(path, request)


def _write_tflite(name: str, path: Path) -> None:
    from inferlap.graph.tflite.writer import write_builtin

    write_builtin(name, path)


def _read_onnx(path: Path, request: InputRequest) -> Graph:
    from inferlap.graph.onnx.reader import read

    return read(path, request)


def _write_onnx(name: str, path: Path) -> None:
    from inferlap.graph.onnx.writer import write_builtin

    write_builtin(name, path)


def _read_ort(path: Path, request: InputRequest) -> Graph:
    from inferlap.graph.onnx.ort import read

    return read(path, request)


def _onnx_companions(path: Path) -> Sequence[str]:
    from inferlap.graph.onnx.files import external_files

    return external_files(path)


TFLITE = Format("tflite", TFLITE_TITLE, (".tflite",), (4, TFLITE_MAGIC), read=_read_tflite, write_builtin=_write_tflite)
ONNX = Format("onnx", ONNX_TITLE, (".onnx",), read=_read_onnx, companions=_onnx_companions, write_builtin=_write_onnx)
ORT = Format("ort", ORT_TITLE, (".ort",), (4, ORT_MAGIC), read=_read_ort)
