"""Gathers all that a model's file tells without a run, for `inferlap inspect`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from inferlap.analysis.operators import static_columns, static_metrics, uncounted_types
from inferlap.graph import Graph, InputRequest, Shape, Use
from inferlap.graph.guesses import shape_keys, value_keys
from inferlap.job import MemoryLevel, Model


@dataclass(frozen=True)
class InspectedOutput:
    """An output of the model, at the inspected input shapes."""

    name: str
    dtype: str
    shape: Shape | None


@dataclass(frozen=True)
class InspectedInput(InspectedOutput):
    """An input of the model: the shape that was inspected, what the file declares, and its valid values."""

    declared_shape: tuple[int | str | None, ...] | None
    shape_guessed: bool
    """Whether it has a free dimension, other than the batch, whose size nobody gave."""
    aliases: tuple[str, ...]
    use: Use | None


@dataclass(frozen=True)
class Inspection:
    """A model's static figures. The fields are the keys of `inferlap inspect --json`."""

    model: str
    format: str
    model_bytes: int
    macs: int | None
    flops: int | None
    macs_lower_bound: bool
    uncounted: Mapping[str, int]
    """How many operators of each type have no count of MACs."""
    control_flow: bool
    empty_outputs: bool
    shape_keys: Sequence[str]
    """The overrides that would choose the dimensions that were guessed, each with the guess as its value."""
    value_keys: Sequence[str]
    """The same for the guessed values on which the work depends."""
    weight_bytes: int | None
    live_peak_bytes: int | None
    dram_bytes: int | None
    levels: Sequence[MemoryLevel]
    inputs: Sequence[InspectedInput]
    outputs: Sequence[InspectedOutput]
    operators: Sequence[Mapping[str, Any]]
    """The static columns of the table `ops`, and `output_shape`, which is the first output's."""


def inspect(model: Model, graph: Graph, request: InputRequest, levels: Sequence[MemoryLevel]) -> Inspection:
    """The static figures of a graph that was read with `request`, fitted to these memory levels."""
    operators: list[dict[str, Any]] = [
        columns | {"output_shape": graph.tensors[operator.outputs[0]].shape if operator.outputs else None}
        for columns, operator in zip(static_columns(graph, levels), graph.operators, strict=True)
    ]
    totals = {each.name: None if each.value is None else int(each.value) for each in static_metrics(graph)}
    uncounted = uncounted_types(graph)
    traffic, guessed = [each["dram_bytes"] for each in operators], request.guessed(graph.input_specs)
    return Inspection(
        model=model.name,
        format=model.format,
        model_bytes=model.bundle.size_bytes,
        macs=graph.macs,
        flops=graph.flops,
        macs_lower_bound=bool(uncounted),
        uncounted=dict(uncounted),
        control_flow=any(operator.control_flow for operator in graph.operators),
        empty_outputs=graph.empty_outputs,
        shape_keys=shape_keys(graph.input_specs, request),
        value_keys=value_keys(graph.input_specs, request),
        weight_bytes=totals["weight_bytes"],
        live_peak_bytes=totals["live_peak_bytes"],
        dram_bytes=None if None in traffic else sum(filter(None, traffic)),
        levels=levels,
        inputs=[
            InspectedInput(
                spec.name, spec.dtype, graph.tensors[place].shape, spec.shape, spec in guessed, spec.aliases, spec.use
            )
            for spec, place in zip(graph.input_specs, graph.inputs, strict=True)
        ],
        outputs=[
            InspectedOutput(each.name, each.dtype, each.shape) for each in map(graph.tensors.__getitem__, graph.outputs)
        ],
        operators=operators,
    )
