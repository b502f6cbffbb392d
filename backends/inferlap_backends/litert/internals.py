"""The only module that uses the interpreter's private parts: its C structs, and the wrapper behind `Interpreter`.

The structs are those of `tflite/core/c/common.h`, which external delegates are compiled against, and the profiler is
that of `tflite/core/api/profiler.h`.
"""

import ctypes
from collections.abc import Callable, Mapping, Sequence
from ctypes import POINTER, c_char, c_char_p, c_int, c_size_t, c_void_p
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from inferlap.backend import Unsupported
from inferlap.graph.formulas import size_bytes
from inferlap_backends.packing import packed

_ALLOW_DYNAMIC_TENSORS = 1
_ARENA = 2
_PERSISTENT_ARENA = 3
_DELEGATE = 51
"""The builtin code of a node that a delegate made."""
_VIRTUAL_FUNCTIONS, _ADD_EVENT, _DELEGATE_KERNEL_EVENT = 8, 5, 8
"""Of `tflite::Profiler`: how many it has at most, the place of `AddEvent`, and the type of event that XNNPACK adds."""
_NARROW_TYPES = {18: "int4", 19: "bfloat16"}
"""The members of `TfLiteType` that numpy lacks. The Python API takes the first for int8, and refuses the second."""
XNNPACK = "XNNPACK"

KernelTime = tuple[bytes, int]
"""The name of one of XNNPACK's kernels, and the whole microseconds that it took."""

_Callback = ctypes.CFUNCTYPE(c_int, c_void_p, c_void_p)
# It keeps the interpreter lock and converts no argument: either would add to the operator's time.
_Kernel = ctypes.PYFUNCTYPE(c_int)
_AddEvent = ctypes.CFUNCTYPE(None, c_void_p, c_char_p, c_int, ctypes.c_uint64)
_GetPlan = ctypes.CFUNCTYPE(c_int, c_void_p, POINTER(c_void_p))
_GetNode = ctypes.CFUNCTYPE(c_int, c_void_p, c_int, POINTER(c_void_p), POINTER(c_void_p))
_kept: list[object] = []
"""A subgraph may call its profiler until it is destroyed."""


class _TfLiteDelegate(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("prepare", _Callback),
        ("buffer_handle_functions", c_void_p * 3),
        ("flags", ctypes.c_int64),
        ("later_fields", c_void_p * 4),
    )


class _TfLiteTensor(ctypes.Structure):
    _fields_ = (
        ("type", c_int),
        ("data", c_void_p),
        ("dims", c_void_p),
        ("scale_and_zero_point", c_int * 2),
        ("allocation_type", c_int),
        ("bytes", c_size_t),
        ("allocation", c_void_p),
        ("name", c_void_p),
        ("delegate", c_void_p),
        ("buffer_handle", c_int),
        ("data_is_stale", c_char),
        ("is_variable", ctypes.c_bool),
        ("quantization_sparsity_and_signature", c_void_p * 4),
    )


class _TfLiteContext(ctypes.Structure):
    _fields_ = (
        ("tensors_size", c_size_t),
        ("get_plan", c_void_p),
        ("tensors", POINTER(_TfLiteTensor)),
        ("impl_and_three_functions", c_void_p * 4),
        ("get_node", c_void_p),
        ("replace_nodes", c_void_p),
        ("threads", c_int),
        ("external_context_functions", c_void_p * 2),
        ("allow_fp16", ctypes.c_bool),
        ("profiler", c_void_p),
    )


class _TfLiteNode(ctypes.Structure):
    _fields_ = (
        ("inputs", c_void_p),
        ("outputs", c_void_p),
        ("intermediates", c_void_p),
        ("temporaries", c_void_p),
        ("user_data", c_void_p),
        ("builtin_data", c_void_p),
    )


class _TfLiteDelegateParams(ctypes.Structure):
    _fields_ = (("delegate", c_void_p), ("nodes_to_replace", c_void_p))


