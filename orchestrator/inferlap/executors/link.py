"""Workers that measure away from the scheduler's thread: Ray nodes, boards and phones."""

import queue
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from inferlap.errors import InferlapError, TargetLost
from inferlap.executors.base import (
    Assignment,
    CohortAborted,
    CohortFinished,
    ExecutorEvent,
    TargetUnreachable,
    Worker,
    WorkerJoined,
    WorkerLost,
)
from inferlap.job import TargetSpec

if TYPE_CHECKING:
    from inferlap.store.encoding import Commit

IDLE_SECS = 5.0
FAILED_STARTS = 3
_RECONNECT_SECS = 1.0
_CLOSE_SECS = 5.0

Post = Callable[[ExecutorEvent], None]


class Link(threading.Thread, ABC):
    """A thread that opens a worker, hands it assignments, and posts what comes of them.

    Each worker has its own thread, so that a slow one holds up no other. One that is lost is opened again.
    """

    def __init__(self, target: TargetSpec, post: Post) -> None:
        super().__init__(daemon=True)
        self.target = target
        self.worker: Worker | None = None
        self.settled = threading.Event()
        """Set once the worker has first joined, or been given up."""
        self._post = post
        self._inbox: queue.SimpleQueue[Assignment | None] = queue.SimpleQueue()
        self._busy = False
        self._failed_starts = 0
        self._closing = threading.Event()

    def measure(self, assignment: Assignment) -> None:
        self._inbox.put(assignment)

    def close(self) -> None:
        """Tells the thread to end, and interrupts whatever it is waiting for."""
        self._closing.set()
        self._inbox.put(None)
        if self._busy or not self.worker:
            self._interrupt()

    def run(self) -> None:
        while not self._closing.is_set():
            try:
                self._serve()
            except Exception as error:  # Whatever it is, the scheduler must not wait for this worker.
                if self.worker:
                    self._post(WorkerLost(self.worker, self._why_lost(error)))
                    continue
                self._failed_starts += 1
                if not self._may_open_later(error):
                    break
            finally:
                self.worker = None
                self._shut()
        self.settled.set()

    @abstractmethod
    def _open(self) -> Worker:
        """Starts the worker, and describes it."""

    @abstractmethod
    def _measure(self, assignment: Assignment) -> "Commit":
        """Raises `InferlapError` if the worker can take another cohort, and any other error or `TargetLost` if not."""

    @abstractmethod
    def _interrupt(self) -> None:
        """Makes `_open` or `_measure` raise soon. It is called from another thread."""

    @abstractmethod
    def _shut(self) -> None:
        """Ends what `_open` started, however far that came."""

    def _check(self) -> None:
        """Raises if an idle worker has been lost."""

    def _why_lost(self, error: Exception) -> str:
        return str(error) if isinstance(error, InferlapError) else repr(error)

    def _may_open_later(self, error: Exception) -> bool:
        """A device that was there once may come back. One that cannot be opened at first is the user's to mend."""
        if self.settled.is_set():
            return not self._closing.wait(_RECONNECT_SECS)
        if type(error) is TargetLost and self._failed_starts < FAILED_STARTS:
            return True
        self._post(TargetUnreachable(self.target, self._why_lost(error)))
        return False

    def _serve(self) -> None:
        self.worker = worker = self._open()
        self._failed_starts = 0
        self._post(WorkerJoined(worker))
        self.settled.set()
        while not self._closing.is_set():
            try:
                assignment = self._inbox.get(timeout=IDLE_SECS)
            except queue.Empty:
                self._check()
                continue
            # An assignment for this link's earlier worker has been counted as lost.
            if assignment and assignment.worker is worker:
                self._post(self._outcome(assignment))

    def _outcome(self, assignment: Assignment) -> ExecutorEvent:
        self._busy = True
        try:
            return CohortFinished(assignment.worker, self._measure(assignment))
        except TargetLost:
            raise
        except InferlapError as error:
            return CohortAborted(assignment.worker, str(error))
        finally:
            self._busy = False


def hand_over(assignment: Assignment, links: Iterable[Link]) -> None:
    """Gives the assignment to the link that holds its worker."""
    for link in links:
        if link.worker is assignment.worker:
            link.measure(assignment)


def close_all(links: Iterable[Link]) -> None:
    """Closes the links, and waits a moment for them to end."""
    closed, deadline = list(links), time.monotonic() + _CLOSE_SECS
    for link in closed:
        link.close()
    for link in filter(Link.is_alive, closed):
        link.join(max(0, deadline - time.monotonic()))
