"""Turns logged runs into the rows of a results folder."""

import hashlib
import json
import re
import uuid
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import isclose
from pathlib import PureWindowsPath
from typing import Any

from inferlap import __version__
from inferlap.benchmark_model.logs import LoggedRun
from inferlap.benchmark_model.stats import Stats
from inferlap.job import OPS, TIMING
from inferlap.store.tables import FORMAT_VERSION, MetricRow, OpRow, Row, SummaryRow

_BACKENDS = {"tflite": "litert", "tensorflow": "tensorflow", None: None}
_DEVICE_FLAGS = {
    "use_gpu": "gpu",
    "use_nnapi": "nnapi",
    "use_legacy_nnapi": "nnapi",
    "use_hexagon": "hexagon",
    "use_coreml": "coreml",
    "external_delegate_path": "external",
}


@dataclass(frozen=True)
class GivenLabels:
    """What the user tells `inferlap import` about the runs, because a log cannot."""

    host: str
    model: str | None = None
    """The model of the runs that name none. If all name the same one, it renames them."""
    tags: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class LoggedTiming:
    """What a log says about its untraced loop. If `mean_us` is None, the log does not reach that loop's end."""

    mean_us: float | None = None
    measured: Stats | None = None
    warmup: Stats | None = None
    doubt: str | None = None


def _timing(run: LoggedRun) -> LoggedTiming:
    """Finds the measured loop. A statistics line names no loop: the closing line tells, or else their order."""
    plain = [loop.stats for loop in run.loops if not loop.traced]
    if run.tool == "tensorflow" and len(plain) == 3:
        plain.pop()
    warmup = plain[0] if len(plain) == 2 else None
    mean_us = run.timings_us.get("mean")
    agreeing = [each for each in plain if each and mean_us and isclose(each.mean, mean_us, rel_tol=1e-5, abs_tol=1)]
    if agreeing:
        # The tool for frozen graphs truncates the mean on its closing line.
        exact = run.tool == "tensorflow" or run.timings_may_be_cut
        return LoggedTiming(agreeing[-1].mean if exact else mean_us, agreeing[-1], warmup)
    by_order = run.tool and (len(plain) == 2 or (len(plain) == 1 and run.loops[-1].traced))
    if by_order and (measured := plain[-1]) and (mean_us is None or run.timings_may_be_cut):
        doubt = "The log ends before the tool's closing line. The mean is that of its second loop."
        return LoggedTiming(measured.mean, measured, warmup, doubt)
    if run.timings_may_be_cut:
        return LoggedTiming(
            mean_us, doubt="The log ends right after the mean, with no line end: check that it is whole."
        )
    if mean_us is not None and by_order and plain[-1]:
        return LoggedTiming(
            mean_us, doubt="The closing line and the statistics line disagree. The mean is the closing line's."
        )
    return LoggedTiming(mean_us, warmup=warmup)


def _model_name(run: LoggedRun) -> str | None:
    # Windows' paths take both kinds of slash.
    return PureWindowsPath(run.parameters.get("graph", "")).name or None


def model_names(logs: Sequence[Sequence[LoggedRun]]) -> set[str | None]:
    """Returns the file names of the runs' models, with None if a run names none."""
    return {_model_name(run) for runs in logs for run in runs}


def _identified(runs: Sequence[LoggedRun]) -> Iterator[tuple[str, LoggedRun]]:
    """Yields each of a log's runs with its `case_id`, which is the same however the log was saved or named.

    A log holds no other identity, so the figures are in the id, with the number of equal runs that came before.
    """
    seen: Counter[str] = Counter()
    for run in runs:
        key = repr((run.tool, sorted(run.parameters.items()), _timing(run).mean_us, [loop.stats for loop in run.loops]))
        yield hashlib.sha256(repr((key, seen[key])).encode()).hexdigest()[:16], run
        seen[key] += 1


def rows(logs: Sequence[Sequence[LoggedRun]], labels: GivenLabels, sweep_id: str) -> Iterator[Row]:
    """Yields the summary, operator and metric rows of every run. A run that several logs hold counts once."""
    renames = labels.model and len(model_names(logs)) == 1
    for case_id, run in dict(each for runs in logs for each in _identified(runs)).items():
        model = labels.model if renames else _model_name(run) or labels.model
        found, cohort_id = _timing(run), uuid.uuid4().hex[:16]
        details: list[OpRow | MetricRow] = [] if run.failed else [*_ops(run), *_metrics(run, found)]
        summary = _summary(run, found, model, labels.tags)
        for row in (summary, *details):
            yield replace(row, sweep_id=sweep_id, host=labels.host, case_id=case_id, cohort_id=cohort_id)


