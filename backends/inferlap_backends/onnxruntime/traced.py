"""A session with the runtime's own profile on: what it ran, in which order, and for which of the model's operators."""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from inferlap.backend import Metric, Setup, Step
from inferlap.graph import Graph
from inferlap.graph.onnx.wire import GraphField, ModelField, NodeField, TensorField, open_model
from inferlap_backends.onnxruntime.events import Span, inferences
from inferlap_backends.onnxruntime.loading import Arrays, Call, bind, load, session_options
from inferlap_backends.onnxruntime.mapping import Node, operators_of
from inferlap_backends.onnxruntime.providers import Providers

WEIGHTS = "weights"
_ERRORS_ONLY = 3


@dataclass(frozen=True)
class Subject:
    """What a profiler loads again."""

    setup: Setup
    providers: Providers
    arrays: Arrays
    outputs: Sequence[str]
    graph: Graph | None

    def options(self, folder: Path) -> Any:
        options = session_options(self.setup, shares_cores=True)
        options.enable_profiling, options.profile_file_prefix = True, str(folder / "profile")
        options.log_severity_level = _ERRORS_ONLY
        return options

    def bind(self, session: Any) -> Call:
        # Finding out whether shapes vary would put a failed inference into the profile.
        return bind(session, self.arrays, self.outputs, shapes_vary=True)

    def load(self, folder: Path, optimised: Path | None) -> Any:
        """Saves the optimised graph there, with its weights beside it: a protobuf holds at most 2 GB."""
        options = self.options(folder)
        if optimised:
            options.optimized_model_filepath = str(optimised)
            options.add_session_config_entry("session.optimized_model_external_initializers_file_name", WEIGHTS)
        return load(self.setup.path, options, self.providers)


def end_profile(session: Any) -> Iterator[list[Span]]:
    """The nodes of each inference so far. The session runs on without a profile."""
    with Path(session.end_profiling()).open(encoding="utf-8", errors="replace") as lines:
        yield from inferences(lines)


@dataclass(frozen=True)
class Plan:
    """The main graph's nodes, in the order that they run."""

    spans: Sequence[Span]
    nodes: Sequence[Node]
    constants: frozenset[str]

    @classmethod
    def of(cls, spans: Sequence[Span], optimised: Path | None) -> "Plan":
        tensors: dict[tuple[str, str], deque[tuple[tuple[str, ...], ...]]] = defaultdict(deque)
        constants: frozenset[str] = frozenset()
        if optimised:
            with open_model(optimised) as model:
                graph = model.message(ModelField.GRAPH)
                constants = frozenset(each.text(TensorField.NAME) for each in graph.messages(GraphField.INITIALIZERS))
                for node in graph.messages(GraphField.NODES):
                    sides = tuple(tuple(node.texts(side)) for side in (NodeField.INPUTS, NodeField.OUTPUTS))
                    tensors[node.text(NodeField.NAME), node.text(NodeField.OP_TYPE)].append(sides)
        nodes = []
        for span in spans:
            # The profile makes up a name for a node that has none. Such nodes are saved in the order that they run.
            saved = tensors[span.name, span.op_type] or tensors["", span.op_type]
            nodes.append(Node(span.name, span.op_type, span.index, *(saved.popleft() if saved else ())))
        return cls(spans, nodes, constants)

    def steps(self, graph: Graph | None) -> list[Step]:
        operators = operators_of(self.nodes, self.constants, graph) if graph else [()] * len(self.spans)
        return [
            Step(
                span.name,
                span.op_type,
                each,
                span.args["provider"],
                input_bytes=int(span.args["activation_size"]),
                output_bytes=int(span.args["output_size"]),
            )
            for span, each in zip(self.spans, operators, strict=True)
        ]

    def memory(self) -> list[Metric]:
        figures = {"arena_bytes": "mem_arena_held", "arena_peak_bytes": "mem_in_use_peak"}
        return [
            Metric(name, max(values), "bytes")
            for name, key in figures.items()
            if (values := [int(span.args[key]) for span in self.spans if key in span.args])
        ]
