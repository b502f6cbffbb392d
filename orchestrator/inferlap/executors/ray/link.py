"""Connects the driver to one Ray node, which measures on its own machine or on a device that it can reach."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

import inferlap
from inferlap.errors import InferlapError, TargetLost, TargetRefused
from inferlap.executors.base import Assignment, Notice, Worker, WorkerNews
from inferlap.executors.link import FAILED_STARTS, Link, Post
from inferlap.executors.ray import settings, shipping
from inferlap.executors.ray.agent import POLL_SECS, Agent, SweepBriefing
from inferlap.job import Bundle, TargetSpec
from inferlap.store.encoding import Commit

_SILENT_POLLS = 4
"""Ray can take minutes to notice a partition, and never notices a stopped worker."""
_START_SECS = 90.0
_DEVICE_START_SECS = 900.0
"""A device may first have to be sent inferlap's code, or a program that has yet to be built."""
_CLOSE_SECS = 3.0
_REASONS_SHOWN = 3

_AgentActor = ray.remote(num_cpus=0, runtime_env={"env_vars": settings.WORKER})(Agent)


@dataclass(frozen=True)
class RayNode:
    node_id: str
    host: str
    labels: Mapping[str, str]


class _OtherVersion(InferlapError):
    """The node has another version of inferlap than the driver."""


class _AgentLink(Link):
    """A link whose worker is an agent on a Ray node."""

    def __init__(self, target: TargetSpec, briefing: SweepBriefing, post: Post) -> None:
        super().__init__(target, post)
        self._briefing = briefing
        self._actor: Any = None

    def _open_on(self, node: RayNode, patience_secs: float) -> Worker:
        strategy = NodeAffinitySchedulingStrategy(node.node_id, soft=False)
        self._actor = _AgentActor.options(scheduling_strategy=strategy).remote()
        if (version := ray.get(self._actor.version.remote(), timeout=_START_SECS)) != inferlap.__version__:
            raise _OtherVersion(f"it has inferlap {version}, and this is {inferlap.__version__}.")
        self._ship(self.target.files)
        opened = self._actor.open.remote(node.host, dict(node.labels), self.target, self._briefing)
        worker: Worker = ray.get(opened, timeout=patience_secs)
        return worker

    def _measure(self, assignment: Assignment) -> Commit:
        try:
            self._ship(shipping.bundles(assignment.cohort))
            self._ask("start", assignment.cohort, assignment.sweep_id, self._briefing.ships)
            while not isinstance(news := self._ask("news"), Commit):
                if news:
                    self._post(WorkerNews(assignment.worker, news))
        except ray.exceptions.RayTaskError as error:
            raise (TargetLost if isinstance(error.cause, TargetLost) else InferlapError)(_cause(error)) from None
        return news

    def _ship(self, bundles: Sequence[Bundle]) -> None:
        for bundle in self._ask("lacks", bundles) if self._briefing.ships and bundles else ():
            for piece in shipping.pieces(bundle):
                self._ask("receive", bundle, *piece)
            ray.get(self._actor.keep.remote(bundle), timeout=_START_SECS)

    def _check(self) -> None:
        self._ask("version")

    def _ask(self, method: str, *args: object) -> Any:
        """Waits in slices, so that a time for which the driver was suspended is not held against the node."""
        answer = getattr(self._actor, method).remote(*args)
        for _ in range(_SILENT_POLLS - 1):
            with suppress(ray.exceptions.GetTimeoutError):
                return ray.get(answer, timeout=POLL_SECS)
        return ray.get(answer, timeout=POLL_SECS)

    def _interrupt(self) -> None:
        """Killing the actor ends its trials, and any call that waits for it."""
        # This thread can outlive the session, and then `ray.kill` would start a new Ray with its default settings.
        if self._actor and ray.is_initialized():
            with suppress(ray.exceptions.RayError):
                ray.kill(self._actor)

    def _shut(self) -> None:
        if self._closing.is_set() and self._actor and ray.is_initialized():
            with suppress(ray.exceptions.RayError):
                ray.get(self._actor.close.remote(), timeout=_CLOSE_SECS)
        self._interrupt()

    def _why_lost(self, error: Exception) -> str:
        if isinstance(error, ray.exceptions.OutOfMemoryError):
            return "it ran out of memory."
        if isinstance(error, ray.exceptions.RayActorError):
            return "its Ray worker or its node has died, or cannot be reached."
        return _cause(error)


class NodeLink(_AgentLink):
    """Measures on a Ray node's own machine."""

    def __init__(self, node: RayNode, target: TargetSpec, briefing: SweepBriefing, post: Post) -> None:
        super().__init__(target, briefing, post)
        self._node = node

    def _open(self) -> Worker:
        worker = self._open_on(self._node, _START_SECS)
        if nice := self._ask("nice"):
            advice = "so other processes come first. Use `inferlap node`."
            self._post(Notice(f"{self._node.host} measures at nice {nice}, {advice}"))
        return worker

    def _may_open_later(self, error: Exception) -> bool:
        if isinstance(error, ray.exceptions.ActorUnschedulableError):
            return False  # The node itself is gone. If it comes back, it has a new id.
        if isinstance(error, _OtherVersion):
            reason = str(error)
        elif self._failed_starts == FAILED_STARTS:
            reason = f"inferlap {inferlap.__version__} does not start there: {_cause(error)}"
        else:
            return True
        self._post(Notice(f"{self._node.host} is refused: {reason} Install the same version on every node."))
        return False


class PluggedDeviceLink(_AgentLink):
    """Measures on a board or a phone, from the first Ray node that can reach it."""

    def __init__(
        self, nodes: Callable[[], Sequence[RayNode]], target: TargetSpec, briefing: SweepBriefing, post: Post
    ) -> None:
        super().__init__(target, briefing, post)
        self._nodes = nodes

    def _open(self) -> Worker:
        reasons: dict[str, str] = {}
        for node in self._nodes():
            try:
                return self._open_on(node, _DEVICE_START_SECS)
            except (ray.exceptions.RayError, InferlapError) as error:
                reasons.setdefault(self._why_lost(error), node.host)
                self._interrupt()
            if self._closing.is_set():
                break
        told = " ".join(f"From {host}: {reason}" for reason, host in list(reasons.items())[:_REASONS_SHOWN])
        raise TargetRefused(told or "The cluster has no node to reach it from. Start one with `inferlap node`.")


def _cause(error: Exception) -> str:
    if isinstance(error, ray.exceptions.GetTimeoutError):
        return "it does not answer."
    if isinstance(error, ray.exceptions.RayTaskError):
        return str(error.cause) if isinstance(error.cause, InferlapError) else repr(error.cause)
    lines = (str(error).strip() or repr(error)).splitlines()
    return next((line for line in reversed(lines) if "Error: " in line), lines[-1])[:300]
