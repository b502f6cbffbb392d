"""What a reader must know before trusting a case's figures, each under a short code."""

from collections.abc import Iterator

from inferlap.analysis.operators import uncounted_types
from inferlap.store.tables import SummaryRow
from inferlap.worker import machine
from inferlap.worker.machine import Climate
from inferlap.worker.series import Series

_DRIFT = 1.10


def of(series: Series, row: SummaryRow, climate_before: Climate) -> dict[str, str]:
    trial = series.trials[0]
    assert trial.loaded and trial.finished
    return {
        **trial.loaded.warnings,
        **trial.finished.ran.warnings,
        **dict(_of_timing(series, row)),
        **dict(_of_machine(series, climate_before, trial.finished.nice)),
        **dict(_of_graph(series)),
        **series.bench.warnings,
    }


def _of_timing(series: Series, row: SummaryRow) -> Iterator[tuple[str, str]]:
    case = series.bench.case
    if row.estimate == "all" and series.on_own_cores:
        yield "noisy", "Too few turns were quiet, so the latency is over all turns, and its interval is wider."
    elif row.estimate == "all" and case.protocol.loop == "turns":
        yield "accelerator", "The device's noise cannot be seen from here, so the latency is over all turns."
    if row.rounds == 1 and row.latency_low_us is not None:
        yield "one_process", "The interval comes from one process, so it leaves out how processes differ."
    if case.protocol.loop == "sustained" and (drift := series.drift()) > _DRIFT:
        yield "slowed", f"The last fifth ran {drift - 1:.0%} slower than the first: throttling, or a busy neighbour."
    if series.bench.order.backend.exclusive(case.device, case.options):
        yield "unpaired", "Only one process can hold this device, so the case ran alone and has no ratio."


def _of_machine(series: Series, climate_before: Climate, nice: int) -> Iterator[tuple[str, str]]:
    order = series.bench.order
    if order.setup.threads > len(order.cpus):
        cores = "1 usable core" if len(order.cpus) == 1 else f"{len(order.cpus)} usable cores"
        yield "oversubscribed", f"{order.setup.threads} threads shared {cores}. Give fewer threads, or more cores."
    if sign := machine.throttling([climate_before, *(trial.climate for trial in series.trials)]):
        yield "throttled", f"{sign} The figures depend on the cooling."
    if nice > 0:
        yield "priority", f"The trials ran at nice {nice}, so any busy process slows them. Start inferlap at nice 0."


def _of_graph(series: Series) -> Iterator[tuple[str, str]]:
    if not (graph := series.bench.graph):
        return
    if graph.empty_outputs:
        yield "empty", "Every output is empty, so this is not the time of a real inference. Give larger inputs."
    if branching := sorted({each.op_type for each in graph.operators if each.control_flow}):
        yield "control_flow", f"The model has control flow ({', '.join(branching)}): its time depends on the inputs."
    elif graph.sized_by_values:
        yield "control_flow", "The inputs' values decide the sizes of tensors, and so the time. Give real inputs."
    if uncounted := uncounted_types(graph):
        listed = ", ".join(f"{op_type} ×{count}" for op_type, count in uncounted.most_common(5))
        yield "lower_bound", f"MACs and FLOPs are a lower bound: they leave out {listed}."
