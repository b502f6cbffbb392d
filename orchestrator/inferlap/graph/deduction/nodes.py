"""A model as its reader hands it to the deducer: nodes, each with the rule that tells its shapes and its work."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from inferlap.errors import ModelError
from inferlap.graph.formulas import Cost
from inferlap.graph.inputs import Quantisation, Shape, Use
from inferlap.graph.model import Access

MAX_VALUES = 1024
"""Only tensors up to this many elements are read or computed: enough for any shape, axis list or padding."""

MAX_RANK = 32
_MAX_NESTING = 32
"""How deep bodies may lie within bodies. It also ends the reading of a function that calls itself."""
_MAX_NODES = 500_000
"""Functions that call each other can multiply a small file's nodes without bound."""

NUMPY_DTYPES = frozenset(np.dtype(code).name for code in "?bhiqBHIQefd")

TensorKey = Hashable
"""Identifies a tensor within a body and the bodies around it."""
DeclaredShape = tuple[int | str | None, ...]
"""A shape as a file has it, where a free dimension is a name or None."""
Values = NDArray[Any]
Deduced = Shape | Values | None
"""What a rule deduced of one output: its values, or only its shape, or nothing."""
Origins = frozenset[tuple[int, float]]
"""The model's inputs whose values a tensor still holds, each with the constant that was added on the way."""


class Undeducible(Exception):
    """A rule raises this when it needs a shape or a value that is known only at run time, or shapes do not fit."""


# The classes of which a graph has one for each node or tensor are not frozen: that would triple the cost of making one.
@dataclass(slots=True, eq=False)
class KnownTensor:
    """What is known of a tensor without running the model."""

    name: str
    dtype: str
    shape: Shape | None = None
    data: Values | None = None
    """Its values, if it is small and they follow from the file and the request."""
    constant: bool = False
    stored_bytes: int | None = None
    """Its size in the file, for a weight that the model widens from a narrower type."""
    dequantized: bool = False
    """Whether it is an activation that was just widened from integers."""
    origins: Origins = frozenset()
    knobs: frozenset[int] = frozenset()
    """The places of the model's knobs (see `uses.is_knob`) from whose values it is computed, in whatever way."""
    storage: Hashable = None
    """For a weight that is another form of a stored array, something that identifies that array."""

    @property
    def deduced(self) -> Deduced:
        return self.shape if self.data is None else self.data


@dataclass(slots=True)
class DeclaredTensor:
    """What the file says of a tensor. That can be stale, so it is used only where no rule gives the shape."""

    name: str
    dtype: str | None = None
    shape: DeclaredShape | None = None
    quantisation: Quantisation | None = None


@dataclass(frozen=True)
class OpRule:
    """All that is known of one kind of operator. Each function may raise `Undeducible`."""

    shapes: Callable[["OpCall"], Deduced | list[Deduced]] | None = None
    """Gives the output's shape or values; a list, if there are several outputs."""
    cost: Callable[["OpCall"], Cost] | None = None
    multiplies: bool = False
    """Whether it does MACs. If so, and `cost` fails, their number is unknown rather than 0."""
    dtypes: Callable[["OpCall"], Sequence[str]] | None = None
    """Gives the outputs' types where the file has none. The last repeats; the default is the first input's type."""
    uses: Callable[["OpCall"], Mapping[int, Use]] | None = None
    """Gives the values that are valid for its inputs, by their place."""
    origins: Callable[["OpCall"], Origins] | None = None
    """Gives the model's inputs whose values its outputs still hold."""
    access: Access = "all"
    reads_values: bool = True
    """Whether its outputs depend on more than its inputs' shapes."""
    dequantizes: bool = False
    varies: bool = False
    """Whether its outputs can differ from run to run even if its inputs are constants."""
    draws: Callable[["OpCall"], bool] | None = None
    """Tells whether it draws random numbers."""


@dataclass(frozen=True, eq=False)
class FunctionBody:
    """A list of nodes with inputs and outputs: the main function, a branch, a loop's body or a called function."""

    inputs: Sequence[TensorKey]
    outputs: Sequence[TensorKey]
    nodes: Sequence["FileNode"]
    stored: Mapping[TensorKey, KnownTensor]
    """The tensors that exist before any node runs: weights, and state that is kept between runs."""
    declared: Mapping[TensorKey, DeclaredTensor]


