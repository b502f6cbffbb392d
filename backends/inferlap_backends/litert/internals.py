"""Every reach into the interpreter's private parts: its C structs, and the wrapper object behind `Interpreter`.

The structs are those of `tflite/core/c/common.h`, which external delegates are compiled against.
"""

import ctypes
from collections.abc import Callable, Mapping, Sequence
from ctypes import POINTER, c_char, c_char_p, c_int, c_size_t, c_void_p
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from inferlap.backend import Unsupported

_ALLOW_DYNAMIC_TENSORS = 1
_ARENA = 2
"""`kTfLiteArenaRw`. The next value is the persistent arena, which holds state."""
_DELEGATE = 51
"""The builtin code of a node that a delegate made."""

# The Python wrapper releases the interpreter lock before it runs a node, and CFUNCTYPE takes it again.
_Callback = ctypes.CFUNCTYPE(c_int, c_void_p, c_void_p)
# Keeping the lock saves two changes of thread state inside the measured span.
_Kernel = ctypes.PYFUNCTYPE(c_int, c_void_p, c_void_p)
_GetPlan = ctypes.CFUNCTYPE(c_int, c_void_p, POINTER(c_void_p))
_GetNode = ctypes.CFUNCTYPE(c_int, c_void_p, c_int, POINTER(c_void_p), POINTER(c_void_p))


class _Delegate(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("prepare", _Callback),
        ("buffer_handle_functions", c_void_p * 3),
        ("flags", ctypes.c_int64),
        ("later_fields", c_void_p * 4),
    )


class _Tensor(ctypes.Structure):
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


class _Context(ctypes.Structure):
    _fields_ = (
        ("tensors_size", c_size_t),
        ("get_plan", c_void_p),
        ("tensors", POINTER(_Tensor)),
        ("impl_and_three_functions", c_void_p * 4),
        ("get_node", c_void_p),
    )


class _Node(ctypes.Structure):
    _fields_ = (
        ("inputs", c_void_p),
        ("outputs", c_void_p),
        ("intermediates", c_void_p),
        ("temporaries", c_void_p),
        ("user_data", c_void_p),
        ("builtin_data", c_void_p),
    )


class _DelegateParams(ctypes.Structure):
    _fields_ = (("delegate", c_void_p), ("nodes_to_replace", c_void_p))


class _Registration(ctypes.Structure):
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
    """The items of a `TfLiteIntArray`."""
    if not array:
        return ()
    return tuple((c_int * c_int.from_address(array).value).from_address(array + ctypes.sizeof(c_int)))


class Probe:
    """A delegate that takes no node. It only learns where each subgraph's `TfLiteContext` is."""

    def __init__(self) -> None:
        contexts: list[int] = []
        self.contexts = contexts

        def prepare(context: int, _delegate: int) -> int:
            if context not in contexts:
                contexts.append(context)
                # Outside a delegate's `Prepare`, the context's slots for these two hold a function that refuses.
                self.functions = (_Context.from_address(context).get_plan, _Context.from_address(context).get_node)
            return 0

        self._delegate = _Delegate(prepare=_Callback(prepare), flags=_ALLOW_DYNAMIC_TENSORS)

    def _get_native_delegate_pointer(self) -> int:
        return ctypes.addressof(self._delegate)


class Function:
    """One subgraph of an interpreter. The public methods of `Interpreter` reach only the first."""

    def __init__(self, interpreter: Any, signature: str | None) -> None:
        # Holding the wrapper itself would make `invoke` refuse to run: it counts the references.
        self._owner = interpreter
        subgraphs = {
            name: interpreter._interpreter.GetSubgraphIndexFromSignature(name)
            for name in interpreter.get_signature_list()
        }
        self.signature = signature or next((name for name, index in subgraphs.items() if index == 0), None)
        self.index = subgraphs[signature] if signature else 0
        named = interpreter._get_full_signature_list().get(self.signature, {"inputs": {}, "outputs": {}})
        self.aliases: Mapping[int, str] = {
            index: name for side in ("outputs", "inputs") for name, index in named[side].items()
        }
        if self.index == 0:
            self.inputs = [int(index) for index in interpreter._interpreter.InputIndices()]
            self.outputs = [int(index) for index in interpreter._interpreter.OutputIndices()]
        else:
            self.inputs, self.outputs = list(named["inputs"].values()), list(named["outputs"].values())
        self.invoke: Callable[[], object] = interpreter.invoke if self.index == 0 else self._invoke_signature

    def _invoke_signature(self) -> None:
        self._owner._interpreter.Invoke(self.index)

    def details(self, tensor: int) -> dict[str, Any]:
        return dict(self._owner._get_tensor_details(tensor, self.index))

    def resize(self, tensor: int, shape: NDArray[Any]) -> None:
        self._owner._interpreter.ResizeInputTensor(tensor, shape, False, self.index)

    def allocate(self) -> None:
        self._owner._interpreter.AllocateTensors(self.index or -1)

    def write(self, tensor: int, array: NDArray[Any]) -> None:
        self._owner._interpreter.SetTensor(tensor, array, self.index)

    def read(self, tensor: int) -> NDArray[Any]:
        array: NDArray[Any] = self._owner.get_tensor(tensor, self.index)
        return array

    def first_subgraph_types(self) -> list[str]:
        """The type of each node of the model's first subgraph: the wrapper tells of no other."""
        wrapper = self._owner._interpreter
        return [wrapper.NodeName(node) for node in range(wrapper.NumNodes())]
