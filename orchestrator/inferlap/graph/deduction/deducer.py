"""Follows shapes and small values through a model, node by node, without running it."""

from collections import ChainMap, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, repeat, zip_longest
from math import prod
from typing import TypeVar

import numpy as np

from inferlap.graph import uses
from inferlap.graph.deduction.nodes import (
    MAX_RANK,
    NUMPY_DTYPES,
    BodyFlow,
    DeclaredShape,
    DeclaredTensor,
    Deduced,
    FileNode,
    FunctionBody,
    KnownTensor,
    OpCall,
    Origins,
    TensorKey,
    Undeducible,
    check_node_count,
    is_small,
)
from inferlap.graph.formulas import size_bytes, total
from inferlap.graph.inputs import Shape, Use, is_placeholder

_MAX_ELEMENTS, _MAX_FLOPS = 2**44, 2**56
"""Only a damaged file passes these, and its figures would overflow the tables' integers."""

_INTEGERS = (int, np.integer)
_NO_ORIGINS: Origins = frozenset()

Answer = TypeVar("Answer")


def _ask(question: Callable[[OpCall], Answer] | None, call: OpCall) -> Answer | None:
    """The answer of one of a rule's functions, or None if the rule has no such function or it cannot tell.

    Shapes and attributes come from the file and the user, so ones that do not fit each other are no fault here.
    """
    try:
        return question(call) if question else None
    except (Undeducible, ValueError, LookupError, TypeError, ArithmeticError):
        return None


_Scope = ChainMap[TensorKey, KnownTensor]
"""The tensors that a body can read: its own first, then those of the bodies around it."""


@dataclass(slots=True)
class DeducedNode:
    """A node whose outputs and work have been deduced."""

    call: OpCall
    macs: int | None
    flops: int | None
    inner: Sequence[KnownTensor] = ()
    """The tensors that its bodies read but do not compute: their weights, and what they take from outside."""
    control_flow: bool = False
    random_types: tuple[str, ...] = ()


@dataclass(frozen=True)
class DeducedBody:
    """A body whose nodes have all been deduced, for one set of inputs."""

    inputs: Sequence[KnownTensor | None]
    nodes: Sequence[DeducedNode]
    outputs: Sequence[KnownTensor]


