"""Keeps every worker busy until each case has its rows, whatever is lost on the way."""

import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from inferlap.errors import ConfigError, InferlapError
from inferlap.executors.base import (
    Assignment,
    CohortAborted,
    CohortFinished,
    Executor,
    ExecutorEvent,
    Notice,
    TargetUnreachable,
    Worker,
    WorkerJoined,
    WorkerLost,
    WorkerNews,
    needs,
)
from inferlap.executors.jobs import CohortJob, Destination, remaining
from inferlap.executors.placement import JobQueue
from inferlap.job import TIMING, Case, Cohort, Plan, TargetSpec
from inferlap.measuring.events import CaseFailed, Delayed, Progress
from inferlap.node.summary import revised, unmeasured
from inferlap.report.progress import ProgressDisplay
from inferlap.report.reading.rows import rows_of
from inferlap.report.text import counted
from inferlap.store.attempts import Attempt
from inferlap.store.encoding import Commit, Revision, encode
from inferlap.store.reading import Results
from inferlap.store.tables import HostRow, SummaryRow
from inferlap.store.writing import Writer
from inferlap.target.machine import facts

_REASONS_SHOWN = 3


@dataclass
class _RunningJob:
    """A job that a worker is measuring, with the share that is done and the failures so far."""

    job: CohortJob
    share: float = 0.0
    failures: list[CaseFailed] = field(default_factory=list)


