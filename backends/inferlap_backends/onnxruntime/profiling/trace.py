"""Times each node from the runtime's own profile, for a model that takes no markers."""

from contextlib import ExitStack
from pathlib import Path
from statistics import median

from inferlap.backend import Metric, Profile, Profiler, Unsupported
from inferlap.graph import Graph
from inferlap_backends.onnxruntime.profiling.events import ProfileSpan, inferences
from inferlap_backends.onnxruntime.profiling.executed import ExecutedGraph
from inferlap_backends.onnxruntime.profiling.overhead import TraceOverhead, touch_heap
from inferlap_backends.onnxruntime.profiling.reloading import WEIGHTS, ProfilingLoader, end_profile


class TraceProfiler(Profiler):
    """Profiles the model with the runtime's profiler. `why` tells the user why markers were not used."""

    def __init__(self, loader: ProfilingLoader, graph: Graph | None, why: str, cleanup: ExitStack) -> None:
        self._graph, self._why, self._runs = graph, why, 0
        folder = Path(cleanup.enter_context(loader.temporary_folder()))
        self._optimised: Path | None = folder / "optimised.onnx"
        try:
            self._session = loader.load(folder, self._optimised)
        except Exception:  # A provider that compiles nodes, such as TensorRT, refuses to save the optimised graph.
            self._optimised = None
            self._session = loader.load(folder, None)
        # At once, because a trial that is killed leaves its folder behind.
        (folder / WEIGHTS).unlink(missing_ok=True)
        self._run = loader.bind(self._session).run
        touch_heap()

    def run(self) -> None:
        self._runs += 1
        self._run()

    def finish(self) -> Profile:
        last: dict[int, ProfileSpan] = {}
        times_ns, removed_us = [], []
        for spans in inferences(end_profile(self._session)):
            overhead = TraceOverhead.of(spans)
            last.update({span.index: span for span in spans})
            times_ns.append({span.index: 1000 * overhead.time_us(span) for span in spans})
            removed_us.append(sum(span.duration_us for span in spans) - sum(times_ns[-1].values()) / 1000)
        executed = ExecutedGraph.of(list(last.values()), self._optimised)
        if times_ns and not last:
            raise Unsupported("onnxruntime runs no node of this model: its outputs are constants, or its own inputs.")
        places = {index: place for place, index in enumerate(last)}
        removed = [Metric("profiler_overhead_us", median(removed_us), "us")] if removed_us else []
        lost = self._runs - len(times_ns)
        return Profile(
            executed.steps(self._graph),
            [{places[index]: time for index, time in each.items()} for each in times_ns] + [{}] * lost,
            metrics=[*removed, *executed.memory()],
            warnings=self._warnings(lost),
        )

    def _warnings(self, lost: int) -> dict[str, str]:
        warnings = {
            "ops_estimated": f"Operator times are from onnxruntime's profile, because {self._why}. "
            "Its own cost is estimated and taken off, so those under 20 µs are rough."
        }
        if lost:
            warnings["profile_cut"] = (
                f"onnxruntime stopped recording at its limit of events, so the profile holds {self._runs - lost} of "
                f"{self._runs} inferences."
            )
        return warnings
