"""Holds the jobs that wait, and decides which worker gets which."""

import time
from collections import defaultdict, deque
from collections.abc import Iterator

from inferlap.executors.base import Worker, needs
from inferlap.executors.jobs import CohortJob, Destination, JobDemands, WorkerFit

RETURN_SECS = 60.0
"""How long the work that only a lost node can do waits for it. A restarted Ray node is back well within this."""


class JobQueue:
    """The waiting jobs, with the workers that are present and the lost ones that may still return."""

    def __init__(self) -> None:
        self.workers: list[Worker] = []
        self._awaited: dict[Worker, float] = {}
        self._jobs: dict[Destination, deque[CohortJob]] = defaultdict(deque)
        self._best: dict[JobDemands, WorkerFit] = {}

    def __bool__(self) -> bool:
        return any(self._jobs.values())

    def add(self, job: CohortJob) -> None:
        self._jobs[job.destination].append(job)

    def put_back(self, job: CohortJob) -> None:
        self._jobs[job.destination].appendleft(job)

    def join(self, worker: Worker) -> None:
        self.workers.append(worker)
        self._best.clear()

    def lose(self, worker: Worker) -> None:
        self.workers.remove(worker)
        self._awaited[worker] = time.monotonic() + RETURN_SECS
        self._best.clear()

    def give_up(self) -> list[Worker]:
        """Stops waiting for the lost workers that have had their time to return, and returns them."""
        overdue = [worker for worker, deadline in self._awaited.items() if deadline <= time.monotonic()]
        for worker in overdue:
            del self._awaited[worker]
        return overdue

    def take(self, worker: Worker) -> CohortJob | None:
        """Removes and returns the first job that this worker can run and no other suits better."""
        for destination in (
            Destination.of(worker, "host"),
            Destination.of(worker, "kind"),
            Destination.of(worker, None),
        ):
            jobs = self._jobs[destination]
            for place, job in enumerate(jobs):
                fit = job.demands.fit(worker)
                if fit.cases and fit == self.best_fit(job.demands):
                    del jobs[place]
                    return job
        return None

    def take_unplaceable(self) -> Iterator[CohortJob]:
        """Removes and yields the parts of jobs that no worker can run, whether present or awaited."""
        for destination, jobs in self._jobs.items():
            workers = [worker for worker in (*self.workers, *self._awaited) if destination.includes(worker)]
            wanted = {each for job in jobs for each in job.demands.cases}
            unmet = {each for each in wanted if all(each in worker.refusals for worker in workers)}
            for _ in range(len(jobs) if unmet else 0):
                job = jobs.popleft()
                if possible := [case for case in job.cases if needs(case) not in unmet]:
                    jobs.append(job.only(possible))
                if len(possible) < len(job.cases):
                    yield job.only([case for case in job.cases if needs(case) in unmet])

    def best_fit(self, demands: JobDemands) -> WorkerFit:
        """How well the most suitable of the present workers meets these demands."""
        if demands not in self._best:
            self._best[demands] = max(demands.fit(each) for each in self.workers if demands.destination.includes(each))
        return self._best[demands]