class Scheduler:
    """Hands a plan's cohorts to an executor's workers, stores their rows, and tries again after a node's fault."""

    def __init__(
        self, plan: Plan, executor: Executor, writer: Writer, display: ProgressDisplay, retry_failed: bool
    ) -> None:
        self._plan, self._executor, self._writer, self._display = plan, executor, writer, display
        self._retry_failed = retry_failed
        self._queue = JobQueue()
        self._running: dict[Worker, _RunningJob] = {}
        self._destinations: set[Destination] = set()
        self._lost_passes: list[str] = []
        self._admitted: list[Worker] = []

    def run(self) -> None:
        """Returns once every case has its rows, which may say that it failed or is unsupported.

        A pass that could not be added to a stored case has no row to say so, and raises `InferlapError` at the end.
        """
        self._tell_what_is_stored()
        # The first nodes are admitted together: a case is unsupported only if none of them can take it.
        events = self._executor.gather()
        first = [event.worker for event in events if isinstance(event, WorkerJoined)]
        _refuse_equal_names(first)
        self._admit(first)
        for event in events:
            if not isinstance(event, WorkerJoined):
                self._handle(event)
        # Without a node of their own, the cases would get no row at all.
        has_own_machine = any(not worker.host.target for worker in self._admitted)
        if not self._destinations or (self._plan.local_target and not has_own_machine):
            self._add_destination(Destination())
            self._settle_unsupported()
        self._drain()

    @property
    def hosts(self) -> set[str]:
        """The names of the workers that are present."""
        return {worker.name for worker in self._queue.workers}

    def run_again(self, cohorts: Mapping[str, Sequence[Cohort]]) -> None:
        """After `run`, measures further cohorts, by host. Their rows replace the stored ones.

        A host that is no worker is a board that the backend reaches, so any node takes its cohorts.
        """
        for host, of_host in cohorts.items():
            destination = Destination("host", host) if host in self.hosts else Destination()
            for cohort in of_host:
                self._display.expect(len(cohort.cases))
                self._queue.add(CohortJob(cohort, destination))
        self._settle_unsupported()
        self._drain()

    def _drain(self) -> None:
        self._dispatch(self._queue.workers)
        while self._running or self._queue:
            self._executor.wait(self._handle)
            for gone in self._queue.give_up():
                for job in self._queue.take_unplaceable():
                    self._fail(job, gone.host, f"{gone.name} was lost, and no other node can take the case.")
        if self._lost_passes:
            lost = "; ".join(self._lost_passes[:_REASONS_SHOWN])
            raise InferlapError(f"{counted(len(self._lost_passes), 'stored case')} did not get a further pass: {lost}.")

    def _tell_what_is_stored(self) -> None:
        stored = [found for case in self._plan.cases if (found := self._writer.attempts(case.case_id))]
        retried = {case.case_id for case in self._plan.cases if case.retried}
        failed = sum(not all(each.ok or each.case_id in retried for each in found) for found in stored)
        if stored:
            self._display.say(f"Resuming: {self._writer.out} has {counted(len(stored), 'case')} of this sweep.")
        if failed and not self._retry_failed:
            self._display.say(f"{failed} of them did not end well. To measure those again, add --retry-failed.")

    def _handle(self, event: ExecutorEvent) -> None:
        match event:
            case WorkerNews(worker, Progress(share, doing)):
                self._running[worker].share = share
                self._show(f"{self._running[worker].job.cases[0].label}: {doing}")
            case WorkerNews(worker, Delayed(why)):
                self._display.say(f"{worker.name}: {why}")
            case WorkerNews(worker, CaseFailed() as failure):
                self._running[worker].failures.append(failure)
                case = next(each for each in self._running[worker].job.cohort.cases if each.case_id == failure.case_id)
                self._display.say(f"{case.label} on {worker.name}: {failure.status}: {failure.error}")
            case CohortFinished(worker, commit):
                self._finish(worker, commit)
            case WorkerJoined(worker):
                self._display.say(f"{worker.name} has joined.")
                self._admit([worker])
                self._dispatch(self._queue.workers)
            case WorkerLost(worker, reason) if worker in self._queue.workers:
                self._queue.lose(worker)
                self._recover(worker, f"{worker.name} was lost: {reason}")
            case TargetUnreachable(target, reason):
                self._do_without(target, reason)
            case CohortAborted(worker, reason):
                self._recover(worker, f"{worker.name} could not measure: {reason}")
            case Notice(text):
                self._display.warn(text)

    def _admit(self, workers: Sequence[Worker]) -> None:
        labelled = [worker for worker in workers if self._plan.placement.labels.items() <= worker.labels.items()]
        self._admitted += labelled
        for worker in labelled:
            self._queue.join(worker)
        destinations = dict.fromkeys(Destination.of(worker, self._plan.placement.each) for worker in labelled)
        if new := [destination for destination in destinations if destination not in self._destinations]:
            for destination in new:
                self._add_destination(destination)
            self._settle_unsupported()

    def _add_destination(self, destination: Destination) -> None:
        """Queues all that the sweep still lacks on a host, on a kind of host, or on any node's own machine."""
        self._destinations.add(destination)
        workers = [worker for worker in self._queue.workers if destination.includes(worker)]
        for job in self._lacking(destination, workers):
            self._queue.add(job)

    def _lacking(self, destination: Destination, workers: Sequence[Worker]) -> Iterator[CohortJob]:
        present = {worker.name for worker in workers}
        counts = self._counted_hosts(destination, workers)

        def attempts(case_id: str) -> list[Attempt]:
            return [each for each in self._writer.attempts(case_id) if counts(each.host)]

        for cohort in self._plan.cohorts:
            for job in remaining(cohort, destination, attempts, present, self._retry_failed):
                self._display.expect(len(job.cases))
                yield job

    def _counted_hosts(self, destination: Destination, workers: Sequence[Worker]) -> Callable[[str | None], bool]:
        """A test of whether a host's stored rows count as the destination's."""
        if destination.by == "host":
            # A phone that could not be reached has its rows under its address, since its serial was unknown.
            return {destination.name, *(worker.host.target for worker in workers if worker.host.target)}.__contains__
        resumes = any(self._writer.attempts(case.case_id) for case in self._plan.cases)
        stored = rows_of(Results([self._writer.folder])["hosts"], HostRow) if resumes else []
        devices = {row.host for row in stored if row.target}
        alike = {row.host for row in stored if row.host_kind == destination.name} | {each.name for each in workers}
        return lambda host: host not in devices and (destination.by is None or host in alike)

    def _do_without(self, target: TargetSpec, reason: str) -> None:
        """Gives the cases of a device that cannot be reached their rows, so that the other targets go on."""
        self._destinations.add(destination := Destination("host", target.host))
        error = f"{target.address} cannot be used. {reason}"
        self._display.warn(error)
        for job in self._lacking(destination, ()):
            errors = {case.case_id: error for case in job.cases}
            self._store_unmeasured(job, HostRow(host=target.host, target=target.address), "unsupported", errors)

    def _dispatch(self, workers: Sequence[Worker]) -> None:
        """Gives each idle worker a job. The cases that it cannot run go back into the queue for another."""
        for worker in workers:
            if worker in self._running or not (job := self._queue.take(worker)):
                continue
            refused = [case for case in job.cases if needs(case) in worker.refusals]
            taken = job.only([case for case in job.cases if case not in refused]) if refused else job
            self._running[worker] = _RunningJob(taken)
            self._executor.start(Assignment(worker, taken.cohort, self._writer.sweep_id))
            if refused:
                self._queue.put_back(job.only(refused))
                self._dispatch(self._queue.workers)

    def _finish(self, worker: Worker, commit: Commit) -> None:
        ran = self._running.pop(worker)
        if self._may_be_the_nodes_fault(ran, worker) and self._retry(ran.job, worker):
            self._dispatch(self._queue.workers)
            return
        self._commit(ran.job, commit, f"{_title(ran.job)} on {worker.name}")
        if ran.failures:
            self._note_lost_passes(ran.job, worker.name)
        self._dispatch([worker])

    def _may_be_the_nodes_fault(self, ran: _RunningJob, worker: Worker) -> bool:
        """Whether a job's failures are worth another try.

        A hang is mostly the model's own, and costly, so it is tried again only on a host that has not shown it.
        """
        demands = ran.job.demands._replace(lost_on=(*ran.job.lost_on, worker.name))
        elsewhere = self._queue.best_fit(demands).trust == 0
        return any(each.killed or (each.status == "timeout" and elsewhere) for each in ran.failures)

    def _recover(self, worker: Worker, fault: str) -> None:
        self._display.warn(fault)
        if (ran := self._running.pop(worker, None)) and not self._retry(ran.job, worker):
            tries = counted(len(ran.job.lost_on) + 1, "time")
            self._fail(ran.job, worker.host, f"{fault} The cohort was tried {tries}.")
        self._dispatch(self._queue.workers)

    def _retry(self, job: CohortJob, worker: Worker) -> bool:
        if len(job.lost_on) >= self._executor.retries:
            return False
        self._display.say(f"Trying {_title(job)} again.")
        self._queue.put_back(replace(job, lost_on=(*job.lost_on, worker.name)))
        return True

    def _settle_unsupported(self) -> None:
        for job in self._queue.take_unplaceable():
            workers = [worker for worker in self._queue.workers if job.destination.includes(worker)]
            host = workers[0].host if workers else replace(facts.describe(()).host, labels="{}")
            self._settle(job, host, "unsupported", {case.case_id: self._why_not(case, workers) for case in job.cases})

    def _why_not(self, case: Case, workers: Sequence[Worker]) -> str:
        reasons = {worker.refusals[needs(case)]: worker.name for worker in workers}
        if len(reasons) == 1:
            return next(iter(reasons))
        if reasons:
            return " ".join(f"On {name}: {reason}" for reason, name in list(reasons.items())[:_REASONS_SHOWN])
        if labels := " ".join(f"--label {key}={value}" for key, value in self._plan.placement.labels.items()):
            return f"No node has the labels asked for. Start one with `inferlap node {labels}`, and use executor=ray."
        return "The cluster has no node that can measure. Start one with `inferlap node`."

    def _fail(self, job: CohortJob, host: HostRow, error: str) -> None:
        self._settle(job, host, "failed", {case.case_id: error for case in job.cases})

    def _settle(self, job: CohortJob, host: HostRow, status: str, errors: Mapping[str, str]) -> None:
        for case in job.cases:
            self._display.say(f"{case.label}: {status}: {errors[case.case_id]}")
        self._store_unmeasured(job, host, status, errors)

    def _store_unmeasured(self, job: CohortJob, host: HostRow, status: str, errors: Mapping[str, str]) -> None:
        """Gives a job's cases rows without a measurement. One that is timed already keeps its row."""
        sweep_id, cohort_id = self._writer.sweep_id, uuid.uuid4().hex[:16]
        sound = {each.case_id for each in job.retried if each.ok and each.pass_name == TIMING}
        job = replace(job, retried=tuple(each for each in job.retried if each.case_id not in sound))
        rows = [
            replace(unmeasured(case, sweep_id, host, status, errors[case.case_id]), cohort_id=cohort_id)
            for case in job.cases
            if job.times(case) and case.case_id not in sound
        ]
        self._commit(
            job, encode([*rows, replace(host, sweep_id=sweep_id)]), f"{counted(len(job.cases), 'case')} {status}"
        )
        self._note_lost_passes(job, job.destination.name)

    def _note_lost_passes(self, job: CohortJob, host: str | None) -> None:
        for case in (each for each in job.cases if not job.times(each)):
            stored = {each.pass_name for each in self._writer.attempts(case.case_id) if each.host == host}
            if lost := [name for name in case.passes if name not in stored]:
                self._lost_passes.append(f"{case.label} lacks {' and '.join(lost)}")

    def _commit(self, job: CohortJob, commit: Commit, what: str) -> None:
        if commit.revisions:  # These come first: after a crash between the two, the pass is only measured again.
            self._writer.commit(encode(self._revised_rows(commit.revisions)))
        self._writer.commit(commit, job.retried)
        self._display.done += len(job.cases)
        self._show(what, milestone=True)

    def _revised_rows(self, revisions: Sequence[Revision]) -> list[SummaryRow]:
        stored, ids = Results([self._writer.folder])["summary"], {each.case_id for each in revisions}
        stored = stored.filter([case_id in ids for case_id in stored["case_id"].to_pylist()])
        rows = {(row.case_id, row.host): row for row in rows_of(stored, SummaryRow)}
        return [
            revised(row, each.figures, each.warnings)
            for each in revisions
            if (row := rows.get((each.case_id, each.host)))
        ]

    def _show(self, doing: str, *, milestone: bool = False) -> None:
        under_way = sum(each.share * len(each.job.cases) for each in self._running.values())
        self._display.show(under_way, doing, milestone=milestone)


def _refuse_equal_names(workers: Sequence[Worker]) -> None:
    """A phone's serial and this machine's name are not known when the sweep is planned."""
    names = [name for name, _ in {(worker.name, worker.host.target) for worker in workers}]
    if twice := [name for name in names if names.count(name) > 1]:
        raise ConfigError(f"Two targets would both be the host {twice[0]}. Leave one out, or give it a `name`.")


def _title(job: CohortJob) -> str:
    first, *others = job.cases
    return f"{first.label} and {len(others)} more" if others else first.label
