"""Finds the sizes of a decoder's cache that its file leaves free, as onnxruntime-genai does a head's width."""

from collections.abc import Sequence
from dataclasses import replace

from inferlap.graph.deduction.nodes import DeclaredShape
from inferlap.graph.inputs import InputRequest, InputSpec
from inferlap.graph.model import Graph
from inferlap.graph.phases import unsized_dims


def with_cache_widths(
    specs: Sequence[InputSpec], declared_outputs: Sequence[DeclaredShape | None], graph: Graph, request: InputRequest
) -> list[InputSpec]:
    """The inputs, with each such dimension fixed to the size that the operators give it in the outputs."""
    if request.phase is None:
        return list(specs)
    free = {spec.shape[axis] for spec in specs if spec.shape for axis in unsized_dims(spec)} - {None, *request.dims}
    # Nobody gave these a size, so the graph was read with 1. An output of that size has only copied it.
    sizes = {
        dim: size
        for declared, place in zip(declared_outputs, graph.outputs, strict=True)
        for dim, size in zip(declared or (), graph.tensors[place].shape or (), strict=False)
        if dim in free and size > 1
    }
    return [replace(spec, shape=spec.shape and tuple(sizes.get(dim, dim) for dim in spec.shape)) for spec in specs]