class ShapeDeducer:
    """Walks a model once, applying each node's rule, and notes what the operators need of the model's inputs."""

    def __init__(self, sizes: Mapping[str, int]) -> None:
        """`sizes` are those of the free dimensions, by their names in the file."""
        self.uses: defaultdict[int, list[Use]] = defaultdict(list)
        """What operators need of each of the model's inputs, by its place."""
        self.declarations_hold = True
        self._calls = 0
        self._sizes = sizes
        self._ends: set[str] = set()
        self._placeholders: dict[str, int] = {}

    def model(self, body: FunctionBody, inputs: Sequence[KnownTensor]) -> DeducedBody:
        """Deduces the model's main function from these inputs."""
        self._ends = {body.declared[key].name for key in (*body.inputs, *body.outputs)}
        with np.errstate(all="ignore"):
            return self._body(body, inputs, ChainMap())

    def _body(self, body: FunctionBody, inputs: Sequence[KnownTensor | None], outer: _Scope) -> DeducedBody:
        scope = outer.new_child(dict(body.stored))
        for key, known in zip(body.inputs, inputs, strict=True):
            if known is not None:
                scope[key] = known
                self._check(body.declared.get(key), known.shape)
        nodes = [self._node(node, body, scope) for node in body.nodes]
        return DeducedBody(inputs, nodes, [self._find(key, body, scope) for key in body.outputs])

    def _find(self, key: TensorKey, body: FunctionBody, scope: _Scope) -> KnownTensor:
        if known := scope.maps[0].get(key):  # Nearly every tensor is the body's own, and a ChainMap's lookup is slow.
            return known
        if key not in scope:
            declared = body.declared.get(key) or DeclaredTensor(str(key))
            scope[key] = KnownTensor(declared.name, declared.dtype or "unknown", self._declared_shape(declared))
        return scope[key]

    def _check(self, declared: DeclaredTensor | None, shape: Shape | None) -> None:
        """Stops trusting the file's declared shapes once one is contradicted, as by a new batch size."""
        if declared and declared.shape is not None and shape is not None:
            if declared.shape == shape:
                return
            for dim, size in zip_longest(declared.shape, shape, fillvalue=-1):
                if isinstance(dim, str) and is_placeholder(dim) and declared.name not in self._ends:
                    # A runtime takes even `?` for one size, and gives inner tensors that have it the same memory.
                    dim = self._placeholders.setdefault(dim, size)
                if isinstance(dim, int) and dim != size:
                    self.declarations_hold = False

    def _declared_shape(self, declared: DeclaredTensor) -> Shape | None:
        if declared.shape is None or not self.declarations_hold:
            return None
        return _valid(tuple(self._sizes.get(dim) if isinstance(dim, str) else dim for dim in declared.shape))

    def _node(self, node: FileNode, body: FunctionBody, scope: _Scope) -> DeducedNode:
        self._calls += 1
        check_node_count(self._calls)
        call = OpCall(node, [None if key is None else self._find(key, body, scope) for key in node.inputs])
        declared = [body.declared.get(key) or DeclaredTensor(str(key or "")) for key in node.outputs]
        if node.rule.uses and any(each and (each.origins or each.knobs) for each in call.inputs):
            self._note_uses(call)
        deduced = self._flow(call, node.flow, declared, scope) if node.flow else self._plain(call, declared)
        if node.rule.draws and _ask(node.rule.draws, call):
            deduced.random_types = (node.op_type,)
        knobs = _knobs(chain(call.inputs, deduced.inner)) if node.rule.reads_values else None
        for key, output in zip(node.outputs, call.outputs, strict=True):
            if knobs and not (node.flow and node.flow.kind == "call"):
                output.knobs = knobs
            if key is not None:
                scope.maps[0][key] = output
        return deduced

    def _note_uses(self, call: OpCall) -> None:
        for place, use in (_ask(call.node.rule.uses, call) or {}).items():
            if not call.has(place):
                continue
            for source, offset in call.input(place).origins:
                if shifted := uses.before_shift(use, offset):
                    self.uses[source].append(shifted)
            if indirect := uses.of_knob(use):
                for source in call.input(place).knobs:
                    self.uses[source].append(indirect)

    def _plain(self, call: OpCall, declared: Sequence[DeclaredTensor]) -> DeducedNode:
        rule = call.node.rule
        found = _ask(rule.shapes, call)
        results = found if isinstance(found, list) else [found]
        first = call.input(0).dtype if call.has(0) else "unknown"
        dtypes = _ask(rule.dtypes, call) or [first]
        if rule.shapes is None and any(self._declared_shape(each) is None for each in declared):
            inferred = _ask(call.node.last_resort, call) or ()
            results = [_valid(each.shape) for each in inferred]
            dtypes = [each.dtype or "unknown" for each in inferred] or dtypes
        constant = not rule.varies and all(each.constant for each in call.inputs if each)
        origins = _ask(rule.origins, call) or _NO_ORIGINS
        outputs = []
        for place, each in enumerate(declared):
            result = results[place] if place < len(results) else None
            known = self._output(each, each.dtype or dtypes[min(place, len(dtypes) - 1)], result)
            known.constant, known.dequantized, known.origins = constant, rule.dequantizes and not constant, origins
            if constant:
                _inherit_storage(call, known)
            outputs.append(known)
        call.outputs = outputs
        if constant and not rule.multiplies:
            return DeducedNode(call, 0, 0)  # Runtimes compute weights once, while they load.
        if (cost := _ask(rule.cost, call)) and 0 <= cost.macs <= cost.flops <= _MAX_FLOPS:
            return DeducedNode(call, cost.macs, cost.flops)
        return DeducedNode(call, None if rule.multiplies else 0, None)

    def _output(self, declared: DeclaredTensor, dtype: str, found: Deduced) -> KnownTensor:
        shape = _valid(found.shape if isinstance(found, np.ndarray) else found)
        self._check(declared, shape)
        if shape is None:
            return KnownTensor(declared.name, dtype, self._declared_shape(declared))
        if isinstance(found, np.ndarray) and dtype in NUMPY_DTYPES and is_small(shape) and found.dtype.kind in "biuf":
            return KnownTensor(declared.name, dtype, shape, found.astype(dtype))
        return KnownTensor(declared.name, dtype, shape)

    def _flow(self, call: OpCall, flow: BodyFlow, declared: Sequence[DeclaredTensor], scope: _Scope) -> DeducedNode:
        taken = _ask(lambda call: bool(call.data().item()), call) if flow.kind == "branch" else None
        if taken is not None:
            flow = replace(flow, bodies=[flow.bodies[0 if taken else 1]])
        bodies = [self._enter(call, flow, body, scope) for body in flow.bodies]
        outputs = []
        for each, result in zip(declared, chain(_flow_results(call, flow, bodies), repeat(None)), strict=False):
            found = result.deduced if result else None
            known = self._output(each, each.dtype or (result.dtype if result else "unknown"), found)
            if result and flow.kind == "call":
                known = replace(result, name=known.name, dtype=known.dtype, shape=known.shape)
            outputs.append(known)
        call.outputs, inner = outputs, _read_within(bodies)
        random_types = tuple({kind for walked in bodies for each in walked.nodes for kind in each.random_types})
        if not flow.runs_once:
            return DeducedNode(call, None, None, inner, True, random_types)
        nodes = bodies[0].nodes
        macs, flops = total([each.macs for each in nodes]), total([each.flops for each in nodes])
        control_flow = flow.kind == "branch" or any(each.control_flow for each in nodes)
        return DeducedNode(call, macs, flops, inner, control_flow, random_types)

    def _enter(self, call: OpCall, flow: BodyFlow, body: FunctionBody, scope: _Scope) -> DeducedBody:
        given = list(call.inputs[max(len(call.inputs) - len(body.inputs), 0) :])
        given += [None] * (len(body.inputs) - len(given))
        if flow.kind == "call":
            return self._body(body, given, ChainMap())
        inputs: list[KnownTensor | None] = []
        for key, known in zip(body.inputs, given, strict=True):
            if known is None or flow.kind == "other":
                inputs.append(self._find(key, body, ChainMap()))
            else:
                # A loop's values change from one pass to the next.
                inputs.append(known if flow.kind == "branch" else replace(known, data=None, constant=False))
        if flow.runs_once:
            return self._body(body, inputs, scope)
        # The branch that is not taken may not fit these shapes, which says nothing of the declarations outside it.
        held = self.declarations_hold
        walked = self._body(body, inputs, scope)
        self.declarations_hold = held
        return walked


