"""The session for a library that the user compiled for the Relax virtual machine."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import tvm_ffi
from numpy.typing import NDArray

from inferlap.backend import Hooks, Metric, ModelError, Ran, Session, Setup, Unsupported, nearest
from inferlap.graph import Graph, InputSpec, Use
from inferlap.graph.phases import token_input
from inferlap_backends.common import blamed
from inferlap_backends.decoders.caches import DecoderCache
from inferlap_backends.decoders.tokens import find_tokens, token_metrics
from inferlap_backends.tvm import devices
from inferlap_backends.tvm.sessions.board import BoardCall
from inferlap_backends.tvm.sessions.caches import STYLES
from inferlap_backends.tvm.sessions.machine import LoadedLibrary, VirtualMachineHooks
from inferlap_backends.tvm.sessions.outputs import requested, results
from inferlap_backends.tvm.sessions.parameters import FunctionParameter, function_names, parameters

_DEVICE_OF_CODE = {"opencl": "opencl", "cuda": "gpu"}


class LibrarySession(Session):
    """One function of the user's library. A decoder gets its cache filled before each inference."""

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        place = devices.find(setup)
        with place.closed_on_error():
            self._open(setup, place)

    def _open(self, setup: Setup, place: devices.ComputeDevice) -> None:
        self._library = _load(setup, place)
        self._vm = self._library.start()
        self._functions = function_names(self._library.module)
        self._function = _chosen(setup, [name for name in self._functions if not name.startswith("_")])
        self._parameters = parameters(self._library.module, self._vm, self._function)
        leaves = [leaf for parameter in self._parameters for leaf in parameter.leaves()]
        # The type of neither a cache nor a weight is recorded, but the caches come first.
        untyped = [leaf.name for leaf in leaves if leaf.kind == "unknown"]
        self._cache = self._find_cache() if untyped else None
        self._cache_names = untyped[: self._cache.count] if self._cache else []
        self._given = [leaf for leaf in leaves if leaf.name not in self._cache_names]
        self._changed: list[str] | None = None
        self._result: Any = None

    def inputs(self) -> Sequence[InputSpec]:
        specs = [_spec(leaf, self._setup) for leaf in self._given]
        if self._setup.request.phase and specs and not token_input(specs):
            # Whatever its name, a stage takes the tokens first.
            specs[0] = replace(specs[0], aliases=("input_ids" if "int" in specs[0].dtype else "inputs_embeds",))
        return specs

    def feed(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        self._arrays = {leaf.name: arrays[leaf.name] for leaf in self._given if leaf.kind in ("tensor", "unknown")}
        self._values = {leaf.name: self._value(leaf, arrays[leaf.name]) for leaf in self._given}
        self._tokens = find_tokens(self._setup, self._arrays)
        self._metrics = token_metrics(self._setup, self._arrays)
        self.context_tokens = self._place_in_sequence()
        self.reset = self._reset
        self.run = self._bind(self._vm)

    def outputs(self) -> Mapping[str, NDArray[Any]]:
        result = self._result if self._library.place.board is None else self._vm.get_outputs(self._function)
        arrays = list(results(result))
        return requested(self._setup, [f"output{place}" for place in range(len(arrays))], arrays)

    def ran(self) -> Ran:
        return self._library.ran(f"function {self._function}", {})

    def metrics(self) -> Sequence[Metric]:
        context = [Metric("context_tokens", self.context_tokens, "tokens")] if self._cache_names else []
        return [*self._metrics, *context]

    def hooks(self, graph: Graph | None) -> Hooks:
        if self._library.place.board is not None:
            raise Unsupported("callbacks do not reach a board through RPC, and a library does not list its calls")
        self._reset()
        return VirtualMachineHooks(self._library, self._bind, None)

    def close(self) -> None:
        self._library.place.close()

    def _find_cache(self) -> DecoderCache | None:
        maker = next((each for each in STYLES if each in self._functions), None)
        if maker and self._library.place.board is not None:
            raise Unsupported("A cache object cannot be passed through RPC. Make the cache a tensor input.")
        return STYLES[maker](self._vm[maker]) if maker else None

    def _value(self, leaf: FunctionParameter, values: NDArray[Any]) -> Any:
        if leaf.kind == "number":
            return values.item()
        return tvm_ffi.Shape(values.ravel().tolist()) if leaf.kind == "shape" else self._library.tensor(values)

    def _place_in_sequence(self) -> int:
        """Returns the number of earlier tokens. A decoder's only size parameter, if any, is the sequence's length."""
        step = self._setup.request.step
        context: int = step.past if step and self._cache_names else self._setup.options["context"]
        if context < 0 or (context and not (self._cache_names and self._tokens)):
            raise ModelError(f"backend.context={context} needs a function that takes tokens and a cache object.")
        sizes = [leaf for leaf in self._given if leaf.kind == "shape" and len(self._values[leaf.name]) == 1]
        self._length = sizes[0].name if len(sizes) == 1 and self._cache_names else None
        if self._length and self._tokens:
            if self._setup.request.fills(_spec(sizes[0], self._setup)):
                return max(0, int(self._values[self._length][0]) - self._tokens.length)
            self._values[self._length] = tvm_ffi.Shape([context + self._tokens.length])
        return context

    def _bind(self, vm: Any) -> Callable[[], object]:
        place = self._library.place
        if place.board is not None:
            call = BoardCall(vm, self._function, list(_arguments(self._parameters, self._values)), place.device)
            self.device_time_ns = call.time_ns
            return call.run
        function, wait = vm[self._function], place.device.sync

        def run() -> None:
            self._result = function(*self._arguments)
            wait()

        return run

    def _reset(self) -> None:
        """Gives the next inference the state that the first one had."""
        if self._changed is None and self._result is not None:
            # Only what the function writes to is copied again: the weights can take gigabytes.
            fed = self._arrays.items()
            self._changed = [name for name, values in fed if self._values[name].numpy().tobytes() != values.tobytes()]
        for name in self._changed or ():
            self._values[name].copyfrom(self._arrays[name])
        if self._cache:
            objects = self._cache.ready(self.context_tokens, self._tokens.length if self._tokens else 1, self._prefill)
            self._values |= zip(self._cache_names, objects, strict=False)
        self._arguments = list(_arguments(self._parameters, self._values))
        self._library.place.device.sync()

    def _prefill(self, objects: Sequence[Any], positions: range) -> None:
        assert self._tokens is not None
        context = self.context_tokens
        if (name := self._setup.options["prefill"]) not in self._functions:
            raise ModelError(
                f"{self._function} needs {context} tokens in its cache, and the library has no function {name} "
                f"to put them there. Name one in backend.prefill. {nearest(name, self._functions)}"
            )
        values = self._values | dict(zip(self._cache_names, objects, strict=False))
        values[self._tokens.name] = self._library.tensor(self._tokens.earlier(context, positions))
        if self._length:
            values[self._length] = tvm_ffi.Shape([positions.stop])
        with blamed(f"{name} cannot fill the cache with {context} tokens for {self._function}"):
            self._vm[name](*_arguments(self._parameters, values))


def _load(setup: Setup, place: devices.ComputeDevice) -> LoadedLibrary:
    """Loads the library, and refuses one whose code is for another device than the case names."""
    name = setup.path.name
    try:
        with blamed(f"TVM cannot load {name}", advice="Export it with this version of TVM, for the CPU that runs it."):
            library = LoadedLibrary(setup, place, setup.path)
    except ModelError as error:
        if lacking := re.search(r"load_from_bytes\.(opencl|cuda|vulkan|metal|rocm|hip)", str(error)):
            raise Unsupported(
                f"{name} was compiled for {lacking[1]}, and this build of TVM lacks that runtime."
            ) from None
        raise
    with blamed(f"{name} is not a Relax library", advice="Make it with tvm.compile(module).export_library(path)."):
        library.module["vm_load_executable"]
    if library.place.board is None:
        compiled_for = next(
            (_DEVICE_OF_CODE[kind] for kind in _kinds(library.module) if kind in _DEVICE_OF_CODE), "cpu"
        )
        if devices.KINDS[compiled_for] != library.place.kind:
            raise Unsupported(f"{name} holds no code for device={setup.device}. Use device={compiled_for}.")
    return library


def _kinds(module: Any) -> Iterator[str]:
    yield module.kind
    for each in module.imports:
        yield from _kinds(each)


def _chosen(setup: Setup, functions: Sequence[str]) -> str:
    wanted = setup.request.signature_among(functions) or (functions[0] if len(functions) == 1 else "main")
    if wanted not in functions:
        raise ModelError(
            f"{setup.path.name} has no function {wanted}; `signature` names one. {nearest(wanted, functions)}"
        )
    return wanted


def _arguments(described: Sequence[FunctionParameter], values: Mapping[str, Any]) -> Iterator[Any]:
    for each in described:
        yield tvm_ffi.Array(list(_arguments(each.fields, values))) if each.kind == "tuple" else values[each.name]


def _spec(leaf: FunctionParameter, setup: Setup) -> InputSpec:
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
