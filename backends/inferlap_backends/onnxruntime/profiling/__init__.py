"""Times per node, from a second session: by markers where the graph takes them, or else by the runtime's trace."""

from inferlap.backend import Profiler, Unsupported
from inferlap.graph import Graph
from inferlap_backends.onnxruntime.profiling.markers import MarkerProfiler
from inferlap_backends.onnxruntime.profiling.reloading import ProfilingLoader
from inferlap_backends.onnxruntime.profiling.trace import TraceProfiler


def best_profiler(loader: ProfilingLoader, graph: Graph | None) -> Profiler:
    try:
        return MarkerProfiler(loader, graph)
    except Unsupported as why:
        return TraceProfiler(loader, graph, str(why))
