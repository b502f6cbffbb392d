"""Works out what is left to measure of a cohort, given what the results folder holds."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple, Self

from inferlap.executors.base import Worker, needs
from inferlap.job import TIMING, Case, Cohort
from inferlap.store.attempts import Attempt


class Destination(NamedTuple):
    """The nodes that a job may go to: one host, one kind of host, or any."""

    by: Literal["host", "kind"] | None = None
    name: str | None = None

    @classmethod
    def of(cls, worker: Worker, by: Literal["host", "kind"] | None) -> Self:
        """A board or a phone takes only the jobs that are meant for it."""
        by = "host" if worker.host.target else by
        return cls(by, {"host": worker.name, "kind": worker.host.host_kind, None: None}[by])

    def includes(self, worker: Worker) -> bool:
        return self == Destination.of(worker, self.by)


class WorkerFit(NamedTuple):
    """How well a worker suits a job. Higher is better, and each field outweighs those after it.

    The fields are how many of the cases it can run, whether it can run the baseline, how many of the events it can
    count, and minus the number of the job's tries that ended in a fault on its host.
    """

    cases: int
    baseline: bool
    events: int
    trust: int


class JobDemands(NamedTuple):
    """All that decides which worker suits a job best. Most jobs of a sweep have equal demands."""

    destination: Destination
    cases: tuple[str, ...]
    baseline: str
    events: tuple[tuple[str, ...], ...]
    lost_on: tuple[str, ...]

    def fit(self, worker: Worker) -> WorkerFit:
        return WorkerFit(
            cases=sum(each not in worker.refusals for each in self.cases),
            baseline=self.baseline not in worker.refusals,
            events=sum(not worker.countable.isdisjoint(choices) for choices in self.events),
            trust=-self.lost_on.count(worker.name),
        )


@dataclass(frozen=True)
class CohortJob:
    """A cohort that is still to be measured, with the nodes that it may go to."""

    cohort: Cohort
    destination: Destination
    retried: tuple[Attempt, ...] = ()
    """The stored, failed attempts that this job's rows replace."""
    lost_on: tuple[str, ...] = ()
    """The host of each try that ended in a fault."""

    @cached_property
    def cases(self) -> tuple[Case, ...]:
        """The cases that get rows from this job. A baseline that is there only for the ratios is left out."""
        stored = self.cohort.stored
        return tuple(case for case in self.cohort.cases if any((case.case_id, p) not in stored for p in case.passes))

    @cached_property
    def demands(self) -> JobDemands:
        events = tuple(choices for case in self.cases for each in case.counters for choices in each.events)
        return JobDemands(
            self.destination, tuple(map(needs, self.cases)), needs(self.cohort.cases[0]), events, self.lost_on
        )

    def times(self, case: Case) -> bool:
        """Whether the case gets its timing from this job, and not only further passes."""
        return (case.case_id, TIMING) not in self.cohort.stored

    def only(self, cases: Collection[Case]) -> Self:
        """Narrows the job to some of its cases. The baseline stays, so that a ratio never changes its meaning."""
        kept = {case.case_id for case in cases}
        baseline, *others = self.cohort.cases
        for_ratios = [] if baseline.case_id in kept else [(baseline.case_id, name) for name in baseline.passes]
        cohort = replace(
            self.cohort,
            cases=(baseline, *(case for case in others if case.case_id in kept)),
            stored=self.cohort.stored.union(for_ratios),
        )
        return replace(self, cohort=cohort, retried=tuple(each for each in self.retried if each.case_id in kept))


def remaining(
    cohort: Cohort,
    destination: Destination,
    attempts: Callable[[str], Sequence[Attempt]],
    hosts: Collection[str],
    retry_failed: bool,
) -> Iterator[CohortJob]:
    """The jobs that complete a cohort. `attempts` gives those of a case that count for the destination.

    A new pass of a timed case goes to the host that timed it, so that its rows join. If that is none of `hosts`, the
    case is measured whole on another.
    """
    whole = CohortJob(cohort, destination)
    untimed: list[Case] = []
    retried: list[Attempt] = []
    additions: dict[str, list[Case]] = defaultdict(list)
    stored: set[tuple[str, str]] = set()
    # Cases that were timed beside a baseline which failed have no ratios. They get them when it is tried again.
    baseline = cohort.cases[0]
    of_baseline = [each.ok for each in attempts(baseline.case_id) if each.pass_name == TIMING]
    retimes = (retry_failed or baseline.retried) and bool(of_baseline) and not any(of_baseline)
    for case in whole.cases:
        found, retries = attempts(case.case_id), retry_failed or case.retried
        done = {} if retimes else _passes_by_host(found, retries)
        complete = any(passes.issuperset(case.passes) for passes in done.values())
        failed = not done and any(each.pass_name == TIMING and not each.ok for each in found)
        if complete or (failed and not retries):
            continue
        if host := next((each for each in done if each in hosts), None):
            additions[host].append(case)
            stored.update((case.case_id, name) for name in done[host])
        else:
            untimed.append(case)
            retried += [] if done else found
    if untimed:
        yield replace(whole, retried=tuple(retried)).only(untimed)
    for host, cases in additions.items():
        yield CohortJob(Cohort(tuple(cases), frozenset(stored)), Destination("host", host))


def _passes_by_host(attempts: Sequence[Attempt], retry_failed: bool) -> dict[str, set[str]]:
    """For each host that has timed a case, the passes that need no other attempt there."""
    hosts = [each.host for each in attempts if each.pass_name == TIMING and each.ok]
    settled = [each for each in attempts if each.ok or not retry_failed]
    return {str(host): {each.pass_name for each in settled if each.host == host} for host in hosts}
