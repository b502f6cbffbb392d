"""Turns a reader's nodes into the `Graph` at the requested shapes."""

from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from inferlap.graph import batches, uses
from inferlap.graph.deduction import encodings
from inferlap.graph.deduction.deducer import DeducedBody, DeducedNode, ShapeDeducer
from inferlap.graph.deduction.nodes import NUMPY_DTYPES, FunctionBody, KnownTensor, Values, is_small
from inferlap.graph.formulas import DTYPE_BITS, size_bytes
from inferlap.graph.inputs import InputRequest, InputSpec, Shape, Use, is_placeholder, shared_dims
from inferlap.graph.model import Graph, Operator, Tensor

_NARROW_INTEGERS = frozenset(dtype for dtype, bits in DTYPE_BITS.items() if "int" in dtype and bits <= 16)


def assemble(body: FunctionBody, specs: Sequence[InputSpec], request: InputRequest) -> Graph:
    """The graph of a model's main function. `specs` are in the order of the body's inputs, and have no `use` yet."""
    specs = batches.judged(specs, request, lambda shapes: _deduce(body, specs, shapes, {})[0])
    shapes = request.shapes(specs)
    graph, needs = _deduce(body, specs, shapes, {})
    steps = _sequence_length(specs, shapes)
    specs = [
        replace(spec, use=uses.settle(spec, shapes[spec.name], needs[place], steps))
        for place, spec in enumerate(graph.input_specs)
    ]
    # Only the first pass tells which inputs are shapes or conditions, and so what values they will be given.
    values = {spec.name: value for spec in specs if (value := fed_value(spec, shapes[spec.name], request)) is not None}
    return _deduce(body, specs, shapes, values)[0] if values else replace(graph, input_specs=tuple(specs))


def _deduce(
    body: FunctionBody, specs: Sequence[InputSpec], shapes: Mapping[str, Shape], values: Mapping[str, Values]
) -> tuple[Graph, Mapping[int, Sequence[Use]]]:
    """The graph for these inputs, and what its operators need of each input, by its place."""
    inputs = [
        KnownTensor(
            spec.name,
            spec.dtype,
            shapes[spec.name],
            values.get(spec.name),
            origins=frozenset({(place, 0)}),
            knobs=frozenset([place] if uses.is_knob(spec, specs, shapes[spec.name]) else []),
        )
        for place, spec in enumerate(specs)
    ]
    names = {name for name in shared_dims(specs) if not is_placeholder(name)}
    dims = (pair for spec in specs for pair in zip(spec.shape or (), shapes[spec.name], strict=False))
    deducer = ShapeDeducer({str(dim): size for dim, size in dims if dim in names})
    walked = deducer.model(body, inputs)
    graph = _with_encodings(_graph(specs, inputs, walked), body, inputs, walked)
    return replace(graph, stale_shapes=not deducer.declarations_hold), deducer.uses


def _with_encodings(graph: Graph, body: FunctionBody, inputs: list[KnownTensor], walked: DeducedBody) -> Graph:
    found = encodings.quantisations(body, inputs, walked)
    specs = tuple(
        replace(spec, quantisation=found.get(known), channels_first=encodings.channels_first(known, walked))
        for spec, known in zip(graph.input_specs, inputs, strict=True)
    )
    tensors = list(graph.tensors)
    for place, known in zip(graph.outputs, filter(None, walked.outputs), strict=True):
        tensors[place] = replace(tensors[place], quantisation=found.get(known))
    return replace(graph, input_specs=specs, tensors=tuple(tensors))


def _sequence_length(specs: Sequence[InputSpec], shapes: Mapping[str, Shape]) -> int:
    """The size of the first free dimension that is not a leading one."""
    for spec in specs:
        for dim, size in zip((spec.shape or ())[1:], shapes[spec.name][1:], strict=False):
            if not isinstance(dim, int):
                return size
    return 1


def fed_value(spec: InputSpec, shape: Shape, request: InputRequest) -> Values | None:
    """The values that the trials will feed, for an input on which shapes can depend."""
    value = request.setting(spec).value
    if not request.fills(spec) and spec.use and spec.use.role in uses.SHAPING_ROLES:
        value = spec.use.value
    if value is not None and spec.dtype in NUMPY_DTYPES and is_small(shape):
        # A value that does not fit is reported where the inputs are made.
        with suppress(ValueError, TypeError, OverflowError):
            return np.broadcast_to(np.asarray(value, spec.dtype), shape)
    return None


def _is_integer(deduced: DeducedNode) -> bool:
    """Whether a node computes in integers. Runtimes run one between a dequantise and a quantise that way."""
    for each in (*deduced.call.inputs, *deduced.inner):
        if each and (each.dequantized or each.dtype in _NARROW_INTEGERS):
            return True
    return not any("float" in each.dtype or "complex" in each.dtype for each in deduced.call.outputs)


def _graph(specs: Sequence[InputSpec], inputs: Sequence[KnownTensor], walked: DeducedBody) -> Graph:
    places: dict[KnownTensor, int] = {}

    def locate(tensors: Sequence[KnownTensor | None]) -> tuple[int, ...]:
        return tuple([places.setdefault(each, len(places)) for each in tensors if each])

    input_places = locate(inputs)
    operators = []
    for deduced in walked.nodes:
        call, node = deduced.call, deduced.call.node
        written = [each for key, each in zip(node.outputs, call.outputs, strict=True) if key is not None]
        operator = Operator(
            node.name or (written[0].name if written else node.op_type),
            node.op_type,
            locate([*call.inputs, *deduced.inner]),
            locate(written),
            deduced.macs,
            deduced.flops,
            integer=_is_integer(deduced),
            control_flow=deduced.control_flow,
            access=node.rule.access,
            random_types=deduced.random_types,
            module=node.module,
        )
        operators.append(operator)
    output_places = locate(walked.outputs)
    stores: dict[Hashable, int] = {}
    tensors = tuple(
        Tensor(
            each.name,
            each.dtype,
            each.shape,
            each.stored_bytes or size_bytes(each.dtype, each.shape),
            each.constant,
            storage=str(stores.setdefault(each.storage or each, len(stores))) if each.constant else None,
        )
        for each in places
    )
    return Graph(tuple(specs), tensors, tuple(operators), input_places, output_places)
