"""The rows that come of the ops pass's trial: operators, kernels and metrics."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from inferlap.analysis import layers, operators, roofline
from inferlap.backend import Profile, Step
from inferlap.errors import Unsupported
from inferlap.graph import Graph
from inferlap.job import OPS, MemoryLevel
from inferlap.measuring.cases import PreparedCase
from inferlap.measuring.passes import Findings
from inferlap.measuring.trials import TrialRecord
from inferlap.passes.ops.profiling import StepTimes, step_times
from inferlap.passes.ops.program import MemoryReport
from inferlap.passes.steps import NOT_RUN, op_indices
from inferlap.store.tables import CaseRow, KernelRow, MetricRow, OpRow
from inferlap.target.faults import Fault
from inferlap.target.machine import roof, topology
from inferlap.target.trial.reports import EndReport

_AGREEMENT = 0.25
"""Beyond this share of the plain time, the operators' sum comes with a warning."""
_CALL_NS = 10_000
"""A runtime may spend this much of every inference outside any operator."""
_NOT_TIED = "The runtime's steps could not be tied to operators; they are listed last."


def findings(prepared: PreparedCase, trial: TrialRecord) -> Findings:
    """The static figures are kept even where the trial failed."""
    graph = prepared.graph
    levels = prepared.target.ask(topology.memory_levels, prepared.case.memory, prepared.setup.cpus[0])
    rows = _static_rows(graph, levels) if graph else []
    metrics = list(operators.static_metrics(graph)) if graph else []
    metrics += [_metric(f"level_bytes:{each.name}", each.size_bytes, "bytes") for each in levels if each.size_bytes]
    if memory := trial.report(MemoryReport):
        metrics += [_metric(each.name, each.value, each.unit) for each in memory.metrics]
    try:
        profiled = step_times(trial, prepared.witness)
    except Fault as fault:
        rows = [row.with_columns(reason=fault.error) for row in rows]
        failure = f"There are no operator times: {fault.error}"
        return Findings([*rows, *_of_pass(metrics)], {OPS: failure}, failure=failure)

    profile = profiled.profile
    indices = op_indices(profile.steps, prepared.graph)
    rows = _timed_rows(rows, profiled, indices)
    if not trial.required(EndReport).ran.accelerator:  # The roof of the cores says nothing about another device.
        rows = _under_roof(prepared, rows, metrics)
    metrics += _costs(profiled)
    metrics += [_metric(each.name, each.value, each.unit) for each in profile.metrics]
    warnings = {**profile.warnings, **_disagreement(float(profiled.steps_ns.sum()), profiled.plain_ns)}
    found: list[CaseRow] = [*rows, *_kernel_rows(profile, indices), *_of_pass(metrics)]
    return Findings(found, warnings)


def _static_rows(graph: Graph, levels: Sequence[MemoryLevel]) -> list[OpRow]:
    both = zip(operators.static_rows(graph, levels), graph.operators, strict=True)
    return [row.with_columns(**layers.described(graph, operator)) for row, operator in both]


def _timed_rows(static: Sequence[OpRow], profiled: StepTimes, indices: Sequence[int]) -> list[OpRow]:
    steps = profiled.profile.steps
    absence = NOT_RUN if any(step.operators for step in steps) else _NOT_TIED
    rows = {place: row.with_columns(reason=absence) for place, row in enumerate(static)}
    ran = {place for times_ns in profiled.profile.times_ns for place in times_ns}
    for place, (step, index) in enumerate(zip(steps, indices, strict=True)):
        row = rows[index] = rows.get(index) or _own_row(step, index)
        if place not in ran:
            continue
        rows[index] = row.with_columns(
            step=row.step if row.time_us is not None else step.name,
            ran_on=step.ran_on,
            integer=row.integer or step.integer,
            time_us=(row.time_us or 0) + float(profiled.steps_ns[place]) / 1000,
            first_us=(row.first_us or 0) + float(profiled.first_ns[place]) / 1000,
            scratch_bytes=row.scratch_bytes or step.scratch_bytes,
            fused_into=None,
            reason=None,
        )
        for other in step.operators:
            if other < len(static) and rows[other].time_us is None:
                reason = f"Its time is part of operator {index}'s."
                rows[other] = rows[other].with_columns(
                    step=step.name, ran_on=step.ran_on, fused_into=index, reason=reason
                )
    return list(rows.values())


