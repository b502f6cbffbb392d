"""Reads from a .pte file what the runtime does not tell: a method's inputs and instructions.

The numbers are the slots of fields in ExecuTorch's `schema/program.fbs`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from inferlap.backend import ModelError, nearest
from inferlap.graph import InputSpec
from inferlap.graph.files import Corrupt, mapped
from inferlap.graph.tflite.flatbuffer import FlatTable, span
from inferlap_backends.executorch import PROGRAM

_DTYPES = {
    0: "uint8", 1: "int8", 2: "int16", 3: "int32", 4: "int64", 5: "float16", 6: "float32", 7: "float64", 11: "bool",
    15: "bfloat16", 27: "uint16", 28: "uint32", 29: "uint64",
}  # fmt: skip
_TENSOR, _KERNEL_CALL, _DELEGATE_CALL = 5, 1, 2


@dataclass(frozen=True)
class MethodPlan:
    """One method of a program."""

    name: str
    inputs: Sequence[InputSpec]
    dim_orders: Sequence[tuple[int, ...]]
    """For each input, its axes in the order in which they lie in memory."""
    kernels: dict[int, str]
    """The operator that an instruction calls, such as `aten::relu.out`, by the instruction's place."""
    delegates: dict[int, str]
    """The same for the instructions that call a delegate."""


def read(path: Path, method: str | None) -> MethodPlan:
    """Reads the method of that name. By default that is `forward`, or else the first."""
    with mapped(path, PROGRAM.title) as content:
        program = FlatTable(content)
        if content[8:12] == b"eh00":  # The weights follow the flatbuffer, from the offset that this header gives.
            start = int.from_bytes(content[24:32], "little")
            for segment in program.tables(4):
                span(content, start + segment.number(0, "Q"), segment.number(1, "Q"))
        if not (plans := {plan.text(0): plan for plan in program.tables(1)}):
            raise Corrupt("it has no method")
        name = method or ("forward" if "forward" in plans else next(iter(plans)))
        if name not in plans:
            raise ModelError(f"{path.name} has no method {name}. {nearest(name, plans)}")
        try:
            return _method(name, plans[name])
        except IndexError:
            raise Corrupt("it refers to an entry that it lacks") from None


def _method(name: str, plan: FlatTable) -> MethodPlan:
    values = plan.tables(2)
    tensors = [_input_tensor(values[index], place) for place, index in enumerate(plan.numbers(3))]
    names = {
        _KERNEL_CALL: [f"{each.text(0)}.{each.text(1)}".rstrip(".") for each in plan.tables(6)],
        _DELEGATE_CALL: [each.text(0) for each in plan.tables(7)],
    }
    calls: dict[int, dict[int, str]] = {kind: {} for kind in names}
    for place, instruction in enumerate(plan.tables(5)[0].tables(2)):
        if (kind := instruction.number(0, "B")) in names and (call := instruction.table(1)):
            calls[kind][place] = names[kind][call.number(0, "i")]
    specs = [_spec(f"input_{place}", tensor) for place, tensor in enumerate(tensors)]
    orders = [tensor.numbers(3, "B") for tensor in tensors]
    return MethodPlan(name, specs, orders, calls[_KERNEL_CALL], calls[_DELEGATE_CALL])


def _input_tensor(value: FlatTable, place: int) -> FlatTable:
    if value.number(0, "B") != _TENSOR or not (tensor := value.table(1)):
        raise ModelError(f"The input input_{place} is not a tensor. Export the program with tensors only.")
    return tensor


def _spec(name: str, tensor: FlatTable) -> InputSpec:
    """The file gives a free input's largest shape, but not which of its dimensions are free."""
    code, sizes, free = tensor.number(0, "b"), tensor.numbers(2), tensor.number(8, "b")
    return InputSpec(name, _DTYPES.get(code, f"number {code}"), (None,) * len(sizes) if free else sizes, sizes)