@dataclass(frozen=True)
class BodyFlow:
    """How a call, a branch or a loop runs its bodies. The bodies' inputs are the node's own last inputs."""

    kind: Literal["call", "branch", "loop", "other"]
    bodies: Sequence[FunctionBody]
    """A branch has two, then and else. Of a loop's, the last has outputs that start with the next state."""
    state_from: int = 0
    """For a loop, the place of the first input that is state."""

    @property
    def runs_once(self) -> bool:
        """Whether one known body runs, once: it is a call, or a branch cut down to the side that is taken."""
        return self.kind in ("call", "branch") and len(self.bodies) == 1


@dataclass(slots=True)
class FileNode:
    """An operator as the model's file has it, before any shape is known."""

    name: str
    op_type: str
    inputs: Sequence[TensorKey | None]
    """The tensors that it reads, with None for an optional one that is left out."""
    outputs: Sequence[TensorKey | None]
    rule: OpRule
    attributes: Mapping[str, Any] = field(default_factory=dict)
    flow: BodyFlow | None = None
    last_resort: Callable[["OpCall"], Sequence[DeclaredTensor]] | None = None
    """A slow way to find the outputs, taken when neither the rule nor the file tells them."""
    module: str | None = None


@dataclass(slots=True)
class OpCall:
    """A node together with what is known of its tensors. This is the argument of every rule.

    The accessors take the place of an input or an output, and raise `Undeducible` if the answer is not known.
    """

    node: FileNode
    inputs: Sequence[KnownTensor | None]
    outputs: Sequence[KnownTensor] = ()
    """The outputs. This is empty until the deducer has settled their shapes."""

    @property
    def places(self) -> list[int]:
        """The places of the inputs that are not left out."""
        return [place for place, each in enumerate(self.inputs) if each is not None]

    def has(self, place: int) -> bool:
        return place < len(self.inputs) and self.inputs[place] is not None

    def input(self, place: int) -> KnownTensor:
        if (known := self.inputs[place]) is None:
            raise Undeducible
        return known

    def shape(self, place: int = 0) -> Shape:
        if (known := self.inputs[place]) is None or known.shape is None:
            raise Undeducible
        return known.shape

    def output(self, place: int = 0) -> Shape:
        if (shape := self.outputs[place].shape) is None:
            raise Undeducible
        return shape

    def data(self, place: int = 0) -> Values:
        if (data := self.input(place).data) is None:
            raise Undeducible
        return data

    def ints(self, place: int) -> list[int]:
        return [int(each) for each in self.data(place).flat]

    def attr(self, name: str, default: Any = None) -> Any:
        return self.node.attributes.get(name, default)

    def listed(self, name: str, place: int) -> list[int] | None:
        """A list that is an input in some formats and versions, and an attribute in others."""
        return self.ints(place) if self.has(place) else self.attr(name)

    def fold(self, shape: Sequence[int], compute: Callable[..., Any], *places: int) -> Deduced:
        """Computes a small output from the inputs at `places` (by default all) if it can; else gives just `shape`."""
        arrays = [self.input(place).data for place in places or self.places]
        if any(each is None for each in arrays) or not is_small(shape):
            return tuple(shape)
        return np.asarray(compute(*arrays))

    def view(self, change: Callable[[Values], Any]) -> Deduced:
        """Applies a numpy operation that copies nothing to the first input: to its values, or else to its shape."""
        if (data := self.input(0).data) is not None:
            return np.asarray(change(data))
        return tuple(np.shape(change(np.broadcast_to(False, self.shape()))))


def is_small(shape: Sequence[int]) -> bool:
    return prod([size for size in shape if size > 0]) <= MAX_VALUES


def check_nesting(depth: int) -> None:
    if depth > _MAX_NESTING:
        raise ModelError(f"The graph is past a limit: its functions call each other over {_MAX_NESTING} deep.")


def check_node_count(count: int) -> None:
    if count > _MAX_NODES:
        raise ModelError(f"The graph is past a limit: it unfolds into over {_MAX_NODES:,} operators.")
