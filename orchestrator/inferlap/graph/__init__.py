"""A runtime-neutral view of a model. Importing this package loads no reader and no runtime."""

from inferlap.graph.formats import ONNX, TFLITE, Format
from inferlap.graph.inputs import InputRequest, InputSetting, InputSpec, Shape, Use
from inferlap.graph.model import Graph, Operator, Tensor

__all__ = [
    "ONNX",
    "TFLITE",
    "Format",
    "Graph",
    "InputRequest",
    "InputSetting",
    "InputSpec",
    "Operator",
    "Shape",
    "Tensor",
    "Use",
]
