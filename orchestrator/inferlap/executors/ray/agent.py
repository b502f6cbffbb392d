"""The Ray actor that holds a node for one sweep."""

import os
import queue
import socket
import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from urllib.parse import quote

import inferlap
from inferlap.cache import cache_folder
from inferlap.counters.probe import probe
from inferlap.executors.base import Worker, refusals
from inferlap.executors.ray import settings
from inferlap.executors.ray.shipping import BundleCache, local_copy, rehomed
from inferlap.job import Bundle, Case, Cohort, TargetSpec
from inferlap.measuring.events import Delayed, News, Progress
from inferlap.node.node import Node
from inferlap.remote.devices import device_at
from inferlap.store.encoding import Commit
from inferlap.target.machine import locks

POLL_SECS = 5.0
_PROGRESS_EVERY_SECS = 2.0


@dataclass(frozen=True)
class SweepBriefing:
    """What every node is told about the sweep."""

    cases: list[Case]
    events: list[str]
    ships: bool


class Agent:
    """Measures cohorts on one Ray node for the driver.

    It measures in a thread of its own, so that it can answer the driver meanwhile. Silence means that it hangs.
    """

    def __init__(self) -> None:
        if home := os.environ.pop(settings.USER_HOME, None):
            os.environ["HOME"] = home
        with suppress(PermissionError):
            os.setpriority(os.PRIO_PROCESS, 0, 0)
        # Fork servers die with the thread that started them, so it is always this one.
        self._thread = ThreadPoolExecutor(max_workers=1)
        self._news: queue.SimpleQueue[News | Future[Commit]] = queue.SimpleQueue()
        self._held = ExitStack()
        self._bundles = BundleCache()
        self._told_at = 0.0

    def version(self) -> str:
        """The node's version of inferlap.

        Every release must keep this and the constructor as they are, so that a mismatch can be told to the user.
        """
        return inferlap.__version__

    def nice(self) -> int:
        return os.nice(0)

    def open(self, name: str, labels: dict[str, str], target: TargetSpec, briefing: SweepBriefing) -> Worker:
        """Opens the node on that target, and describes it as a worker for the sweep."""
        own = {key: value for key, value in labels.items() if not key.startswith("ray.io/")}
        if target.is_remote:
            target = target.with_files(local_copy) if briefing.ships else target
            make = partial(Node.on_device, target, device_at(target.address), briefing.cases, own)
        else:
            make = partial(Node, own, name, cooling=target.cooling)
        self._node = self._thread.submit(lambda: self._held.enter_context(make())).result()
        countable = _countable(() if target.is_remote else briefing.events)
        return Worker(self._node.host, labels, refusals(self._node, briefing.cases), countable)

    def lacks(self, bundles: Sequence[Bundle]) -> list[Bundle]:
        return [each for each in bundles if not self._bundles.has(each)]

    def receive(self, bundle: Bundle, file: str, offset: int, piece: bytes) -> None:
        self._bundles.receive(bundle, file, offset, piece)

    def keep(self, bundle: Bundle) -> None:
        self._bundles.keep(bundle)

    def start(self, cohort: Cohort, sweep_id: str, shipped: bool) -> None:
        here = rehomed(cohort) if shipped else cohort
        self._thread.submit(self._measure, here, sweep_id).add_done_callback(self._news.put)

    def news(self) -> News | Commit | None:
        """The next news of the running cohort, its rows once it has ended, or None after `POLL_SECS` without either."""
        try:
            news = self._news.get(timeout=POLL_SECS)
        except queue.Empty:
            return None
        return news.result() if isinstance(news, Future) else news

    def _measure(self, cohort: Cohort, sweep_id: str) -> Commit:
        """Measures once the node's one slot is free. Sweeps that share a node take turns, even on different cores."""
        # The nodes of a cluster often share a home folder, and so this cache.
        machine = quote(str(self._node.host.host), safe="") if self._node.host.target else socket.gethostname()
        with locks.held(cache_folder("node-slots", machine), lambda: self._tell(Delayed())):
            return self._node.measure(cohort, sweep_id, self._tell)

    def _tell(self, news: News) -> None:
        """Queues news for the driver. Progress is thinned out, since the driver may be polling hundreds of nodes."""
        if isinstance(news, Progress):
            if time.monotonic() - self._told_at < _PROGRESS_EVERY_SECS:
                return
            self._told_at = time.monotonic()
        self._news.put(news)

    def close(self) -> None:
        self._thread.submit(self._held.close).result()


def _countable(events: Sequence[str]) -> frozenset[str]:
    if not events:
        return frozenset()
    chosen = probe([[event] for event in events], (), sorted(os.sched_getaffinity(0)), {}).single.support
    return frozenset(event for event, support in chosen.items() if support.providers)
