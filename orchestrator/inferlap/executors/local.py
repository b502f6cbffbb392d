"""The default executor: the node is this process."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from inferlap.executors.base import Event, Executor, Finished, Joined, Order, Told, Worker, one_per_need, refusals
from inferlap.job import Case, Plan
from inferlap.worker.node import Node


class LocalExecutor:
    retries = 0

    def __init__(self, node: Node, cases: list[Case]) -> None:
        self._node, self._cases = node, cases
        self._started: list[Order] = []

    def gather(self) -> list[Event]:
        return [Joined(Worker(self._node.host, {}, refusals(self._node, self._cases)))]

    def start(self, order: Order) -> None:
        self._started.append(order)

    def wait(self, handle: Callable[[Event], None]) -> None:
        order = self._started.pop()
        commit = self._node.measure(order.cohort, order.sweep_id, lambda news: handle(Told(order.worker, news)))
        handle(Finished(order.worker, commit))


@contextmanager
def connect(plan: Plan) -> Iterator[Executor]:
    with Node() as node:
        node.warm(plan.cohorts[0].cases if plan.cohorts else ())
        yield LocalExecutor(node, one_per_need(plan.cases))
