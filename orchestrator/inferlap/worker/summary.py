"""A case's row in `summary`, and the metrics of its timing."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import UTC, datetime
from statistics import fmean, median

import numpy as np

from inferlap import __version__
from inferlap.analysis.operators import uncounted_types
from inferlap.job import ALL_THREADS, TIMING, Case
from inferlap.store.tables import FORMAT_VERSION, HostRow, MetricRow, SummaryRow
from inferlap.worker.series import Series


def unmeasured(case: Case, sweep_id: str, host: HostRow, status: str, error: str | None) -> SummaryRow:
    """What is known of a case before it runs."""
    row = SummaryRow(
        sweep_id=sweep_id,
        host=host.host,
        case_id=case.case_id,
        model=case.model.name,
        model_sha256=case.model.bundle.sha256,
        model_bytes=case.model.bundle.size_bytes,
        backend=case.backend,
        device=case.device,
        threads=None if case.threads == ALL_THREADS else case.threads,
        batch=case.request.batch,
        settings=case.settings,
        axes=json.dumps(dict(case.axes), ensure_ascii=False),
        tags=json.dumps(dict(case.tags), ensure_ascii=False),
        host_kind=host.host_kind,
        started_at=datetime.now(UTC),
        source="measured",
        inferlap_version=__version__,
        format_version=FORMAT_VERSION,
        status=status,
        error=error,
        warnings=[],
    )
    return budgeted(row, case.budget)


def budgeted(row: SummaryRow, budget: Mapping[str, float]) -> SummaryRow:
    """A limit on a figure that is missing is not met: a gate must not pass on nothing."""
    if not budget:
        return replace(row, budget=None, within_budget=None)
    within = all((value := getattr(row, name)) is not None and value <= limit for name, limit in budget.items())
    return replace(row, budget=json.dumps(dict(budget)), within_budget=within if row.status == "ok" else None)


def with_graph(row: SummaryRow, series: Series) -> SummaryRow:
    row = replace(row, threads=series.bench.order.setup.threads)
    if not (graph := series.bench.graph):
        return row
    return replace(row, macs=graph.macs, flops=graph.flops, macs_lower_bound=bool(uncounted_types(graph)))


def with_timing(row: SummaryRow, series: Series) -> SummaryRow:
    loads = [trial.loaded for trial in series.trials if trial.loaded]
    ends = [trial.finished for trial in series.trials if trial.finished]
    usages = [taken.timed.usage for trial in series.trials for taken in trial.turns]
    warmups_ns = [ns for trial in series.trials for ns in trial.warmup_ns]
    ran, latency = ends[0].ran, series.latency()
    measured_us = np.array(series.measured_ns()) / 1000
    p50_us, p90_us, p99_us = np.percentile(measured_us, [50, 90, 99]).tolist()
    return replace(
        row,
        runtime_version=ran.runtime_version,
        ran_on=ran.ran_on,
        delegated_share=ran.delegated_share,
        partitions=ran.partitions,
        batch=loads[0].batch,
        input_shapes=json.dumps(dict(loads[0].shapes), ensure_ascii=False),
        latency_us=latency.ns / 1000,
        latency_low_us=latency.low_ns and latency.low_ns / 1000,
        latency_high_us=latency.high_ns and latency.high_ns / 1000,
        estimate=latency.estimate,
        count=len(measured_us),
        min_us=float(measured_us.min()),
        max_us=max(taken.timed.slowest_ns for trial in series.trials for taken in trial.turns) / 1000,
        mean_us=float(measured_us.mean()),
        std_us=float(measured_us.std()),
        p50_us=p50_us,
        p90_us=p90_us,
        p99_us=p99_us,
        quiet_share=float(series.turns().quiet.mean()) if series.bench.case.protocol.loop == "turns" else None,
        rounds=len(series.trials),
        stop_reason=series.stop_reason,
        init_us=median(load.init_ns for load in loads) / 1000,
        first_us=median(load.first_ns for load in loads) / 1000,
        warmup_us=fmean(warmups_ns) / 1000 if warmups_ns else None,
        cpu_utilization=sum(usage.cpu_ns for usage in usages) / sum(usage.wall_ns for usage in usages),
        peak_rss_bytes=int(median(end.peak_rss_bytes for end in ends)),
        model_rss_bytes=int(
            median(max(0, b.peak_rss_bytes - a.base_rss_bytes) for a, b in zip(loads, ends, strict=True))
        ),
        flops_per_s=row.flops / latency.ns * 1e9 if row.flops is not None else None,
    )


def timing_metrics(series: Series, row: SummaryRow) -> Iterator[MetricRow]:
    loads = [trial.loaded for trial in series.trials if trial.loaded]
    grown_bytes = median(load.init_rss_bytes - load.base_rss_bytes for load in loads)
    yield MetricRow(
        kind=TIMING, name="init_rss_bytes", value=grown_bytes, unit="bytes", note="Before the first inference."
    )
    reported = [metric for trial in series.trials if trial.finished for metric in trial.finished.metrics]
    for name, first in {metric.name: metric for metric in reported}.items():
        value = float(median(metric.value for metric in reported if metric.name == name))
        yield MetricRow(kind=TIMING, name=name, value=value, unit=first.unit)
        if first.rate and row.latency_us:
            yield MetricRow(kind=TIMING, name=first.rate, value=value / row.latency_us * 1e6, unit=f"{first.unit}/s")
