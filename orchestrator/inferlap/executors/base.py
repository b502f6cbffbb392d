"""What the scheduler and an executor say to each other."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from inferlap.job import Case, Cohort
from inferlap.measuring.events import CaseFailed, Progress
from inferlap.store.tables import HostRow

if TYPE_CHECKING:
    from inferlap.node.node import Node
    from inferlap.store.encoding import Commit


def needs(case: Case) -> str:
    """Equal for cases that ask the same of a node. Thousands of cases have few of these."""
    return repr((case.backend, case.device, case.threads, case.cores, case.python, case.options, case.env))


def one_per_need(cases: Iterable[Case]) -> list[Case]:
    return list({needs(case): case for case in cases}.values())


@dataclass(frozen=True, eq=False)
class Worker:
    """A node's measuring slot. One that is lost and comes back is a new worker."""

    host: HostRow
    labels: Mapping[str, str]
    refusals: Mapping[str, str]
    """Why it cannot run a case, by the case's `needs`."""
    countable: frozenset[str] = frozenset()
    """Those of the sweep's events that it can count."""

    @property
    def name(self) -> str:
        return str(self.host.host)


def refusals(node: "Node", cases: Iterable[Case]) -> dict[str, str]:
    return {needs(case): reason for case in cases if (reason := node.cannot_run(case))}


@dataclass(frozen=True)
class Assignment:
    """A cohort for a worker to measure."""

    worker: Worker
    cohort: Cohort
    sweep_id: str


@dataclass(frozen=True)
class WorkerJoined:
    worker: Worker


@dataclass(frozen=True)
class WorkerLost:
    """The worker is gone, with the cohort that it had."""

    worker: Worker
    reason: str


@dataclass(frozen=True)
class CohortAborted:
    """Its cohort ended without rows, and the worker can take another."""

    worker: Worker
    reason: str


@dataclass(frozen=True)
class WorkerNews:
    worker: Worker
    news: Progress | CaseFailed


@dataclass(frozen=True)
class CohortFinished:
    worker: Worker
    commit: "Commit"


@dataclass(frozen=True)
class Notice:
    """Something about the cluster that the user should know."""

    text: str


ExecutorEvent = WorkerJoined | WorkerLost | CohortAborted | WorkerNews | CohortFinished | Notice


class Executor(Protocol):
    retries: int
    """How often a cohort is tried again after a fault that may be its node's."""

    def gather(self) -> list[ExecutorEvent]:
        """What has happened by the time that each node which is there now has joined, or been refused."""

    def start(self, assignment: Assignment) -> None:
        """Returns at once. `CohortFinished`, `CohortAborted` or `WorkerLost` tells how it ended."""

    def wait(self, handle: Callable[[ExecutorEvent], None]) -> None:
        """Passes on what happens next, in the caller's thread. It may return with nothing."""
