"""One function of a library that the user compiled for the Relax virtual machine."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tvm_ffi
from numpy.typing import NDArray

from inferlap.backend import Hooks, Metric, ModelError, Ran, Session, Setup, Unsupported, nearest
from inferlap.graph import Graph, InputSpec, Use
from inferlap_backends.tvm import devices
from inferlap_backends.tvm.failures import blamed
from inferlap_backends.tvm.sessions.board import BoardCall
from inferlap_backends.tvm.sessions.machine import Machine, MachineHooks, results
from inferlap_backends.tvm.sessions.parameters import Parameter, function_names, parameters
from inferlap_backends.tvm.sessions.tokens import token_input, token_metrics

# The function with which `relax.frontend.nn` makes a model's caches.
_NEW_STATE = "_initialize_effect"
_DEVICE_OF_CODE = {"opencl": "opencl", "cuda": "gpu"}


class LibrarySession(Session):
    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._machine = _load(setup)
        self._vm = self._machine.start()
        self._functions = function_names(self._machine.module)
        self._function = _chosen(setup, [name for name in self._functions if not name.startswith("_")])
        self._parameters = parameters(self._machine.module, self._vm, self._function)
        leaves = _leaves(self._parameters)
        # `relax.frontend.nn` puts the caches before the weights, and checks the type of neither.
        self._caches = [leaf.name for leaf in leaves if leaf.kind == "unknown"][: len(self._new_state())]
        self._given = [leaf for leaf in leaves if leaf.name not in self._caches]
        self._changed: list[str] | None = None
        self._result: Any = None

    def inputs(self) -> Sequence[InputSpec]:
        return [_spec(leaf, self._setup) for leaf in self._given]

    def feed(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        tensors = {leaf.name: arrays[leaf.name] for leaf in self._given if leaf.kind in ("tensor", "unknown")}
        self._arrays, self._metrics = tensors, token_metrics(self._setup, tensors)
        self._tokens = token_input(self._setup, tensors)
        self._values = {leaf.name: self._value(leaf, arrays[leaf.name]) for leaf in self._given}
        self._earlier = self._earlier_tokens()
        self.reset = self._reset
        self._renew_caches()
        self.run = self._bind(self._vm)

    def outputs(self) -> Mapping[str, NDArray[Any]]:
        return {f"output{place}": values for place, values in enumerate(results(self._last_result()))}

    def ran(self) -> Ran:
        return self._machine.ran(f"function {self._function}", {})

    def metrics(self) -> Sequence[Metric]:
        return self._metrics

    def hooks(self, graph: Graph | None) -> Hooks:
        if self._machine.place.board is not None:
            raise Unsupported("callbacks do not reach a board through RPC, and a library does not list its functions")
        self._reset()
        hooks = MachineHooks(self._machine, self._bind, ())
        self._reset()
        return hooks

    def _bind(self, vm: Any) -> Callable[[], object]:
        place = self._machine.place
        if place.board is not None:
            call = BoardCall(vm, self._function, self._arguments, place.device)
            self.device_time_ns = call.time_ns
            return call.run
        function, wait = vm[self._function], place.device.sync

        def run() -> object:
            self._result = function(*self._arguments)
            wait()
            return vm  # Its functions do not keep it alive.

        return run

    def _last_result(self) -> Any:
        return self._result if self._machine.place.board is None else self._vm.get_outputs(self._function)

    def _value(self, leaf: Parameter, values: NDArray[Any]) -> Any:
        if leaf.kind == "number":
            return values.item()
        if leaf.kind != "shape":
            return self._machine.tensor(values)
        sizes = [int(size) for size in values.ravel()]
        if self._tokens and self._setup.request.setting(_spec(leaf, self._setup)).value is None and sizes == [1]:
            # Unless the user gave a longer sequence, it is just the new tokens.
            sizes = [self._arrays[self._tokens].shape[-1]]
        return tvm_ffi.Shape(sizes)

    def _reset(self) -> None:
        """Gives the next inference the state that the first one had."""
        if self._changed is None and self._result is not None:
            # Only what the function writes to is copied again: the weights can take gigabytes.
            fed = self._arrays.items()
            self._changed = [name for name, values in fed if self._values[name].numpy().tobytes() != values.tobytes()]
        for name in self._changed or ():
            self._values[name].copyfrom(self._arrays[name])
        if self._caches:
            self._renew_caches()
        self._machine.place.device.sync()

    def _new_state(self) -> Sequence[Any]:
        if _NEW_STATE not in self._functions:
            return ()
        if self._machine.place.board is not None:
            raise Unsupported("A cache object cannot be passed through RPC. Make the cache a tensor input.")
        return list(self._vm[_NEW_STATE]())

    def _renew_caches(self) -> None:
        state = self._new_state() if self._caches else ()
        self._values |= dict(zip(self._caches, state, strict=False))
        if self._earlier:
            prefill = self._setup.options["prefill"]
            with blamed(f"{prefill} cannot fill the cache with the tokens before those of {self._function}"):
                self._vm[prefill](*_arguments(self._parameters, self._values | self._earlier))
        self._arguments = list(_arguments(self._parameters, self._values))

    def _earlier_tokens(self) -> dict[str, Any]:
        """The arguments that fill the caches, where the sequence is longer than the tokens that this call adds."""
        lengths = [leaf.name for leaf in self._given if leaf.kind == "shape" and len(self._values[leaf.name]) == 1]
        if not (self._caches and self._tokens and len(lengths) == 1):
            return {}
        new = self._arrays[self._tokens]
        count = self._values[lengths[0]][0] - new.shape[-1]
        if count <= 0:
            return {}
        if (prefill := self._setup.options["prefill"]) not in self._functions:
            raise ModelError(
                f"{self._function} needs {count} tokens in its cache, and the library has no function {prefill} to put "
                f"them there. Name one in backend.prefill. {nearest(prefill, self._functions)}"
            )
        earlier = self._machine.tensor(np.resize(new, (*new.shape[:-1], count)))
        return {self._tokens: earlier, lengths[0]: tvm_ffi.Shape([count])}


def _load(setup: Setup) -> Machine:
    """Refuses a library whose code is for another device than the case names."""
    name = setup.path.name
    try:
        with blamed(f"TVM cannot load {name}", advice="Export it with this version of TVM, for the CPU that runs it."):
            machine = Machine(setup, devices.find(setup), setup.path)
    except ModelError as error:
        if lacking := re.search(r"load_from_bytes\.(opencl|cuda|vulkan|metal|rocm|hip)", str(error)):
            raise Unsupported(
                f"{name} was compiled for {lacking[1]}, and this build of TVM lacks that runtime."
            ) from None
        raise
    with blamed(f"{name} is not a Relax library", advice="Make it with tvm.compile(module).export_library(path)."):
        machine.module["vm_load_executable"]
    if machine.place.board is None:
        compiled_for = next(
            (_DEVICE_OF_CODE[kind] for kind in _kinds(machine.module) if kind in _DEVICE_OF_CODE), "cpu"
        )
        if devices.KINDS[compiled_for] != machine.place.kind:
            raise Unsupported(f"{name} holds no code for device={setup.device}. Use device={compiled_for}.")
    return machine


def _kinds(module: Any) -> Iterator[str]:
    yield module.kind
    for each in module.imports:
        yield from _kinds(each)


def _chosen(setup: Setup, functions: Sequence[str]) -> str:
    wanted = setup.request.signature or (functions[0] if len(functions) == 1 else "main")
    if wanted not in functions:
        raise ModelError(
            f"{setup.path.name} has no function {wanted}; `signature` names one. {nearest(wanted, functions)}"
        )
    return wanted


def _leaves(described: Sequence[Parameter]) -> list[Parameter]:
    return [leaf for parameter in described for leaf in parameter.leaves()]


def _arguments(described: Sequence[Parameter], values: Mapping[str, Any]) -> Iterator[Any]:
    for each in described:
        yield tvm_ffi.Array(list(_arguments(each.fields, values))) if each.kind == "tuple" else values[each.name]


def _spec(leaf: Parameter, setup: Setup) -> InputSpec:
    if leaf.kind == "shape":
        sizes = [dim if isinstance(dim, int) else setup.request.dims.get(dim, 1) for dim in leaf.dims or ("",)]
        return InputSpec(leaf.name, "int64", (len(sizes),), use=Use("shape", value=sizes))
    setting = setup.request.setting(InputSpec(leaf.name, "", None))
    stored = setting.file if setting.file and setting.file.suffix.lower() == ".npy" else None
    if leaf.kind == "unknown" and setting.shape is None and stored is None:
        raise ModelError(
            f"The library does not record the type of the parameter {leaf.name}. If it is a tensor, give it as "
            f"inputs: {{{leaf.name}: {{file: values.npy}}}}, or give its shape if it is float32."
        )
    dtype = leaf.dtype or (np.load(stored, mmap_mode="r").dtype.name if stored else "float32")
    # TVM's kernels check no bounds, and small weights keep a deep model's activations finite.
    use = Use("weight", range=(-0.1, 0.1)) if "float" in dtype else Use("index", range=(0, 1))
    return InputSpec(leaf.name, dtype, leaf.dims, use=use)