class _TfLiteRegistration(ctypes.Structure):
    _fields_ = (
        ("init_free_prepare", c_void_p * 3),
        ("invoke", c_void_p),
        ("profiling_string", c_void_p),
        ("builtin_code", c_int),
        ("custom_name", c_char_p),
        ("version", c_int),
        ("external", c_void_p),
    )


def _ints(array: int | None) -> tuple[int, ...]:
    """Returns the items of a `TfLiteIntArray`."""
    if not array:
        return ()
    return tuple((c_int * c_int.from_address(array).value).from_address(array + ctypes.sizeof(c_int)))


def destroy_interpreter(interpreter: Any) -> None:
    """Frees the native interpreter now, whoever still refers to the Python object. It may be half made."""
    interpreter.__del__()


def destroy_delegate(delegate: Any) -> None:
    """Calls `tflite_plugin_destroy_delegate` now. No interpreter may use the delegate any more."""
    delegate.__del__()


class ContextProbe:
    """A delegate that takes no node. It only learns where each subgraph's `TfLiteContext` is."""

    def __init__(self) -> None:
        self.contexts: dict[int, _TfLiteContext] = {}
        self._delegate = _TfLiteDelegate(prepare=_Callback(self._prepare), flags=_ALLOW_DYNAMIC_TENSORS)

    def _prepare(self, address: int, _delegate: int) -> int:
        # A copy, because after this call the context's own `get_plan` and `get_node` refuse to answer.
        self.contexts[address] = _TfLiteContext.from_buffer_copy(_TfLiteContext.from_address(address))
        return 0

    def _get_native_delegate_pointer(self) -> int:
        return ctypes.addressof(self._delegate)


@dataclass(frozen=True)
class PlanNode:
    """A node of the execution plan: one operator, or a partition that a delegate runs."""

    operators: tuple[int, ...]
    """The places, in the file, of the operators that it runs."""
    delegate: str | None
    """`XNNPACK`, or the name that another delegate gives its kernel."""
    external: bool
    """Whether a delegate other than the built-in XNNPACK runs it."""
    scratch_bytes: int


@dataclass(frozen=True)
class PlanEntry(PlanNode):
    """Such a node of an interpreter in this process."""

    _context: int
    _address: int
    _registration: _TfLiteRegistration

    def kernel(self) -> Callable[[], int]:
        """Returns a function that runs the node and gives its `TfLiteStatus`."""
        if self._registration.external or not self._registration.invoke:
            raise Unsupported(f"{self.delegate or 'an operator'} uses the opaque kernel API, which cannot be hooked")
        return partial(_Kernel(self._registration.invoke), c_void_p(self._context), c_void_p(self._address))


def idle_kernel() -> Callable[[], int]:
    """Returns a C function that does nothing, and is called as `PlanEntry.kernel`'s is."""
    return partial(_Kernel(("labs", ctypes.CDLL(None))), c_void_p(), c_void_p())


def substituted(
    invoke: Callable[[], object], stand_ins: Sequence[tuple[PlanEntry, Callable[..., int]]]
) -> Callable[[], None]:
    """Returns a function that calls `invoke` with each node's kernel replaced for just that call."""
    swaps = [(node._registration, node._registration.invoke, _Callback(function)) for node, function in stand_ins]
    addresses = [ctypes.cast(callback, c_void_p).value for _, _, callback in swaps]

    def run() -> None:
        for (registration, _, _), address in zip(swaps, addresses, strict=True):
            registration.invoke = address
        try:
            invoke()
        finally:
            for registration, original, _ in swaps:
                registration.invoke = original

    return run


