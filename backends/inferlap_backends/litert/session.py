"""A model in the TensorFlow Lite interpreter."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from inferlap.backend import Ran, Session, Setup
from inferlap.graph import InputSpec
from inferlap_backends.litert.internals import Function


@dataclass(frozen=True)
class Runtime:
    title: str
    version: str
    module: ModuleType


class InterpreterSession(Session):
    def __init__(self, runtime: Runtime, setup: Setup) -> None:
        self._runtime, self._setup = runtime, setup
        resolvers = runtime.module.OpResolverType
        self._interpreter = runtime.module.Interpreter(
            model_path=str(setup.path),
            num_threads=setup.threads,
            experimental_op_resolver_type=(
                resolvers.AUTO if setup.options["xnnpack"] else resolvers.BUILTIN_WITHOUT_DEFAULT_DELEGATES
            ),
        )
        self._function = Function(self._interpreter, setup.request.signature)
        self.run = self._function.invoke

    def inputs(self) -> Sequence[InputSpec]:
        specs = []
        for tensor in self._function.inputs:
            details = self._function.details(tensor)
            dtype = np.dtype(details["dtype"])
            specs.append(
                InputSpec(
                    details["name"],
                    "string" if dtype.kind == "S" else dtype.name,
                    tuple(None if size < 0 else int(size) for size in details["shape_signature"]),
                    tuple(map(int, details["shape"])),
                )
            )
        return specs

    def feed(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        fed = {tensor: arrays[self._function.details(tensor)["name"]] for tensor in self._function.inputs}
        for tensor, array in fed.items():
            self._function.resize(tensor, np.array(array.shape, np.int32))
        self._function.allocate()
        for tensor, array in fed.items():
            self._function.write(tensor, array)

    def outputs(self) -> Mapping[str, NDArray[Any]]:
        return {self._function.details(each)["name"]: self._function.read(each) for each in self._function.outputs}

    def ran(self) -> Ran:
        return Ran(self._runtime.version, "XNNPACK" if "DELEGATE" in self._function.first_subgraph_types() else "CPU")
