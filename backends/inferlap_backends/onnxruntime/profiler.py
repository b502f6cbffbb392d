"""Times per node, from the profile of a second session."""

from collections import defaultdict, deque
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

from inferlap.backend import Metric, Profile, Profiler, Setup, Step
from inferlap.graph import Graph
from inferlap.graph.onnx.wire import GraphField, ModelField, NodeField, TensorField, open_model
from inferlap_backends.onnxruntime.events import Span, inferences
from inferlap_backends.onnxruntime.loading import Arrays, bind, load, session_options
from inferlap_backends.onnxruntime.mapping import Node, operators_of
from inferlap_backends.onnxruntime.overhead import Overhead, touch_heap
from inferlap_backends.onnxruntime.providers import Providers

_ERRORS_ONLY = 3
_WEIGHTS = "weights"


class SessionProfiler(Profiler):
    def __init__(
        self, setup: Setup, providers: Providers, arrays: Arrays, outputs: Sequence[str], graph: Graph | None
    ) -> None:
        self._setup, self._graph, self._runs = setup, graph, 0
        self._temporary = TemporaryDirectory(prefix="inferlap-profile-")
        self._folder = Path(self._temporary.name)
        self._optimised: Path | None = self._folder / "optimised.onnx"
        try:
            self._session = load(setup.path, self._options(), providers)
        except Exception:  # A provider that compiles nodes, such as TensorRT, refuses to save the optimised graph.
            self._optimised = None
            self._session = load(setup.path, self._options(), providers)
        # At once, because a trial that is killed leaves its folder behind.
        (self._folder / _WEIGHTS).unlink(missing_ok=True)
        # Finding out whether shapes vary would put a failed inference into the profile.
        self._run = bind(self._session, arrays, outputs, shapes_vary=True).run
        touch_heap()

    def _options(self) -> Any:
        options = session_options(self._setup, shares_cores=True)
        options.enable_profiling, options.profile_file_prefix = True, str(self._folder / "profile")
        options.log_severity_level = _ERRORS_ONLY
        if self._optimised:
            options.optimized_model_filepath = str(self._optimised)
            # A protobuf holds at most 2 GB.
            options.add_session_config_entry("session.optimized_model_external_initializers_file_name", _WEIGHTS)
        return options

    def run(self) -> None:
        self._runs += 1
        self._run()

    def finish(self) -> Profile:
        last: dict[int, Span] = {}
        times_ns, removed_us = [], []
        with self._temporary, Path(self._session.end_profiling()).open(encoding="utf-8", errors="replace") as lines:
            for spans in inferences(lines):
                overhead = Overhead.of(spans)
                last.update({span.index: span for span in spans})
                times_ns.append({span.index: 1000 * overhead.time_us(span) for span in spans})
                removed_us.append(sum(span.duration_us for span in spans) - sum(times_ns[-1].values()) / 1000)
            steps = self._steps(list(last.values()))
        places = {index: place for place, index in enumerate(last)}
        removed = [Metric("profiler_overhead_us", median(removed_us), "us")] if removed_us else []
        lost = self._runs - len(times_ns)
        return Profile(
            steps,
            [{places[index]: time for index, time in each.items()} for each in times_ns] + [{}] * lost,
            metrics=[*removed, *_memory(list(last.values()))],
            warnings=_warnings(lost, self._runs),
        )

    def _steps(self, spans: Sequence[Span]) -> list[Step]:
        operators = operators_of(*_nodes(spans, self._optimised), self._graph) if self._graph else [()] * len(spans)
        return [
            Step(
                span.name,
                span.args["op_name"],
                each,
                span.args["provider"],
                input_bytes=int(span.args["activation_size"]),
                output_bytes=int(span.args["output_size"]),
            )
            for span, each in zip(spans, operators, strict=True)
        ]


def _nodes(spans: Sequence[Span], optimised: Path | None) -> tuple[list[Node], set[str]]:
    """The nodes that ran, with their tensors from the optimised graph, and that graph's constants."""
    tensors: dict[tuple[str, str], deque[tuple[tuple[str, ...], ...]]] = defaultdict(deque)
    constants: set[str] = set()
    if optimised:
        with open_model(optimised) as model:
            graph = model.message(ModelField.GRAPH)
            constants = {tensor.text(TensorField.NAME) for tensor in graph.messages(GraphField.INITIALIZERS)}
            for node in graph.messages(GraphField.NODES):
                sides = tuple(tuple(node.texts(side)) for side in (NodeField.INPUTS, NodeField.OUTPUTS))
                tensors[node.text(NodeField.NAME), node.text(NodeField.OP_TYPE)].append(sides)
    nodes = []
    for span in spans:
        op_type = span.args["op_name"]
        # The profile makes up a name for a node that has none. Such nodes are saved in the order that they run.
        saved = tensors[span.name, op_type] or tensors["", op_type]
        nodes.append(Node(span.name, op_type, span.index, *(saved.popleft() if saved else ())))
    return nodes, constants


def _memory(spans: Sequence[Span]) -> list[Metric]:
    figures = {"arena_bytes": "mem_arena_held", "arena_peak_bytes": "mem_in_use_peak"}
    return [
        Metric(name, max(values), "bytes")
        for name, key in figures.items()
        if (values := [int(span.args[key]) for span in spans if key in span.args])
    ]


def _warnings(lost: int, runs: int) -> dict[str, str]:
    if not lost:
        return {}
    return {
        "profile_cut": f"onnxruntime stopped recording at its limit of events, so the profile holds {runs - lost} of "
        f"{runs} inferences."
    }
