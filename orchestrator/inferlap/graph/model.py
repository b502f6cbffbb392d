"""The operator graph that every format is read into. Operators and tensors refer to each other by place (index)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from inferlap.graph.inputs import InputSpec, Quantisation, Shape

Access = Literal["all", "part", "none"]
"""How much of its tensors an operator must touch: `part` reads no more than it writes; `none` need copy nothing."""


@dataclass(frozen=True)
class Tensor:
    """A weight or an activation: an array that operators read or write."""

    name: str
    dtype: str
    shape: Shape | None
    """The sizes of its axes, or None if they are known only at run time."""
    size_bytes: int | None
    constant: bool = False
    """Whether it is stored in the file, or computed from stored tensors alone."""
    storage: str | None = None
    """Weights with the same key are one stored array in several forms, such as a table and its transpose."""
    quantisation: Quantisation | None = None
    """Known only for the model's own outputs."""


@dataclass(frozen=True)
class Operator:
    """One operation of the function that the model runs. Its place in `Graph.operators` is its place in the file."""

    name: str
    op_type: str
    inputs: tuple[int, ...]
    """The tensors that it reads, as places in `Graph.tensors`. So are `outputs`."""
    outputs: tuple[int, ...]
    macs: int | None
    """Its multiply-accumulates: 0 if it does none, None if it has no formula or its work depends on values."""
    flops: int | None
    integer: bool = False
    """Whether it computes in integers. If so, the floating-point roof says nothing about it."""
    control_flow: bool = False
    """Whether it is, or holds, a branch or a loop."""
    access: Access = "all"
    random_types: tuple[str, ...] = ()
    """Its own type if it draws random numbers, and the types of the operators inside it that do."""
    module: str | None = None
    """The path of the PyTorch module that it was exported from, such as `layer1.0.conv1`."""


@dataclass(frozen=True)
class Graph:
    """A model's operators and tensors at one set of input shapes, as its file tells them without a run."""

    input_specs: tuple[InputSpec, ...]
    tensors: tuple[Tensor, ...]
    operators: tuple[Operator, ...]
    inputs: tuple[int, ...]
    """The model's inputs, as places in `tensors`, in the order of `input_specs`."""
    outputs: tuple[int, ...]
    stale_shapes: bool = False
    """Whether the file declares shapes that its operators contradict, as when a batch was freed after the export."""

    @property
    def macs(self) -> int | None:
        """The multiply-accumulates of all operators with a formula; None if that leaves nothing to count."""
        return self._total([operator.macs for operator in self.operators])

    @property
    def flops(self) -> int | None:
        """The floating-point operations of all operators with a formula; None if that leaves nothing to count."""
        return self._total([operator.flops for operator in self.operators])

    @property
    def uncounted(self) -> tuple[Operator, ...]:
        """The operators without a formula. If there is one, the totals are lower bounds."""
        return tuple(operator for operator in self.operators if operator.macs is None or operator.flops is None)

    @property
    def random_operators(self) -> tuple[str, ...]:
        """The types of the operators that draw random numbers, sorted. Those in branches, loops and functions count."""
        return tuple(sorted({op_type for operator in self.operators for op_type in operator.random_types}))

    @property
    def empty_outputs(self) -> bool:
        """Whether every output is empty. An image that is too small shrinks to nothing, and runtimes do not object."""
        return bool(self.outputs) and all(0 in (self.tensors[place].shape or ()) for place in self.outputs)

    @property
    def sized_by_values(self) -> bool:
        """Whether values decide how many MACs are done, as the durations that a speech model predicts do."""
        unsized: set[int] = set()
        for operator in self.operators:
            if unsized.intersection(operator.inputs):
                if operator.macs is None:
                    return True
            elif operator.macs is None or any(self.tensors[place].shape is None for place in operator.inputs):
                continue  # Shapes are unknown here for want of a formula.
            unsized.update(place for place in operator.outputs if self.tensors[place].shape is None)
        return False

    def quantisations_of(self, outputs: Sequence[str]) -> list[Quantisation | None]:
        """Those of a session's outputs: by their names or, if the runtime has renamed them, by their order."""
        own = [self.tensors[place] for place in self.outputs]
        named = {each.name: each.quantisation for each in own}
        if len(own) == len(outputs) and not named.keys() >= set(outputs):
            return [each.quantisation for each in own]
        return [named.get(name) for name in outputs]

    @staticmethod
    def _total(counts: list[int | None]) -> int | None:
        total = sum(count for count in counts if count is not None)
        return total if total or None not in counts else None
