"""The driver's side of the Ray executor."""

import queue
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, Self

import ray

from inferlap.errors import InferlapError
from inferlap.executors.base import Assignment, CohortFinished, ExecutorEvent, Notice, one_per_need
from inferlap.executors.link import Link, close_all, hand_over
from inferlap.executors.ray.agent import SweepBriefing
from inferlap.executors.ray.link import NodeLink, PluggedDeviceLink, RayNode
from inferlap.job import Plan

_LOOK_EVERY_SECS = 3.0
_HEAD_SILENCE_SECS = 40.0
"""After 60 s, Ray ends the driver without a word."""
_GATHER_SECS = 120.0
_CLOSE_SECS = 5.0


class RayExecutor:
    """Keeps a link to each node of the cluster, also to those that join later, and collects their events."""

    def __init__(self, plan: Plan, ships: bool) -> None:
        self.retries = plan.executor.retries
        events = {event for case in plan.cases for each in case.counters for group in each.events for event in group}
        self._briefing = SweepBriefing(one_per_need(plan.cases), sorted(events), ships)
        self._labels = plan.placement.labels
        self._events: queue.SimpleQueue[ExecutorEvent] = queue.SimpleQueue()
        self._own_machines = plan.local_target
        self._nodes: dict[str, RayNode] = {}
        self._devices = [
            PluggedDeviceLink(lambda: list(self._nodes.values()), each, self._briefing, self._events.put)
            for each in plan.targets
            if each.is_remote
        ]
        self._links: list[Link] = [*self._devices]
        self._address_of: dict[str, str] = {}
        self._closing = threading.Event()
        self._watcher = threading.Thread(target=self._watch, daemon=True)
        self._head_silent_secs = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        close_all(self._links)
        if self._watcher.is_alive():
            self._watcher.join(_CLOSE_SECS)

    def gather(self) -> list[ExecutorEvent]:
        self._look()
        for thread in (self._watcher, *self._devices):
            thread.start()
        if busy := ray.cluster_resources().get("CPU", 0) - ray.available_resources().get("CPU", 0):
            self._events.put(
                Notice(f"Other Ray work holds {busy:g} of the cluster's CPUs, and may disturb the timing.")
            )
        deadline = time.monotonic() + _GATHER_SECS
        for link in list(self._links):
            link.settled.wait(None if link.target.is_remote else max(0, deadline - time.monotonic()))
        return [self._events.get() for _ in range(self._events.qsize())]

    def start(self, assignment: Assignment) -> None:
        hand_over(assignment, list(self._links))

    def wait(self, handle: Callable[[ExecutorEvent], None]) -> None:
        began = time.monotonic()
        try:
            event = self._events.get(timeout=_LOOK_EVERY_SECS)
        except queue.Empty:
            event = None
        # A longer wait means that this process was suspended, which is not the head's silence.
        self._head_silent_secs += min(time.monotonic() - began, _LOOK_EVERY_SECS)
        # Without the head, every node would seem lost, and the cases would fail for no fault of theirs.
        if not isinstance(event, CohortFinished) and self._head_silent_secs > _HEAD_SILENCE_SECS:
            raise InferlapError("The Ray head does not answer. Start the cluster again, and resume.")
        if event:
            handle(event)

    def _watch(self) -> None:
        while not self._closing.wait(_LOOK_EVERY_SECS):
            with suppress(ray.exceptions.RayError):
                self._look()

    def _look(self) -> None:
        nodes = ray.nodes()
        self._head_silent_secs = 0.0
        # A node with no CPUs, as heads often are, has been kept free of work on purpose.
        usable = [each for each in nodes if each["Alive"] and each["Resources"].get("CPU")]
        for node in sorted(usable, key=lambda each: each["NodeManagerAddress"]):
            wanted = self._labels.items() <= node["Labels"].items()
            if wanted and node["NodeID"] not in self._nodes and not self._closing.is_set():
                self._nodes[node["NodeID"]] = found = RayNode(node["NodeID"], self._host_name(node), node["Labels"])
                if self._own_machines:
                    self._links.append(link := NodeLink(found, self._own_machines, self._briefing, self._events.put))
                    link.start()

    def _host_name(self, node: Mapping[str, Any]) -> str:
        """A name that no other node has. Boards flashed from one image share a host name, but not their rows."""
        address = node["NodeManagerAddress"]
        name: str = node["NodeManagerHostname"] if node["NodeName"] in ("", address) else node["NodeName"]
        return name if self._address_of.setdefault(name, address) == address else f"{name}@{address}"
