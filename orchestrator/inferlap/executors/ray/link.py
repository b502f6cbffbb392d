"""Connects the driver to one Ray node."""

import queue
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

import inferlap
from inferlap.errors import InferlapError
from inferlap.executors.base import (
    Assignment,
    CohortAborted,
    CohortFinished,
    ExecutorEvent,
    Notice,
    Worker,
    WorkerJoined,
    WorkerLost,
    WorkerNews,
)
from inferlap.executors.ray import settings, shipping
from inferlap.executors.ray.agent import POLL_SECS, Agent
from inferlap.job import Case
from inferlap.store.encoding import Commit

_SILENCE_SECS = 4 * POLL_SECS
"""Ray can take minutes to notice a partition, and never notices a stopped worker."""
_START_SECS = 90.0
_FAILED_STARTS = 3
_CLOSE_SECS = 3.0

_AgentActor = ray.remote(num_cpus=0, runtime_env={"env_vars": settings.WORKER})(Agent)


@dataclass(frozen=True)
class SweepBriefing:
    """What every node is told about the sweep."""

    cases: list[Case]
    events: list[str]
    ships: bool


class NodeLink(threading.Thread):
    """A thread that starts a node's agent, sends it assignments, and posts what comes of them.

    Each node has its own thread, so that a slow one holds up no other. An agent that is lost is started again.
    """

    def __init__(
        self,
        node_id: str,
        host: str,
        labels: Mapping[str, str],
        briefing: SweepBriefing,
        post: Callable[[ExecutorEvent], None],
    ) -> None:
        super().__init__(daemon=True)
        self.host = host
        self.worker: Worker | None = None
        self.settled = threading.Event()
        """Set once the node has first joined, or been refused."""
        self._node_id, self._labels, self._briefing, self._post = node_id, dict(labels), briefing, post
        self._inbox: queue.SimpleQueue[Assignment | None] = queue.SimpleQueue()
        self._actor: Any = None
        self._busy = False
        self._closing = False

    def measure(self, assignment: Assignment) -> None:
        self._inbox.put(assignment)

    def close(self) -> None:
        """Tells the thread to end. Killing the actor ends its trials, and any call that waits for it."""
        self._closing = True
        self._inbox.put(None)
        if self._busy or not self.worker:
            self._kill()

    def run(self) -> None:
        failed_starts = 0
        while not self._closing and failed_starts < _FAILED_STARTS:
            try:
                self._serve()
                break
            except Exception as error:  # Whatever it is, the scheduler must not wait for this node.
                if self.worker:
                    self._post(WorkerLost(self.worker, _why_lost(error)))
                    self.worker, failed_starts = None, 0
                    continue
                failed_starts += 1
                if isinstance(error, ray.exceptions.ActorUnschedulableError):
                    break  # The node itself is gone. If it comes back, it has a new id.
                if failed_starts == _FAILED_STARTS:
                    self._refuse(f"inferlap {inferlap.__version__} does not start there: {_cause(error)}")
            finally:
                self._kill()
        self.settled.set()

    def _serve(self) -> None:
        self._actor = _AgentActor.options(
            scheduling_strategy=NodeAffinitySchedulingStrategy(self._node_id, soft=False)
        ).remote()
        if (version := ray.get(self._actor.version.remote(), timeout=_START_SECS)) != inferlap.__version__:
            self._refuse(f"it has inferlap {version}, and this is {inferlap.__version__}.")
            return
        if nice := self._ask("nice"):
            self._post(
                Notice(f"{self.host} measures at nice {nice}, so other processes come first. Use `inferlap node`.")
            )
        opened = self._actor.open.remote(self.host, self._labels, self._briefing.cases, self._briefing.events)
        self.worker = worker = ray.get(opened, timeout=_START_SECS)
        self._post(WorkerJoined(worker))
        self.settled.set()
        while not self._closing:
            self._next_order(worker)
        with suppress(ray.exceptions.RayError):
            ray.get(self._actor.close.remote(), timeout=_CLOSE_SECS)

    def _next_order(self, worker: Worker) -> None:
        try:
            assignment = self._inbox.get(timeout=POLL_SECS)
        except queue.Empty:
            self._ask("version")
            return
        # An assignment for this node's earlier worker has been counted as lost.
        if assignment is None or assignment.worker is not worker:
            return
        self._busy = True
        try:
            outcome: ExecutorEvent = CohortFinished(worker, self._measure(assignment))
        except ray.exceptions.RayTaskError as error:
            outcome = CohortAborted(worker, _cause(error))
        except InferlapError as error:
            outcome = CohortAborted(worker, str(error))
        self._busy = False
        self._post(outcome)

    def _measure(self, assignment: Assignment) -> Commit:
        if self._briefing.ships:
            for bundle in self._ask("lacks", shipping.bundles(assignment.cohort)):
                for piece in shipping.pieces(bundle):
                    self._ask("receive", bundle, *piece)
                ray.get(self._actor.keep.remote(bundle), timeout=_START_SECS)
        self._ask("start", assignment.cohort, assignment.sweep_id, self._briefing.ships)
        while not isinstance(news := self._ask("news"), Commit):
            if news:
                self._post(WorkerNews(assignment.worker, news))
        return news

    def _ask(self, method: str, *args: object) -> Any:
        return ray.get(getattr(self._actor, method).remote(*args), timeout=_SILENCE_SECS)

    def _kill(self) -> None:
        # This thread can outlive the session, and then `ray.kill` would start a new Ray with its default settings.
        if self._actor and ray.is_initialized():
            with suppress(ray.exceptions.RayError):
                ray.kill(self._actor)

    def _refuse(self, reason: str) -> None:
        self._post(Notice(f"{self.host} is refused: {reason} Install the same version on every node."))


def _why_lost(error: Exception) -> str:
    if isinstance(error, ray.exceptions.OutOfMemoryError):
        return "it ran out of memory."
    if isinstance(error, ray.exceptions.RayActorError):
        return "its Ray worker or its node has died, or cannot be reached."
    return _cause(error)


def _cause(error: Exception) -> str:
    if isinstance(error, ray.exceptions.GetTimeoutError):
        return "it does not answer."
    if isinstance(error, ray.exceptions.RayTaskError):
        return str(error.cause) if isinstance(error.cause, InferlapError) else repr(error.cause)
    lines = (str(error).strip() or repr(error)).splitlines()
    return next((line for line in reversed(lines) if "Error: " in line), lines[-1])[:300]
