"""Defines what an executor must do, and the messages that pass between it and the scheduler."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from inferlap.job import Case, Cohort, TargetSpec
from inferlap.measuring.events import News
from inferlap.store.tables import HostRow

if TYPE_CHECKING:
    from inferlap.node.node import Node
    from inferlap.store.encoding import Commit


def needs(case: Case) -> str:
    """Sums up what a case asks of a node, as a text. Thousands of cases have only a few different ones."""
    runtime = case.backend, case.backend_is_auto, case.python, case.options, case.env
    return repr((runtime, case.device, case.threads, case.cores))


def one_per_need(cases: Iterable[Case]) -> list[Case]:
    """Picks one case for each distinct `needs`, so that a node has few to check."""
    return list({needs(case): case for case in cases}.values())


@dataclass(frozen=True, eq=False)
class Worker:
    """A node's measuring slot, as the scheduler sees it. A node that is lost and comes back is a new worker."""

    host: HostRow
    labels: Mapping[str, str]
    refusals: Mapping[str, str]
    """The reason for each kind of case that it cannot run, by the case's `needs`."""
    countable: frozenset[str] = frozenset()
    """The sweep's counter events that this worker can count."""

    @property
    def name(self) -> str:
        return str(self.host.host)


def refusals(node: "Node", cases: Iterable[Case]) -> dict[str, str]:
    """Asks a node which of these cases it cannot run, and returns its reasons by the cases' `needs`."""
    return {needs(case): reason for case in cases if (reason := node.cannot_run(case))}


@dataclass(frozen=True)
class Assignment:
    """A cohort for a worker to measure."""

    worker: Worker
    cohort: Cohort
    sweep_id: str


@dataclass(frozen=True)
class WorkerJoined:
    """A worker is ready for its first assignment."""

    worker: Worker


@dataclass(frozen=True)
class WorkerLost:
    """A worker is gone, and so is any cohort that it was measuring."""

    worker: Worker
    reason: str


@dataclass(frozen=True)
class TargetUnreachable:
    """A board or a phone could not be opened as the sweep began, so it has no worker."""

    target: TargetSpec
    reason: str


@dataclass(frozen=True)
class CohortAborted:
    """A worker's cohort ended without rows. The worker can take another."""

    worker: Worker
    reason: str


@dataclass(frozen=True)
class WorkerNews:
    """A worker tells how far its cohort has come, that it waits, or that one of its cases has failed."""

    worker: Worker
    news: News


@dataclass(frozen=True)
class CohortFinished:
    """A worker has measured its cohort, and hands over the rows to store."""

    worker: Worker
    commit: "Commit"


@dataclass(frozen=True)
class Notice:
    """Something about the cluster that the user should know."""

    text: str


ExecutorEvent = WorkerJoined | WorkerLost | TargetUnreachable | CohortAborted | WorkerNews | CohortFinished | Notice


class Executor(Protocol):
    """Carries assignments to workers, and their events back to the scheduler."""

    retries: int
    """How often a cohort is tried again after a fault that may be its node's."""

    def gather(self) -> list[ExecutorEvent]:
        """Waits until each node that is there now has joined or been refused, and returns the events so far."""

    def start(self, assignment: Assignment) -> None:
        """Hands over an assignment without waiting. `CohortFinished`, `CohortAborted` or `WorkerLost` ends it."""

    def wait(self, handle: Callable[[ExecutorEvent], None]) -> None:
        """Waits for events and passes them to `handle`, in the caller's thread. It may return without any."""
