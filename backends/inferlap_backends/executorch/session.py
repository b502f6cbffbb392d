"""The session that a trial times on ExecuTorch."""

from collections.abc import Iterable, Mapping, Sequence
from importlib.metadata import version
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from inferlap.backend import ModelError, Profiler, Ran, Session, Setup, Unsupported
from inferlap.graph import Graph, InputSpec
from inferlap_backends.common import blamed, check_shape, requested_outputs
from inferlap_backends.executorch import data_files, internals, plan
from inferlap_backends.executorch.profiling import DumpProfiler
from inferlap_backends.pt2.arrays import as_array

_VERSION = version("executorch")
_NO_DELEGATE = (
    "The program was exported without a delegate, so it ran on ExecuTorch's plain kernels, which can be many times "
    "slower. Export it with XnnpackPartitioner."
)


class ExecuTorchSession(Session):
    """A loaded method. Its profile comes from a second copy of the program."""

    def __init__(self, setup: Setup) -> None:
        self._setup, self._plan = setup, plan.read(setup.path, setup.request.signature)
        self._require("delegates", self._plan.delegates.values(), internals.delegates())
        self._require("kernels", self._plan.kernels.values(), internals.kernels())
        internals.set_threads(setup.threads)
        torch.set_num_threads(setup.threads)  # Some kernels call PyTorch's BLAS.
        self._methods: list[Any] = []
        self._program, self._method = self._load(profiled=False)
        self._output_names = [f"output_{place}" for place in range(self._method.method_meta().num_outputs())]
        self._wanted = requested_outputs(setup, self._output_names) or self._output_names
        self.run, self.reset = self._method.execute, self._set_inputs

    def inputs(self) -> Sequence[InputSpec]:
        return self._plan.inputs

    def feed(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        self._tensors = []
        for spec, order in zip(self._plan.inputs, self._plan.dim_orders, strict=True):
            array, largest = arrays[spec.name], spec.default_shape or ()
            check_shape(spec.name, spec.shape or (), array.shape)
            if any(size > most for size, most in zip(array.shape, largest, strict=True)):
                raise ModelError(
                    f"The model does not run with the shape {spec.name} {list(array.shape)}: it was exported for at "
                    f"most {list(largest)}."
                )
            self._tensors.append(torch.from_numpy(array.transpose(order).copy().transpose(np.argsort(order))))
        self._set_inputs()

    def outputs(self) -> Mapping[str, NDArray[Any]]:
        found = dict(zip(self._output_names, self._method.get_outputs(), strict=True))
        return {name: as_array(found[name]) for name in self._wanted if found[name] is not None}

    def ran(self) -> Ran:
        delegates = sorted(set(self._plan.delegates.values()))
        warnings = {} if delegates else {"delegation": _NO_DELEGATE}
        if (threads := internals.threads()) != self._setup.threads:
            warnings["threads"] = f"ExecuTorch used {threads} of the {self._setup.threads} threads asked for."
        return Ran(
            _VERSION,
            " and ".join([*delegates, *["CPU kernels"] * bool(self._plan.kernels)]) or "CPU kernels",
            accelerator=any(each != "XnnpackBackend" for each in delegates),
            partitions=len(self._plan.delegates),
            warnings=warnings,
        )

    def profiler(self, graph: Graph | None) -> Profiler:
        return DumpProfiler(*self._load(profiled=True), self._plan)

    def _require(self, kind: str, needed: Iterable[str], present: Iterable[str]) -> None:
        if lacking := sorted(set(needed) - set(present)):
            raise Unsupported(
                f"{self._setup.path.name} needs {kind} that this build of ExecuTorch {_VERSION} lacks: "
                f"{', '.join(lacking)}. Export it for XNNPACK, or give backend.python a build that has them."
            )

    def _load(self, profiled: bool) -> tuple[Any, Any]:
        path = self._setup.path
        data = next((str(path.with_name(name)) for name in data_files(path)), None)
        advice = f"If its weights are kept apart, put them beside it as {path.stem}.ptd. The log has more."
        with blamed(f"ExecuTorch {_VERSION} cannot load {path.name}", advice=advice):
            program = internals.load_program(str(path), profiled, 0, internals.CHECK_THE_FILE, data)
            self._methods.append(program.load_method(self._plan.name))
        return program, self._methods[-1]

    def _set_inputs(self) -> None:
        """An inference may reuse its inputs' memory for other tensors, so they are copied in before each one."""
        for method in self._methods:
            method.set_inputs(self._tensors)
