"""Turns the runtime's own profile into a time for each node. This needs no runtime, since it may come from a phone."""

from collections.abc import Iterable
from pathlib import Path
from statistics import median

from inferlap.backend import Metric, Profile, Unsupported
from inferlap.graph import Graph
from inferlap_backends.onnxruntime.profiling.events import ProfileSpan, inferences
from inferlap_backends.onnxruntime.profiling.executed import ExecutedGraph
from inferlap_backends.onnxruntime.profiling.overhead import TraceOverhead


def read_profile(lines: Iterable[str], optimised: Path | None, graph: Graph | None, runs: int, why: str) -> Profile:
    """Reads the events of that many inferences. `why` tells the user why markers were not used."""
    last: dict[int, ProfileSpan] = {}
    times_ns, removed_us = [], []
    for spans in inferences(lines):
        overhead = TraceOverhead.of(spans)
        last.update({span.index: span for span in spans})
        times_ns.append({span.index: 1000 * overhead.time_us(span) for span in spans})
        removed_us.append(sum(span.duration_us for span in spans) - sum(times_ns[-1].values()) / 1000)
    executed = ExecutedGraph.of(list(last.values()), optimised)
    if times_ns and not last:
        raise Unsupported("onnxruntime runs no node of this model: its outputs are constants, or its own inputs.")
    places = {index: place for place, index in enumerate(last)}
    removed = [Metric("profiler_overhead_us", median(removed_us), "us")] if removed_us else []
    lost = runs - len(times_ns)
    return Profile(
        executed.steps(graph),
        [{places[index]: time for index, time in each.items()} for each in times_ns] + [{}] * lost,
        metrics=[*removed, *executed.memory()],
        warnings=_warnings(why, runs, lost),
    )


def _warnings(why: str, runs: int, lost: int) -> dict[str, str]:
    warnings = {
        "ops_estimated": f"Operator times are from onnxruntime's profile, because {why}. "
        "Its own cost is estimated and taken off, so those under 20 µs are rough."
    }
    if lost:
        warnings["profile_cut"] = (
            f"onnxruntime stopped recording at its limit of events, so the profile holds {runs - lost} of "
            f"{runs} inferences."
        )
    return warnings
