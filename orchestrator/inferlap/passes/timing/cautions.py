"""What a reader must know before trusting a case's figures, each under a short code."""

from collections.abc import Iterator

from inferlap.analysis.latency import Latency
from inferlap.analysis.operators import uncounted_types
from inferlap.graph import Graph
from inferlap.measuring import witness
from inferlap.measuring.cooling import Cooler
from inferlap.measuring.loop import Loop
from inferlap.measuring.series import Series
from inferlap.target.machine import sensors
from inferlap.target.trial.reports import EndReport, LoadReport, UnreadableOutputs

Warnings = Iterator[tuple[str, str]]

_UNSHARED_FACTOR = 2.5
"""A handover takes about 1.6 times a core's read of its own cache where two cores share the next, and else over 3."""
_TELLING_RUNS = 8
"""Cores that were no nearer in this many earlier runs are taken to be as near as they get."""


def of(series: Series, latency: Latency, loop: Loop, climate_before: sensors.Climate) -> dict[str, str]:
    """The warnings of the backend, of the loop, and on the interval, the machine and the graph."""
    first, graph = series.trials[0], series.prepared.graph
    end = first.required(EndReport)
    warnings = {
        **first.required(LoadReport).warnings,
        **end.ran.warnings,
        **loop.warnings(series, latency),
        **dict(_of_interval(series, latency)),
        **dict(_of_machine(series, climate_before, end.nice)),
        **dict(_of_graph(graph) if graph else ()),
        **series.prepared.warnings,
    }
    if unreadable := first.report(UnreadableOutputs):
        warnings["unchecked"] = f"The outputs could not be read for the output check: {unreadable.reason}"
    if not all(trial.closed for trial in series.trials):
        warnings["close"] = "The backend failed to close the model, or took too long, so a device may still hold it."
    return warnings


def of_heat(cooler: Cooler) -> dict[str, str]:
    """The warning for a cohort that could not wait for its device to cool."""
    if not cooler.hot_rounds:
        return {}
    return {
        "hot": f"The device was still hot when the time to cool had run out, so {cooler.hot_rounds} of the rounds "
        "began hot. Cool it better, or raise `target.cool_secs`."
    }


def _of_interval(series: Series, latency: Latency) -> Warnings:
    if latency.low_ns is None:
        return
    if not latency.settled and latency.low_ns < min(series.measured_ns()):
        yield (
            "projected",
            "The interval reaches below the fastest sample. That end is a projection of how much the noise may have "
            "added, and was not measured. Measure again when the machine is quiet.",
        )
    if len(series.trials) == 1:
        yield "one_process", "The interval comes from one process, so it leaves out how processes differ."


def _of_machine(series: Series, climate_before: sensors.Climate, nice: int) -> Warnings:
    cpus, threads = series.prepared.setup.all_cpus, series.prepared.setup.all_threads
    if threads > len(cpus):
        cores = "1 usable core" if len(cpus) == 1 else f"{len(cpus)} usable cores"
        yield "oversubscribed", f"{threads} threads shared {cores}. Give fewer threads, or more cores."
    if (quota := series.prepared.host.cpu_quota) and quota < len(cpus):
        yield (
            "quota",
            f"The container's CPU quota is {quota:g} cores, and this case works on {len(cpus)}. The kernel pauses it "
            "whenever the quota is used up, so it cannot keep up its latency. Give fewer threads, or raise the quota.",
        )
    if distance := _distance(series):
        yield (
            "apart",
            f"{distance} A host may move virtual cores, and a small model then has two speeds, so another run may read "
            "far more or less. Use one thread, or cores that the host pins.",
        )
    if sign := sensors.throttling([climate_before, *(trial.climate for trial in series.trials)]):
        yield "throttled", f"{sign} Improve the cooling or the power supply, and measure again."
    if nice > 0:
        yield "priority", f"The trials ran at nice {nice}, so any busy process slows them. Start inferlap at nice 0."


def _distance(series: Series) -> str | None:
    """What shows that the cores were apart: their own better moments or, while few runs are remembered, a guess."""
    if factor := witness.distance(series.testimonies()):
        return f"For most of this run the cores took {factor:.1f}× as long to pass data to each other as at their best."
    handover, is_virtual = series.prepared.witness.handover, "VM" in (series.prepared.host.virtualisation or "")
    readings = (turn.after for trial in series.trials for turn in trial.turns if turn.after)
    if not is_virtual or not (rereads_ns := [each.reread_ns for each in readings if each.reread_ns]):
        return None
    factor = handover.least_ns / min(rereads_ns)
    if factor < _UNSHARED_FACTOR or handover.earlier_runs >= _TELLING_RUNS:
        return None
    return (
        f"The cores took {factor:.1f}× as long to read each other's data as their own, and too few runs are remembered "
        "to tell whether they are ever nearer."
    )


def _of_graph(graph: Graph) -> Warnings:
    if graph.empty_outputs:
        yield "empty", "Every output is empty, so this is not the time of a real inference. Give larger inputs."
    if branching := sorted({each.op_type for each in graph.operators if each.control_flow}):
        yield "control_flow", f"The model has control flow ({', '.join(branching)}): its time depends on the inputs."
    elif graph.sized_by_values:
        yield "control_flow", "The inputs' values decide the sizes of tensors, and so the time. Give real inputs."
    if uncounted := uncounted_types(graph):
        listed = ", ".join(f"{op_type} ×{count}" for op_type, count in uncounted.most_common(5))
        yield "lower_bound", f"MACs and FLOPs are a lower bound: they leave out {listed}."
