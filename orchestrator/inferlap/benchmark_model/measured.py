"""Reads the figures that the tools print out of a case's results folder."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from inferlap.benchmark_model.logs import OperatorLine
from inferlap.benchmark_model.stats import Stats
from inferlap.errors import InferlapError
from inferlap.report.reading.rows import rows_of
from inferlap.store.reading import Results
from inferlap.store.tables import MetricRow, OpRow, SummaryRow, TrialRow

_STATS_SUFFIXES = ("first_us", "last_us", "min_us", "max_us", "mean_us", "std_us")


@dataclass(frozen=True)
class MeasuredRun:
    """The figures of the one case that `benchmark-model` measured. `plain` is its untraced loop."""

    row: SummaryRow
    warmup: Stats | None
    plain: Stats
    ops: Sequence[OpRow]
    metrics: Mapping[str, float]
    profile_error: str | None

    def traced(self, name: str) -> Stats | None:
        """Returns the profiled loop's statistics: `ops_hooked` for its wall times, `ops_sum` for its summed nodes."""
        if f"{name}_count" not in self.metrics:
            return None
        first, last, low, high, mean, std = (self.metrics[f"{name}_{suffix}"] for suffix in _STATS_SUFFIXES)
        return Stats(int(self.metrics[f"{name}_count"]), first, last, low, high, mean, std)

    def nodes(self, *, tflite: bool) -> list[OperatorLine]:
        """Returns the timed operators as rows of a tool's table. The .tflite tool numbers them, and shows no memory."""
        timed = [op for op in self.ops if op.time_us is not None]
        nodes = [
            OperatorLine(op.name or "", op.op_type or "", op.first_us or 0, op.time_us or 0, op.output_bytes or 0)
            for op in timed
        ]
        if not tflite:
            return nodes
        return [
            replace(n, name=f"[{n.name}]:{op.op_index}", memory_bytes=0) for n, op in zip(nodes, timed, strict=True)
        ]


def measured(results: Results, case_id: str) -> MeasuredRun:
    """Reads that case's figures. Raises `InferlapError` if it failed."""
    rows = [row for row in rows_of(results["summary"], SummaryRow) if row.case_id == case_id]
    row = rows[-1]
    if row.status != "ok":
        raise InferlapError(f"Benchmarking failed: {row.error}")
    samples = results.read("samples", ["case_id", "phase", "time_ns"])
    mine = np.asarray(samples["case_id"].to_numpy() == case_id)
    phases, times_us = samples["phase"].to_numpy()[mine], samples["time_ns"].to_numpy()[mine] / 1000
    warmup_us = times_us[phases != "measured"]
    metrics = rows_of(results["metrics"], MetricRow)
    errors = (each.error for each in rows_of(results["trials"], TrialRow) if each.case_id == case_id and each.error)
    return MeasuredRun(
        row,
        Stats.of(warmup_us) if len(warmup_us) else None,
        Stats.of(times_us[phases == "measured"]),
        [op for op in rows_of(results["ops"], OpRow) if op.case_id == case_id],
        {each.name: each.value for each in metrics if each.case_id == case_id and each.name and each.value is not None},
        next(errors, None),
    )
