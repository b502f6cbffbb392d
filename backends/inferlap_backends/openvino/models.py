"""Loads a file into OpenVINO's `Model`, and describes its inputs and outputs."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from textwrap import shorten
from typing import Any

from inferlap.backend import ModelError
from inferlap.graph import InputSpec, Shape
from inferlap_backends.openvino.runtime import ov

VERSION = ov.get_version().partition("-")[0]
_NOISE = re.compile(r"Exception from \S+|Check '.*?' failed at \S+|FrontEnd API failed with \w+:")
"""The C++ files and conditions that an error passed through."""
_NUMPY_NAMES = {"boolean": "bool", "bf": "bfloat", "f": "float", "i": "int", "u": "uint"}


@contextmanager
def explained(failure: str, advice: str) -> Iterator[None]:
    """Turns OpenVINO's error into a `ModelError`. `failure` completes "OpenVINO ..."."""
    try:
        yield
    except Exception as error:  # The errors of its front ends share no other base.
        cause = shorten(_NOISE.sub("", str(error)), 500).rstrip(". ")
        raise ModelError(f"OpenVINO {VERSION} {failure}: {cause}. {advice}") from error


def load(core: Any, path: Path, format: str) -> Any:
    """Reads the model as its file has it, with the free dimensions still free."""
    advice = "If the file is whole, export it with operators that OpenVINO knows, or use another backend."
    with explained(f"cannot read {path.name}", advice), TemporaryDirectory() as folder:
        if format == "tflite" and path.suffix != ".tflite":  # OpenVINO knows this format by its suffix alone.
            (link := Path(folder, "model.tflite")).symlink_to(path)
            path = link
        return core.read_model(path)


def resize(model: Any, shapes: Mapping[str, Shape], name: str) -> None:
    """Fixes the inputs' shapes, so that OpenVINO compiles for them."""
    listed = ", ".join(f"{each} {list(shape)}" for each, shape in shapes.items())
    with explained(f"cannot give {name} the shapes {listed}", "Use shapes that the model was exported for."):
        model.reshape({port: ov.PartialShape(list(shapes[port_name(port)])) for port in model.inputs})


def input_specs(model: Any) -> tuple[InputSpec, ...]:
    return tuple(_spec(port) for port in model.inputs)


def port_name(port: Any) -> str:
    """The file's name for an input or an output. OpenVINO adds those of the tensors that it merged with it."""
    own: str = port.node.friendly_name.removesuffix("/sink_port_0")
    return own if own in port.names else min(port.names, default=own)


def dtype(port: Any) -> str:
    """numpy's name for the type of a port's values."""
    kind, bits = re.findall(r"(\D+)(.*)", port.element_type.get_type_name())[0]
    return str(_NUMPY_NAMES.get(kind, kind) + bits)


def shape(port: Any) -> Shape | None:
    """A port's shape, or None if it is known only at run time."""
    return tuple(port.partial_shape.to_shape()) if port.partial_shape.is_static else None


def _spec(port: Any) -> InputSpec:
    name, declared = port_name(port), port.partial_shape
    if declared.rank.is_dynamic:
        return InputSpec(name, dtype(port), None)
    dims = tuple(dim.get_length() if dim.is_static else None for dim in declared)
    least = tuple(dim.get_length() if dim.is_static else max(1, dim.min_length) for dim in declared)
    return InputSpec(name, dtype(port), dims, least, aliases=tuple(sorted(port.names - {name})))
