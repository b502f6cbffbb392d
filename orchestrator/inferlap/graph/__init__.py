"""A runtime-neutral view of a model: its inputs, its tensors, and its operators with their work.

Importing this package loads no reader, no numpy and no runtime. `formats` leads to the readers, `onnx` and `tflite`.
They build on `deduction`, which works out shapes and work, and all give the `Graph` of `model`.
"""

from inferlap.graph.formats import ONNX, TFLITE, Format
from inferlap.graph.inputs import InputRequest, InputSetting, InputSpec, Quantisation, Shape, Use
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
    "Quantisation",
    "Shape",
    "Tensor",
    "Use",
]