def _flow_results(call: OpCall, flow: BodyFlow, bodies: Sequence[DeducedBody]) -> Sequence[KnownTensor | None]:
    if flow.runs_once:
        return bodies[0].outputs
    if flow.kind == "branch":
        pairs = zip(bodies[0].outputs, bodies[1].outputs, strict=False)
        return [KnownTensor("", one.dtype, one.shape if one.shape == other.shape else None) for one, other in pairs]
    state = list(zip(call.inputs[flow.state_from :], bodies[-1].outputs, strict=False)) if flow.kind == "loop" else []
    steady = all(before and before.shape == after.shape for before, after in state)
    return [KnownTensor("", after.dtype, after.shape if steady else None) for _, after in state]


def _read_within(bodies: Sequence[DeducedBody]) -> list[KnownTensor]:
    nodes = [each for walked in bodies for each in walked.nodes if not all(out.constant for out in each.call.outputs)]
    computed = {output for each in nodes for output in each.call.outputs}
    passed = {each for walked in bodies for each in walked.inputs}
    read = [known for each in nodes for known in (*each.call.inputs, *each.inner) if known]
    read += [known for walked in bodies for known in walked.outputs]
    return [known for known in dict.fromkeys(read) if known not in computed and known not in passed]


def _knobs(tensors: Iterable[KnownTensor | None]) -> frozenset[int] | None:
    found = [each.knobs for each in tensors if each and each.knobs]
    return frozenset().union(*found) if found else None


def _inherit_storage(call: OpCall, output: KnownTensor) -> None:
    """Notes that a weight is another form of the operator's first input, if it has as many elements.

    A dequantised weight has the size that it has in the file, and keeps it through reshapes and transposes.
    """
    source = next(iter(call.inputs), None)
    if source is None or source.shape is None or output.shape is None or prod(source.shape) != prod(output.shape):
        return
    narrow_bytes = size_bytes(source.dtype, source.shape) if call.node.rule.dequantizes else None
    output.storage, output.stored_bytes = source.storage or source, source.stored_bytes or narrow_bytes


def _valid(dims: DeclaredShape | None) -> Shape | None:
    """The dimensions as a shape, or None unless all are sizes within the limits."""
    if dims is None or len(dims) > MAX_RANK:
        return None
    sizes = tuple([int(dim) for dim in dims if isinstance(dim, _INTEGERS) and dim >= 0])
    return sizes if len(sizes) == len(dims) and prod(filter(None, sizes)) <= _MAX_ELEMENTS else None
