"""Tells a batch from the time or the height that leads an input's shape, by what the operators do with it.

A batch keeps its examples apart. So it stays the batch of each convolution and recurrent layer, and reaches an output.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from math import prod

from inferlap.graph.inputs import InputRequest, InputSpec, Shape, batch_axis, is_batch, shared_dims, words_of
from inferlap.graph.model import Graph, Operator

_TRACER = 16_007
"""The size that is tried for a free dimension: a prime, so that it can be followed, and long enough for audio."""
_SLIDES = re.compile("conv(?!ert)|pool", re.IGNORECASE)
_TIME_FIRST = ("LSTM", "GRU", "RNN", "DynamicQuantizeLSTM")
"""The recurrent layers whose batch is their second axis."""
_READS_ONLY_SHAPE = ("shape", "shapen", "size", "rank", "sym_size")
_EXTENTS = frozenset(
    "t time timesteps steps seq sequence len length duration frames tokens h height w width".split()  # noqa: SIM905
)


def judged(
    specs: Sequence[InputSpec], request: InputRequest, graph_at: Callable[[Mapping[str, Shape]], Graph | None]
) -> list[InputSpec]:
    """The specs with their `unbatched_axes`. `graph_at` reads the model at other input shapes, if it takes them."""
    shapes = replace(request, batch=None).shapes(specs)
    # Once the leading dimension is ruled out, the batch may be the second.
    for _ in range(2):
        axes = {spec.name: axis for spec in specs if (axis := _doubtful_axis(spec, specs, shapes)) is not None}
        if not axes:
            break
        traced = {spec.name: _traced(spec, shapes[spec.name], axes.get(spec.name), specs) for spec in specs}
        graph = graph_at(traced)
        ruled_out = {
            spec.name
            for place, spec in enumerate(specs)
            if spec.name in axes and not _counts_examples(spec, axes[spec.name], graph, place)
        }
        if not ruled_out:
            break
        specs = [
            replace(spec, unbatched_axes=(*spec.unbatched_axes, axes[spec.name])) if spec.name in ruled_out else spec
            for spec in specs
        ]
    return list(specs)


def _doubtful_axis(spec: InputSpec, specs: Sequence[InputSpec], shapes: Mapping[str, Shape]) -> int | None:
    """The axis that is taken for the batch only because of its place. A fixed size of 1 leaves nothing to follow."""
    axis = batch_axis(spec, specs)
    if axis is None or axis >= len(shapes[spec.name]):
        return None
    dim = spec.shape[axis] if spec.shape else None
    return None if is_batch(dim) or dim in (0, 1) else axis


def _traced(spec: InputSpec, shape: Shape, axis: int | None, specs: Sequence[InputSpec]) -> Shape:
    """The shape with the tracer on that axis, if it is free, and wherever else the input has a batch's name."""
    names = {each.shape[at] for each in specs if each.shape and (at := batch_axis(each, specs)) is not None}
    linked = {name for name in names & shared_dims(specs) if not is_batch(name)}
    dims = spec.shape if spec.shape and len(spec.shape) == len(shape) else [None] * len(shape)
    return tuple(
        _TRACER if dim in linked or (at == axis and not isinstance(dim, int)) else size
        for at, (dim, size) in enumerate(zip(dims, shape, strict=True))
    )


def _counts_examples(spec: InputSpec, axis: int, graph: Graph | None, place: int) -> bool:
    if graph and (shown := _follow(graph, graph.inputs[place], axis)) is not None:
        return shown
    dim = spec.shape[axis] if spec.shape else None
    return not (isinstance(dim, str) and words_of(dim) & _EXTENTS)


def _follow(graph: Graph, source: int, axis: int) -> bool | None:
    """Whether that axis of the tensor `source` is a batch, or None if the operators allow both."""
    size = (graph.tensors[source].shape or ())[axis]
    reached, carrying = {source}, {source}
    for operator in graph.operators:
        if operator.op_type.lower() in _READS_ONLY_SHAPE or reached.isdisjoint(operator.inputs):
            continue
        read = [shape for place in operator.inputs if place in reached and (shape := graph.tensors[place].shape)]
        if (batch := _batch_of_layer(operator, read)) is not None:
            return batch % size == 0
        if operator.macs and any(shape.count(_TRACER) > 1 for shape in read):
            return False  # Each step meets every other, as in attention.
        reached.update(operator.outputs)
        for place in operator.outputs:
            shape = graph.tensors[place].shape
            if not carrying.isdisjoint(operator.inputs) and (shape is None or prod(shape) % size == 0):
                carrying.add(place)
    return False if reached.intersection(graph.outputs) and carrying.isdisjoint(graph.outputs) else None


def _batch_of_layer(operator: Operator, read: Sequence[Shape]) -> int | None:
    """The batch size of a convolution, a pooling or a recurrent layer that reads tensors of these shapes."""
    data = next((shape for shape in read if len(shape) >= 3), None)
    if data and operator.op_type in _TIME_FIRST:
        return data[1]
    return data[0] if data and _SLIDES.search(operator.op_type) else None
