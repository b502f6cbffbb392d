"""The default executor. This process is the node, for its own machine and for the devices that it can reach."""

import queue
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING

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
from inferlap.executors.link import IDLE_SECS, Link, Post, close_all, hand_over
from inferlap.job import Plan, TargetSpec
from inferlap.measuring.events import News
from inferlap.node.node import Node

if TYPE_CHECKING:
    from inferlap.remote.devices import Device
    from inferlap.store.encoding import Commit


class DeviceLink(Link):
    """Measures on one board or phone, with a node of its own in this process."""

    def __init__(self, target: TargetSpec, plan: Plan, post: Post) -> None:
        from inferlap.remote.devices import device_at

        super().__init__(target, post)
        self._plan = plan
        self._device: Device = device_at(target.address)
        self._held = ExitStack()

    def _open(self) -> Worker:
        self._node = self._held.enter_context(Node.on_device(self.target, self._device, self._plan.cases))
        return _as_worker(self._node, self._plan)

    def _measure(self, assignment: Assignment) -> "Commit":
        worker = assignment.worker
        return self._node.measure(
            assignment.cohort, assignment.sweep_id, lambda news: self._post(WorkerNews(worker, news))
        )

    def _interrupt(self) -> None:
        self._device.cut()

    def _shut(self) -> None:
        self._held.close()


class LocalExecutor:
    """Measures this machine's assignments within `wait`, and each device's in a thread."""

    def __init__(self, plan: Plan, held: ExitStack) -> None:
        self._events: queue.SimpleQueue[ExecutorEvent] = queue.SimpleQueue()
        self._links = [DeviceLink(each, plan, self._events.put) for each in plan.targets if each.is_remote]
        self.retries = plan.executor.retries if self._links else 0
        self._started: list[Assignment] = []
        self._own: Worker | None = None
        held.callback(close_all, self._links)
        for link in self._links:
            link.start()
        if here := plan.local_target:
            self._node = held.enter_context(Node(name=here.name, cooling=here.cooling))
            self._own = _as_worker(self._node, plan)
            self._events.put(WorkerJoined(self._own))

    def gather(self) -> list[ExecutorEvent]:
        for link in self._links:
            link.settled.wait()
        return list(self._posted())

    def start(self, assignment: Assignment) -> None:
        if assignment.worker is self._own:
            self._started.append(assignment)
        hand_over(assignment, self._links)

    def wait(self, handle: Callable[[ExecutorEvent], None]) -> None:
        if not self._started:
            with suppress(queue.Empty):
                handle(self._events.get(timeout=IDLE_SECS))
            return
        assignment = self._started.pop()

        def notify(news: News) -> None:
            """No trial runs here now, so this is also the moment to store the devices' rows and give them more."""
            for event in (WorkerNews(assignment.worker, news), *self._posted()):
                handle(event)

        handle(CohortFinished(assignment.worker, self._node.measure(assignment.cohort, assignment.sweep_id, notify)))

    def _posted(self) -> Iterator[ExecutorEvent]:
        return (self._events.get() for _ in range(self._events.qsize()))


def _as_worker(node: Node, plan: Plan) -> Worker:
    node.warm(plan.cohorts[0].cases if plan.cohorts else ())
    return Worker(node.host, {}, refusals(node, one_per_need(plan.cases)))


@contextmanager
def connect(plan: Plan) -> Iterator[Executor]:
    """Opens this machine's node and reaches the devices, for the length of a sweep."""
    with ExitStack() as held:
        yield LocalExecutor(plan, held)