class SubgraphContext:
    """Reads one subgraph's nodes and tensors from its `TfLiteContext`."""

    def __init__(self, address: int, probed: _TfLiteContext, external_delegate: int | None) -> None:
        self._address, self._probed, self._external_delegate = address, probed, external_delegate
        self._context = _TfLiteContext.from_address(address)

    def _tensors(self) -> list[_TfLiteTensor]:
        return list(self._context.tensors[: self._context.tensors_size])

    def _entry(self, index: int) -> tuple[_TfLiteNode, _TfLiteRegistration]:
        node, registration = c_void_p(), c_void_p()
        failed = _GetNode(self._probed.get_node)(self._address, index, node, registration)
        if failed or not node.value or not registration.value:
            raise _mismatch("TfLiteContext")
        return _TfLiteNode.from_address(node.value), _TfLiteRegistration.from_address(registration.value)

    def _plan_indices(self) -> tuple[int, ...]:
        plan = c_void_p()
        if _GetPlan(self._probed.get_plan)(self._address, plan):
            raise _mismatch("TfLiteContext")
        return _ints(plan.value)

    def plan(self) -> list[PlanEntry]:
        return [self._node(index) for index in self._plan_indices()]

    def _node(self, index: int) -> PlanEntry:
        node, registration = self._entry(index)
        temporaries = [self._context.tensors[each] for each in _ints(node.temporaries)]
        scratch_bytes = sum(each.bytes for each in temporaries if each.allocation_type == _ARENA)
        operators: tuple[int, ...] = (index,)
        delegate, external = None, False
        if registration.builtin_code == _DELEGATE:
            params = _TfLiteDelegateParams.from_address(node.builtin_data)
            operators = _ints(params.nodes_to_replace)
            name = (registration.custom_name or b"delegate").decode(errors="replace")
            external = name != "TfLiteXNNPackDelegate" or params.delegate == self._external_delegate
            delegate = name if external else XNNPACK
        return PlanEntry(
            operators, delegate, external, scratch_bytes, self._address, ctypes.addressof(node), registration
        )

    def listen(self, hear: Callable[[KernelTime], object], threads: int) -> bool:
        """Asks XNNPACK, before it takes its nodes, to report each kernel. False if the struct is not as expected."""
        if self._context.threads != threads or self._context.profiler:
            return False

        def add_event(_profiler: int, name: bytes, kind: int, time_us: int) -> None:
            if kind == _DELEGATE_KERNEL_EVENT:
                hear((name, time_us))

        functions: list[Any] = [ctypes.CFUNCTYPE(c_int)(int)] * _VIRTUAL_FUNCTIONS
        functions[_ADD_EVENT] = _AddEvent(add_event)
        table = (c_void_p * _VIRTUAL_FUNCTIONS)(*(ctypes.cast(each, c_void_p) for each in functions))
        profiler = c_void_p(ctypes.addressof(table))
        _kept.append((functions, table, profiler))
        self._context.profiler = ctypes.addressof(profiler)
        return True

    def has_state(self) -> bool:
        return any(tensor.is_variable for tensor in self._tensors())

    def arena_bytes(self, *, persistent: bool = False) -> int:
        """Returns the span from the lowest address of a tensor in the arena to the highest."""
        kind = _PERSISTENT_ARENA if persistent else _ARENA
        placed = [each for each in self._tensors() if each.allocation_type == kind and each.data and each.bytes]
        return max(t.data + t.bytes for t in placed) - min(t.data for t in placed) if placed else 0


def _mismatch(struct: str) -> Unsupported:
    return Unsupported(f"this version of the runtime lays out {struct} in a way that inferlap does not know")


