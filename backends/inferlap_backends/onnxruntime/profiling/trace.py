"""Times each node from the runtime's own profile, for a model that takes no markers."""

from contextlib import ExitStack
from pathlib import Path

from inferlap.backend import Profile, Profiler
from inferlap.graph import Graph
from inferlap_backends.onnxruntime.profiling.overhead import touch_heap
from inferlap_backends.onnxruntime.profiling.reading import read_profile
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
        return read_profile(end_profile(self._session), self._optimised, self._graph, self._runs, self._why)