def _own_row(step: Step, index: int) -> OpRow:
    return OpRow(
        op_index=index,
        name=step.name,
        op_type=step.op_type,
        macs=step.macs,
        flops=step.flops,
        input_bytes=step.input_bytes,
        output_bytes=step.output_bytes,
        reason=NOT_RUN,
    )


def _under_roof(prepared: PreparedCase, rows: list[OpRow], metrics: list[MetricRow]) -> list[OpRow]:
    """Places the rows under the roof of the case's cores, and adds that roof to the metrics."""
    if not prepared.graph:
        return rows
    try:
        found = prepared.target.ask(roof.measure, prepared.setup.cpus)
        placed = roofline.place(rows, prepared.graph, found)
        if any(row.roof_share and not row.bound for row in placed):
            found = prepared.target.ask(roof.measure, prepared.setup.cpus, True)
            placed = roofline.place(rows, prepared.graph, found)
    except Unsupported as error:
        metrics.append(MetricRow(name="roof_flops_per_s", unit="FLOP/s", note=str(error)))
        return rows
    caveat = prepared.target.ask(roof.caveat)
    metrics.append(MetricRow(name="roof_flops_per_s", value=found.flops_per_s, unit="FLOP/s", note=caveat))
    metrics.append(_metric("roof_bytes_per_s", found.bytes_per_s, "bytes/s"))
    if prepared.case.request.phase == "decode" and (secs := roofline.least_weights_secs(prepared.graph, found)):
        metrics.append(_metric("roof_weights_us", secs * 1e6, "us"))
    return placed


def _costs(profiled: StepTimes) -> Iterator[MetricRow]:
    yield _metric("ops_plain_us", profiled.plain_ns / 1000, "us")
    if profiled.hooked_ns is None:
        yield MetricRow(name="ops_hooked_us", unit="us", note="The device's clock times only plain inferences.")
    else:
        yield _metric("ops_hooked_us", profiled.hooked_ns / 1000, "us")
    yield _metric("ops_sum_us", profiled.steps_ns.sum() / 1000, "us")
    if profiled.traced:
        yield from _distribution("ops_sum", profiled.traced.steps_ns.sum(axis=1) / 1000)
    if profiled.traced and profiled.hooked_ns is not None:
        yield from _distribution("ops_hooked", np.array(profiled.traced.walls_ns) / 1000)


def _distribution(prefix: str, us: NDArray[np.float64]) -> Iterator[MetricRow]:
    yield _metric(f"{prefix}_count", len(us), "inferences")
    figures = {"first": us[0], "last": us[-1], "min": us.min(), "max": us.max(), "mean": us.mean(), "std": us.std()}
    yield from (_metric(f"{prefix}_{name}_us", value, "us") for name, value in figures.items())


def _disagreement(sum_ns: float, plain_ns: float) -> Mapping[str, str]:
    if abs(sum_ns - plain_ns) <= max(_AGREEMENT * plain_ns, _CALL_NS):
        return {}
    return {"ops_sum": f"The operators' times sum to {sum_ns / plain_ns:.0%} of the plain time. Read them as shares."}


def _kernel_rows(profile: Profile, indices: Sequence[int]) -> Iterator[KernelRow]:
    for launch, kernel in enumerate(profile.kernels):
        yield KernelRow(
            launch=launch,
            op_index=indices[kernel.step],
            kernel=kernel.name,
            time_us=kernel.time_ns / 1000,
            queue_delay_us=None if kernel.queue_delay_ns is None else kernel.queue_delay_ns / 1000,
            global_size=list(kernel.global_size) if kernel.global_size else None,
            local_size=list(kernel.local_size) if kernel.local_size else None,
        )


def _metric(name: str, value: float, unit: str) -> MetricRow:
    return MetricRow(name=name, value=float(value), unit=unit)


def _of_pass(metrics: Sequence[MetricRow]) -> list[MetricRow]:
    return [metric.with_columns(kind=OPS) for metric in metrics]
