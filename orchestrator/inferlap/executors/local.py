"""The default executor: the node is this process."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from inferlap.executors.base import Event, Executor, Finished, Joined, Told, Worker, one_per_need, refusals
from inferlap.job import Case, Cohort, Plan
from inferlap.worker.node import Node


class LocalExecutor:
    retries = 0

    def __init__(self, node: Node, cases: list[Case]) -> None:
        self._node, self._cases = node, cases
        self._started: list[tuple[Worker, Cohort, str]] = []

    def gather(self) -> list[Event]:
        return [Joined(Worker(self._node.host, {}, refusals(self._node, self._cases)))]

    def start(self, worker: Worker, cohort: Cohort, sweep_id: str) -> None:
        self._started.append((worker, cohort, sweep_id))

    def wait(self, handle: Callable[[Event], None]) -> None:
        worker, cohort, sweep_id = self._started.pop()
        handle(Finished(worker, self._node.measure(cohort, sweep_id, lambda news: handle(Told(worker, news)))))


@contextmanager
def connect(plan: Plan) -> Iterator[Executor]:
    with Node() as node:
        node.warm(plan.cohorts[0].cases if plan.cohorts else ())
        yield LocalExecutor(node, one_per_need(plan.cases))
