"""A model in an ONNX Runtime session."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import onnxruntime as ort
from numpy.typing import NDArray

from inferlap.backend import Ran, Session, Setup
from inferlap.graph import InputSpec

_NUMPY_NAMES = {"float": "float32", "double": "float64"}


class OnnxSession(Session):
    def __init__(self, setup: Setup) -> None:
        options = ort.SessionOptions()
        options.intra_op_num_threads = setup.threads
        self._session = ort.InferenceSession(setup.path, options, ["CPUExecutionProvider"])

    def inputs(self) -> Sequence[InputSpec]:
        return [
            InputSpec(each.name, _NUMPY_NAMES.get(each.type[7:-1], each.type[7:-1]), tuple(each.shape))
            for each in self._session.get_inputs()
        ]

    def feed(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        self._binding = self._session.io_binding()
        for name, array in arrays.items():
            self._binding.bind_cpu_input(name, array)
        for each in self._session.get_outputs():
            self._binding.bind_output(each.name)
        self.run = partial(self._session.run_with_iobinding, self._binding)

    def outputs(self) -> Mapping[str, NDArray[Any]]:
        names = [each.name for each in self._session.get_outputs()]
        return dict(zip(names, self._binding.copy_outputs_to_cpu(), strict=True))

    def ran(self) -> Ran:
        return Ran(ort.__version__, "CPUExecutionProvider")