class EntrySubgraph:
    """The subgraph that is run. The public methods of `Interpreter` reach only a model's first."""

    def __init__(self, interpreter: Any, signature: str | None, probe: ContextProbe, external_delegate: Any) -> None:
        # Holding the wrapper itself would make `invoke` refuse to run: it counts the references.
        self._owner, self._probe = interpreter, probe
        self._external_delegate = external_delegate and external_delegate._get_native_delegate_pointer()
        signatures = interpreter._get_full_signature_list()
        self.entries: Mapping[str, int] = {
            name: interpreter._interpreter.GetSubgraphIndexFromSignature(name) for name in signatures
        }
        """The subgraph of each signature."""
        self.signature = signature or next((name for name, index in self.entries.items() if index == 0), None)
        self.index = self.entries[signature] if signature else 0
        named = signatures.get(self.signature, {"inputs": {}, "outputs": {}})
        self.input_aliases: Mapping[int, str] = {index: name for name, index in named["inputs"].items()}
        self.output_aliases: Mapping[int, str] = {index: name for name, index in named["outputs"].items()}
        if self.index:
            self.inputs, self.outputs = sorted(self.input_aliases), sorted(self.output_aliases)
        else:
            self.inputs = [int(index) for index in interpreter._interpreter.InputIndices()]
            self.outputs = [int(index) for index in interpreter._interpreter.OutputIndices()]

    @property
    def invoke(self) -> Callable[[], object]:
        return self._invoke_signature if self.index else self._owner.invoke

    def _invoke_signature(self) -> None:
        self._owner._interpreter.Invoke(self.index)

    def details(self, tensor: int) -> dict[str, Any]:
        """Returns what the Python API tells of a tensor, with the type as the name that an `InputSpec` has."""
        if narrow := self._narrow(tensor):
            wrapper = self._owner._interpreter
            return {
                "name": wrapper.TensorName(tensor, self.index),
                "dtype": _NARROW_TYPES[narrow.type],
                "shape": wrapper.TensorSize(tensor, self.index),
                "shape_signature": wrapper.TensorSizeSignature(tensor, self.index),
            }
        details = dict(self._owner._get_tensor_details(tensor, self.index))
        dtype = np.dtype(details["dtype"])
        return details | {"dtype": "string" if dtype.kind == "S" else dtype.name}

    def _narrow(self, tensor: int) -> _TfLiteTensor | None:
        """Returns the tensor's struct if it has a type that numpy lacks."""
        for address in list(self._probe.contexts)[self.index : self.index + 1]:
            context = _TfLiteContext.from_address(address)
            if tensor < context.tensors_size < 2**31 and context.tensors[tensor].type in _NARROW_TYPES:
                return cast(_TfLiteTensor, context.tensors[tensor])
        return None

    def resize(self, tensor: int, shape: Sequence[int]) -> None:
        self._owner._interpreter.ResizeInputTensor(tensor, np.array(shape, np.int32), False, self.index)

    def allocate(self) -> None:
        self._owner._interpreter.AllocateTensors(self.index or -1)

    def write(self, tensor: int, array: NDArray[Any]) -> None:
        if not (narrow := self._narrow(tensor)):
            self._owner._interpreter.SetTensor(tensor, array, self.index)
        elif narrow.data and narrow.bytes == len(content := packed(array).tobytes()):
            ctypes.memmove(narrow.data, content, len(content))
        else:
            raise _mismatch("TfLiteTensor")

    @cached_property
    def subgraphs(self) -> list[SubgraphContext]:
        """All the model's subgraphs. Raises `Unsupported` if the structs disagree with the Python API."""
        subgraphs = [SubgraphContext(*each, self._external_delegate) for each in self._probe.contexts.items()]
        if self.index >= len(subgraphs):
            raise _mismatch("TfLiteDelegate")
        self._check_tensors(subgraphs[self.index])
        self._check_nodes(subgraphs[0])
        return subgraphs

    def _check_tensors(self, subgraph: SubgraphContext) -> None:
        for index in (*self.inputs, *self.outputs):
            if not index < subgraph._context.tensors_size < 2**31:
                raise _mismatch("TfLiteContext")
            tensor, details = subgraph._context.tensors[index], self.details(index)
            shape = tuple(map(int, details["shape"]))
            # The size comes first: it is no pointer, so a wrong layout is found before one is followed.
            sized = not tensor.data or size_bytes(details["dtype"], shape) in (None, tensor.bytes)
            if not sized or _ints(tensor.dims) != shape:
                raise _mismatch("TfLiteTensor")

    def _check_nodes(self, first: SubgraphContext) -> None:
        wrapper = self._owner._interpreter
        for index in first._plan_indices():
            node, registration = first._entry(index)
            if (registration.builtin_code == _DELEGATE) != (wrapper.NodeName(index) == "DELEGATE"):
                raise _mismatch("TfLiteRegistration")
            if _ints(node.outputs) != tuple(wrapper.NodeOutputs(index)):
                raise _mismatch("TfLiteNode")