def _summary(run: LoggedRun, found: LoggedTiming, model: str | None, tags: Mapping[str, str]) -> SummaryRow:
    whole: dict[str, Any] = {
        name: int(run.figures[name])
        for name in ("model_bytes", "model_rss_bytes", "peak_rss_bytes", "flops")
        if name in run.figures
    }
    row = SummaryRow(
        model=model,
        backend=_BACKENDS[run.tool],
        device=_device(run),
        ran_on=", ".join(dict.fromkeys(run.delegates)) or None,
        delegated_share=run.figures.get("delegated_share"),
        threads=_threads(run),
        settings=json.dumps({"tool": run.tool, "flags": run.parameters}, sort_keys=True),
        axes="{}",
        tags=json.dumps(tags, sort_keys=True),
        source="imported",
        inferlap_version=__version__,
        format_version=FORMAT_VERSION,
        status="ok",
        warnings=list(_warnings(run, found)),
        init_us=run.timings_us.get("init", run.figures.get("init_us")),
        flops_per_s=run.figures.get("flops_per_s"),
        **whole,
    )
    if found.mean_us is None:
        cause = run.failure or "The log is cut short, or the tool was stopped"
        return replace(row, status="failed", error=f"The run from line {run.line} has no measured loop. {cause}")
    if run.failed:
        return replace(row, status="failed", error=f"The tool failed in the run from line {run.line}. {run.failure}")
    row = replace(
        row,
        latency_us=found.mean_us,
        mean_us=found.mean_us,
        estimate="mean",
        first_us=run.timings_us.get("first", found.warmup.first if found.warmup else None) or None,
        warmup_us=run.timings_us.get("warmup", found.warmup.mean if found.warmup else None) or None,
    )
    if (stats := found.measured) is None:
        return row
    median_us = stats.percentiles[1] if stats.percentiles else None
    return replace(row, count=stats.count, min_us=stats.low, max_us=stats.high, std_us=stats.std, p50_us=median_us)


def _threads(run: LoggedRun) -> int | None:
    """Returns the logged thread count, or None for 0 and -1, which leave it to the runtime."""
    text = run.parameters.get("num_threads", "")
    return int(text) if re.fullmatch(r"[1-9]\d{0,8}", text) else None


def _device(run: LoggedRun) -> str | None:
    """Returns the device that the flags asked for. The tool for frozen graphs leaves it to TensorFlow."""
    asked = [device for flag, device in _DEVICE_FLAGS.items() if run.parameters.get(flag, "") not in ("", "0")]
    return run.parameters.get("device") or next(iter(asked), "cpu" if run.tool == "tflite" and run.parameters else None)


def _warnings(run: LoggedRun, found: LoggedTiming) -> Iterator[str]:
    if found.doubt:
        yield f"log: {found.doubt}"
    if run.figure_may_be_cut:
        yield "log: The log ends right after a size, with no line end: check that it is whole."
    if run.unused_delegate:
        yield f"delegate: The {run.unused_delegate} delegate took no operator, so this is the CPU's time."
    profiled = run.nodes or run.parameters.get("enable_op_profiling") == "1"
    if profiled and run.tool == "tflite" and "measured_by" not in run.parameters:
        yield "profiled: The tool profiled operators inside its timed loop, so the latency includes the profiler."
    if run.nodes and run.node_count is not None and len(run.nodes) < run.node_count:
        yield f"ops: The log lists {len(run.nodes)} of {run.node_count} operators."


def _ops(run: LoggedRun) -> Iterator[OpRow]:
    for place, node in enumerate(run.nodes):
        # The .tflite tool's memory column is always 0.
        output_bytes = node.memory_bytes if run.tool == "tensorflow" else None
        yield OpRow(
            op_index=place, name=node.name, op_type=node.op_type, time_us=node.time_us, output_bytes=output_bytes
        )


def _metrics(run: LoggedRun, found: LoggedTiming) -> Iterator[MetricRow]:
    low_us, _, high_us = (found.measured and found.measured.percentiles) or (None, None, None)
    # Without operator rows there is no ops pass, and a later import would not replace that kind's figures.
    profile = OPS if run.nodes else TIMING
    figures = [
        (TIMING, "p5_us", low_us, "us"),
        (TIMING, "p95_us", high_us, "us"),
        (TIMING, "init_rss_bytes", run.figures.get("init_rss_bytes"), "bytes"),
        (profile, "ops_hooked_us", run.timings_us.get("traced"), "us"),
        (profile, "ops_sum_us", run.node_sum.mean if run.node_sum else None, "us"),
    ]
    for kind, name, value, unit in figures:
        if value is not None:
            yield MetricRow(kind=kind, name=name, value=value, unit=unit)
