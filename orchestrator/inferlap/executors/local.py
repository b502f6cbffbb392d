"""The default executor, which measures on this machine and uses this process as the node."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from inferlap.executors.base import (
    Assignment,
    CohortFinished,
    Executor,
    ExecutorEvent,
    Worker,
    WorkerJoined,
    WorkerNews,
    one_per_need,
    refusals,
)
from inferlap.job import Case, Plan
from inferlap.node.node import Node


class LocalExecutor:
    """Has one worker, and measures its assignment within `wait`."""

    retries = 0

    def __init__(self, node: Node, cases: list[Case]) -> None:
        self._node, self._cases = node, cases
        self._started: list[Assignment] = []

    def gather(self) -> list[ExecutorEvent]:
        return [WorkerJoined(Worker(self._node.host, {}, refusals(self._node, self._cases)))]

    def start(self, assignment: Assignment) -> None:
        self._started.append(assignment)

    def wait(self, handle: Callable[[ExecutorEvent], None]) -> None:
        assignment = self._started.pop()
        commit = self._node.measure(
            assignment.cohort, assignment.sweep_id, lambda news: handle(WorkerNews(assignment.worker, news))
        )
        handle(CohortFinished(assignment.worker, commit))


@contextmanager
def connect(plan: Plan) -> Iterator[Executor]:
    """Opens this machine's node for the length of a sweep."""
    with Node() as node:
        node.warm(plan.cohorts[0].cases if plan.cohorts else ())
        yield LocalExecutor(node, one_per_need(plan.cases))
