"""Reads the runtime's profile, a Chrome trace with one event to a line, each written when it ends."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

_KERNEL, _EXECUTE, _RUN = "_kernel_time", "SequentialExecutor::Execute", "model_run"
_ENDS_A_RUN = re.compile(rf'"name" *: *"{_RUN}"')


@dataclass(frozen=True)
class ProfileSpan:
    """One event of the profile: a node's kernel, or one pass over a graph."""

    name: str
    start_us: int
    duration_us: int
    thread: int
    args: dict[str, Any]
    """What the runtime noted about the node. It is empty for a pass over a graph."""
    children: list["ProfileSpan"] = field(default_factory=list)

    @property
    def op_type(self) -> str:
        return str(self.args["op_name"])

    @property
    def index(self) -> int:
        return int(self.args["node_index"])

    @property
    def pool_threads(self) -> int:
        """How many intra-op threads, other than the caller's, the event describes."""
        return len((self.args.get("thread_scheduling_stats") or {}).get("sub_threads", ()))

    @property
    def tensors(self) -> int:
        """How many inputs and outputs the event describes."""
        return len(self.args.get("input_type_shape", ())) + len(self.args.get("output_type_shape", ()))


def inferences(lines: Iterable[str]) -> Iterator[list[ProfileSpan]]:
    """Yields the main graph's nodes for each inference whose events are all there."""
    ended: list[ProfileSpan] = []
    for line in lines:
        if not line.startswith("{"):
            continue
        event = json.loads(line.rstrip(",\n"))
        name, is_kernel = event["name"], event["cat"] == "Node" and event["name"].endswith(_KERNEL)
        if name == _RUN:
            yield [node for span in ended for node in ([span] if span.args else span.children)]
            ended = []
        elif is_kernel or name == _EXECUTE:
            span = ProfileSpan(name.removesuffix(_KERNEL), event["ts"], event["dur"], event["tid"], event["args"])
            span.children.extend(_take_inner(ended, span))
            ended.append(span)


def last_inference(lines: Iterable[str]) -> list[ProfileSpan]:
    """Returns the last of `inferences`, without parsing the events of the others."""
    last: list[str] = []
    current: list[str] = []
    for line in lines:
        current.append(line)
        if _ENDS_A_RUN.search(line):
            last, current = current, []
    (spans,) = inferences(last)
    return spans


def _take_inner(ended: list[ProfileSpan], outer: ProfileSpan) -> list[ProfileSpan]:
    """Removes from `ended` the spans that ran inside `outer`, and returns them.

    Kernels hold passes, and passes kernels. With inter-op threads, spans of other threads merely overlap.
    """
    first = len(ended)
    while first and ended[first - 1].start_us + ended[first - 1].duration_us >= outer.start_us:
        first -= 1
    inner: list[ProfileSpan] = []
    rest: list[ProfileSpan] = []
    for span in ended[first:]:
        holds = span.thread == outer.thread and span.start_us >= outer.start_us and bool(span.args) != bool(outer.args)
        (inner if holds else rest).append(span)
    ended[first:] = rest
    return inner
