"""Writes the lines that each tool prints, from one measured case."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from inferlap import __version__
from inferlap.benchmark_model.flags import FLAGS
from inferlap.benchmark_model.logs import MIB, MULTIPLES
from inferlap.benchmark_model.measured import MeasuredRun
from inferlap.benchmark_model.profile import OperatorTables
from inferlap.benchmark_model.request import ToolRequest
from inferlap.benchmark_model.stats import Stats
from inferlap.graph import Graph
from inferlap.report.text import plain

_COUNTED_FOR_FLOPS = ("Conv2D", "DepthwiseConv2dNative", "MatMul", "QuantizedConv2D", "QuantizedMatMul")
_TOP = 10


def tflite(request: ToolRequest, found: MeasuredRun) -> Iterator[str]:
    """Yields the output of the tool for .tflite files, without its operator tables."""
    flags, row = request.flags, found.row
    yield "STARTING!"
    yield from _parameters(request, found, everything=flags["verbose"])
    yield f"Loaded model {plain(flags['graph'])}"
    yield f"The input model file size (MB): {(row.model_bytes or 0) / 1e6:g}"
    yield f"Initialized session in {(row.init_us or 0) / 1000:g}ms."
    for runs, secs, stats in (("warmup_runs", "warmup_min_secs", found.warmup), ("num_runs", "min_secs", found.plain)):
        yield (
            f"Running benchmark for at least {flags[runs]} iterations and at least {flags[secs]:g} seconds "
            f"but terminate if exceeding {flags['max_secs']:g} seconds."
        )
        yield from (stats.line() if stats else "count=0", "")
    first_us, warmup_us = (found.warmup.first, found.warmup.mean) if found.warmup else (0, float("nan"))
    yield (
        f"Inference timings in us: Init: {int(row.init_us or 0)}, First inference: {int(first_us)}, "
        f"Warmup (avg): {warmup_us:g}, Inference (avg): {found.plain.mean:g}"
    )
    if (init_bytes := found.metrics.get("init_rss_bytes")) is not None and row.model_rss_bytes is not None:
        footprint = f"init={init_bytes / MIB:g} overall={row.model_rss_bytes / MIB:g}"
        yield f"Memory footprint delta from the start of the tool (MB): {footprint}"
    if flags["report_peak_memory_footprint"] and row.peak_rss_bytes is not None:
        yield f"Overall peak memory footprint (MB) via periodic monitoring: {row.peak_rss_bytes / MIB:g}"


def tflite_profile(request: ToolRequest, found: MeasuredRun) -> Iterator[str]:
    """Yields that tool's operator tables, for `--enable_op_profiling`."""
    tables = OperatorTables(found.nodes(tflite=True), request.profile_is_csv)
    yield "Operator-wise Profiling Info for Regular Benchmark Runs:"
    yield from (*tables.in_run_order(), *tables.by_time(_TOP), *tables.by_type())
    yield from _node_summary(found, tables)


def tensorflow(request: ToolRequest, found: MeasuredRun) -> Iterator[str]:
    """Yields the whole output of the tool for frozen graphs."""
    flags, traced = request.flags, found.traced("ops_hooked")
    yield from _parameters(request, found, everything=True)
    yield f"Initialized session in {(found.row.init_us or 0) / 1e6:g}s"
    for runs, secs, stats, logging in (
        (flags["warmup_runs"], -1, found.warmup, "without"),
        (flags["max_num_runs"], flags["max_time"], found.plain, "without"),
        (flags["max_num_runs"], flags["max_time"], traced, "with"),
    ):
        if stats:
            yield (
                f"Running benchmark for max {runs} iterations, max {secs:g} seconds {logging} detailed stat logging, "
                f"with {flags['inference_delay']:g}s sleep between inferences"
            )
            yield from (replace(stats, percentiles=None).line(), "")
    warmup_us = int(found.warmup.mean) if found.warmup else 0
    closing = f"Average inference timings in us: Warmup: {warmup_us}, no stats: {int(found.plain.mean)}"
    yield closing + (f", with stats: {int(traced.mean)}" if traced else "")
    if traced:
        yield from _tensorflow_profile(request, found)
    if flags["show_flops"] and request.graph:
        yield f"FLOPs estimate: {abbreviated(flops := _flops_estimate(request.graph))}"
        yield f"FLOPs/second: {abbreviated(int(flops / found.plain.mean * 1e6))}"


def _flops_estimate(graph: Graph) -> int:
    return 2 * sum(op.macs or 0 for op in graph.operators if op.op_type in _COUNTED_FOR_FLOPS)


def _tensorflow_profile(request: ToolRequest, found: MeasuredRun) -> Iterator[str]:
    flags, tables = request.flags, OperatorTables(found.nodes(tflite=False))
    for shown, lines in (
        ("show_run_order", tables.in_run_order(flags["run_order_limit"])),
        ("show_time", tables.by_time(flags["time_limit"])),
        ("show_memory", tables.by_memory(flags["memory_limit"])),
        ("show_type", tables.by_type()),
        ("show_summary", _node_summary(found, tables)),
    ):
        if flags[shown]:
            yield from lines


def _node_summary(found: MeasuredRun, tables: OperatorTables) -> Iterator[str]:
    if summed := found.traced("ops_sum"):
        written = found.metrics.get("traced_output_bytes")
        yield f"Timings (microseconds): {summed.line()}"
        yield f"Memory (bytes): {'count=0' if written is None else Stats.constant(summed.count, written).line()}"
        yield from (f"{len(tables.nodes)} nodes observed", "")


def _parameters(request: ToolRequest, found: MeasuredRun, *, everything: bool) -> Iterator[str]:
    """Yields a line for each parameter. One left to a default, or found from the graph, is printed as it ran."""
    ran: dict[str, Any] = {"num_threads": found.row.threads}
    if graph := request.graph:
        inputs = [graph.tensors[place] for place in graph.inputs]
        ran["input_layer"] = request.flags["input_layer"] or ",".join(spec.name for spec in graph.input_specs)
        ran["input_layer_shape"] = ":".join(",".join(map(str, each.shape or ())) for each in inputs)
        ran["input_layer_type"] = ",".join(each.dtype.replace("float32", "float") for each in inputs)
        ran["output_layer"] = request.flags["output_layer"] or ",".join(graph.tensors[at].name for at in graph.outputs)
    for name, flag in FLAGS[request.tool].items():
        value = ran.get(name, request.flags[name])
        if flag.label and value is not None and (everything or name in request.given or name in ran):
            yield f"{flag.label}: [{plain(_spelt(value))}]"
    yield f"Measured by: [inferlap {__version__}, {found.row.backend} {found.row.runtime_version}]"
    yield f"Measured on device: [{found.row.device}]"


def _spelt(value: object) -> str:
    return f"{value:g}" if isinstance(value, bool | float) else str(value)


def abbreviated(count: int) -> str:
    """Formats a count as the tool for frozen graphs does, as in `1.14B`, where `B` is 10⁹."""
    suffix, unit = max((each for each in MULTIPLES.items() if each[1] <= max(count, 1)), key=lambda each: each[1])
    return f"{count / unit:.2f}{suffix}" if suffix else str(count)
