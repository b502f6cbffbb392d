"""The columns and rows that a case's own timing trials give."""

import json
from collections.abc import Iterator, Sequence
from statistics import fmean, median
from typing import Any

from inferlap.analysis.latency import Latency
from inferlap.analysis.operators import uncounted_types
from inferlap.job import TIMING
from inferlap.measuring.cases import PreparedCase
from inferlap.measuring.series import Series
from inferlap.measuring.trials import Samples, TrialRecord
from inferlap.measuring.witness import Witness
from inferlap.store.tables import MetricRow, TurnRow
from inferlap.target.rounds import TurnTaken
from inferlap.target.trial.reports import EndReport, LoadReport, TimedTurn, WarmUp

_WITNESSED = (
    "reference_ns",
    "floor_ns",
    "memory_ns",
    "memory_floor_ns",
    "handover_ns",
    "handover_floor_ns",
    "quiet",
    "at_full_clock",
)


def of_graph(prepared: PreparedCase) -> dict[str, Any]:
    """The columns of `summary` that are known even if the trials fail."""
    found: dict[str, Any] = {"threads": prepared.setup.backend_setup.threads}
    if graph := prepared.graph:
        found |= {"macs": graph.macs, "flops": graph.flops, "macs_lower_bound": bool(uncounted_types(graph))}
    return found


def of_timing(series: Series, latency: Latency) -> dict[str, Any]:
    """The columns of `summary` that come from the trials."""
    loads = [trial.required(LoadReport) for trial in series.trials]
    ends = [trial.required(EndReport) for trial in series.trials]
    warmups_ns = [ns for trial in series.trials for ns in trial.required(WarmUp).times_ns]
    turns, testimonies, ran = series.turns(), series.testimonies(), ends[0].ran
    flops = series.prepared.graph.flops if series.prepared.graph else None
    tokens = next((each.value for each in ends[0].metrics if each.name == "tokens"), None)
    grown_bytes = (max(0, end.peak_rss_bytes - load.base_rss_bytes) for load, end in zip(loads, ends, strict=True))
    measured_ns = series.measured_ns()
    return _of_samples(measured_ns) | {
        "runtime_version": ran.runtime_version,
        "ran_on": ran.ran_on,
        "delegated_share": ran.delegated_share,
        "partitions": ran.partitions,
        "batch": loads[0].batch,
        "input_shapes": json.dumps(dict(loads[0].shapes), ensure_ascii=False),
        "latency_us": latency.ns / 1000,
        "latency_low_us": latency.low_ns and latency.low_ns / 1000,
        "latency_high_us": latency.high_ns and latency.high_ns / 1000,
        "latency_low_projected": latency.low_ns and latency.low_ns < min(measured_ns),
        "estimate": latency.estimate,
        "items_per_s": (loads[0].batch or 1) / latency.ns * 1e9,
        "max_us": max(turn.slowest_ns for turn in turns) / 1000,
        "quiet_share": fmean(each.quiet for each in testimonies) if testimonies else None,
        "rounds": len(series.trials),
        "stop_reason": series.stop_reason,
        "init_us": median(load.init_ns for load in loads) / 1000,
        "first_us": median(load.first_ns for load in loads) / 1000,
        "warmup_us": fmean(warmups_ns) / 1000 if warmups_ns else None,
        "cpu_utilization": sum(turn.usage.cpu_ns for turn in turns) / sum(turn.usage.wall_ns for turn in turns),
        "peak_rss_bytes": int(median(end.peak_rss_bytes for end in ends)),
        "model_rss_bytes": int(median(grown_bytes)),
        "tokens_per_s": tokens and tokens / latency.ns * 1e9,
        "flops_per_s": None if flops is None else flops / latency.ns * 1e9,
    }


def _of_samples(measured_ns: Sequence[int]) -> dict[str, Any]:
    import numpy as np

    ordered_ns = np.sort(measured_ns)
    # numpy's own percentile imports its masked arrays, which would add to every quick run.
    percentiles_ns = np.interp(
        np.multiply([0.5, 0.9, 0.99], len(ordered_ns) - 1), np.arange(len(ordered_ns)), ordered_ns
    )
    times_ns = [ordered_ns[0], ordered_ns.mean(), ordered_ns.std(), *percentiles_ns]
    names = ("min_us", "mean_us", "std_us", "p50_us", "p90_us", "p99_us")
    return {"count": len(ordered_ns)} | {name: float(ns) / 1000 for name, ns in zip(names, times_ns, strict=True)}


def metrics(series: Series, latency: Latency) -> Iterator[MetricRow]:
    """The memory that the load took, and the medians of what the session reported."""
    loads = [trial.required(LoadReport) for trial in series.trials]
    grown_bytes = median(load.init_rss_bytes - load.base_rss_bytes for load in loads)
    note = "Before the first inference."
    yield MetricRow(kind=TIMING, name="init_rss_bytes", value=grown_bytes, unit="bytes", note=note)
    reported = [metric for trial in series.trials for metric in trial.required(EndReport).metrics]
    for name, first in {metric.name: metric for metric in reported}.items():
        value = float(median(metric.value for metric in reported if metric.name == name))
        yield MetricRow(kind=TIMING, name=name, value=value, unit=first.unit)
        if first.rate:
            yield MetricRow(kind=TIMING, name=first.rate, value=value / latency.ns * 1e9, unit=f"{first.unit}/s")


def add_raw_rows(series: Series, began_ns: int) -> None:
    """Gives each trial its turns and samples. This comes before the other passes, whose readings move the floors."""
    witness = series.prepared.witness
    phases = [*((trial, "probe") for trial in series.probes), *((trial, "measured") for trial in series.trials)]
    for trial, phase in phases:
        trial.turn_rows = [_turn_row(number, turn, witness, began_ns) for number, turn in enumerate(trial.turns)]
        trial.samples = list(_samples(trial, phase))


def _turn_row(number: int, turn: TurnTaken, witness: Witness, began_ns: int) -> TurnRow:
    timed: TimedTurn = turn.value
    testimony = witness.judge(turn, timed.usage.preempted_share) if turn.after else None
    return TurnRow(
        turn=number,
        start_ns=timed.began_ns - began_ns,
        wall_ns=timed.usage.wall_ns,
        inferences=timed.inferences,
        max_ns=timed.slowest_ns,
        cpu_ns=timed.usage.cpu_ns,
        preempted_share=timed.usage.preempted_share,
        **{name: getattr(testimony, name) for name in _WITNESSED if testimony},
        **timed.columns,
    )


def _samples(trial: TrialRecord, phase: str) -> Iterator[Samples]:
    if load := trial.report(LoadReport):
        yield None, "first", [load.first_ns], {}
    if warm_up := trial.report(WarmUp):
        yield None, "warmup", warm_up.times_ns, {}
    for number, turn in enumerate(trial.turns):
        yield number, "rewarm", turn.value.rewarm_ns, {}
        yield number, phase, turn.value.measured_ns, turn.value.sample_columns
