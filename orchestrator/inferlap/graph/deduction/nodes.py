"""A model as its reader hands it to the tracer: nodes, each with the rule that tells its shapes and its work."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from inferlap.errors import ModelError
from inferlap.graph.formulas import Cost
from inferlap.graph.inputs import Shape, Use
from inferlap.graph.model import Access

MAX_VALUES = 1024
"""Only tensors up to this many elements are read or computed: enough for any shape, axis list or padding."""

MAX_RANK = 32
_MAX_NESTING = 32
"""Of bodies within bodies. It also ends the reading of a function that calls itself."""
_MAX_NODES = 500_000
"""Functions that call each other can multiply a small file's nodes without bound."""

NUMPY_DTYPES = frozenset(np.dtype(code).name for code in "?bhiqBHIQefd")

TensorKey = Hashable
"""Names a tensor within a body and the bodies around it."""
DeclaredShape = tuple[int | str | None, ...]
Values = NDArray[Any]
Deduced = Shape | Values | None
"""What a rule found of one output: its values, or only its shape, or nothing."""
Origins = frozenset[tuple[int, float]]
"""The model's inputs whose values a tensor still holds, each with the constant that was added on the way."""


class Undeducible(Exception):
    """A rule needs a shape or a value that is known only at run time."""


# The classes of which a graph has one for each node or tensor are not frozen: that would triple the cost of making one.
@dataclass(slots=True, eq=False)
class KnownTensor:
    """What is known of a tensor without running the model."""

    name: str
    dtype: str
    shape: Shape | None = None
    data: Values | None = None
    constant: bool = False
    stored_bytes: int | None = None
    """For a weight that the model widens from a narrower type: its size in the file."""
    dequantized: bool = False
    origins: Origins = frozenset()

    @property
    def deduced(self) -> Deduced:
        return self.shape if self.data is None else self.data


@dataclass(slots=True)
class DeclaredTensor:
    """What the file says of a tensor. It can be stale, so it is the second choice."""

    name: str
    dtype: str | None = None
    shape: DeclaredShape | None = None


@dataclass(frozen=True)
class OpRule:
    """All that is known of one kind of operator. Each function may raise `Undeducible`."""

    shapes: Callable[["OpCall"], Deduced | list[Deduced]] | None = None
    """A list, for several outputs."""
    cost: Callable[["OpCall"], Cost] | None = None
    multiplies: bool = False
    """It does MACs, so where `cost` fails their number is unknown, and not 0."""
    dtypes: Callable[["OpCall"], Sequence[str]] | None = None
    """Where the file declares none. The last stands for all later outputs; the default is the first input's."""
    uses: Callable[["OpCall"], Mapping[int, Use]] | None = None
    """The values that are valid for its inputs, by their place."""
    origins: Callable[["OpCall"], Origins] | None = None
    access: Access = "all"
    dequantizes: bool = False
    varies: bool = False
    """Its outputs are no constants even if its inputs are."""


@dataclass(frozen=True, eq=False)
class FunctionBody:
    """The model's main function, a branch, a loop's body or a called function."""

    inputs: Sequence[TensorKey]
    outputs: Sequence[TensorKey]
    nodes: Sequence["FileNode"]
    stored: Mapping[TensorKey, KnownTensor]
    """The tensors that exist before any node runs: weights, and state that is kept between runs."""
    declared: Mapping[TensorKey, DeclaredTensor]


@dataclass(frozen=True)
class BodyFlow:
    """How a node runs its bodies, whose inputs are its own last inputs."""

    kind: Literal["call", "branch", "loop", "other"]
    bodies: Sequence[FunctionBody]
    """For a branch, then and else. For a loop, the last is the one whose outputs start with the next state."""
    state_from: int = 0
    """For a loop, the place of the first input that is state."""


@dataclass(slots=True)
class FileNode:
    name: str
    op_type: str
    inputs: Sequence[TensorKey | None]
    """None for an optional one that is left out."""
    outputs: Sequence[TensorKey | None]
    rule: OpRule
    attributes: Mapping[str, Any] = field(default_factory=dict)
    flow: BodyFlow | None = None
    last_resort: Callable[["OpCall"], Sequence[DeclaredTensor]] | None = None
    """A slow way to the outputs, taken when neither the rule nor the file tells them."""


@dataclass(slots=True)
class OpCall:
    """A node with what is known of its tensors. Rules read it by the inputs' places."""

    node: FileNode
    inputs: Sequence[KnownTensor | None]
    outputs: Sequence[KnownTensor] = ()
    """Empty until their shapes are settled."""

    @property
    def places(self) -> list[int]:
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
        """`compute` of these inputs (by default all), if their values are known and `shape` is small; else `shape`."""
        arrays = [self.input(place).data for place in places or self.places]
        if any(each is None for each in arrays) or not is_small(shape):
            return tuple(shape)
        return np.asarray(compute(*arrays))

    def view(self, change: Callable[[Values], Any]) -> Deduced:
        """For a numpy operation that copies nothing: its result on the first input's values, or else on its shape."""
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
