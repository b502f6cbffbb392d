"""Measures a plan into a results folder."""

import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import wraps
from typing import TYPE_CHECKING, Any

from inferlap.errors import ConfigError, InferlapError
from inferlap.executors.base import Executor
from inferlap.executors.slurm import in_allocation
from inferlap.job import LATENCY, Cohort, Plan
from inferlap.report.progress import ProgressDisplay, progress_display
from inferlap.store.folder import Address, Place, new_folder, place
from inferlap.store.tables import SummaryRow

if TYPE_CHECKING:
    from inferlap.executors.scheduler import Scheduler
    from inferlap.executors.slurm.submitting import Measure
    from inferlap.store.reading import Results
    from inferlap.store.writing import Writer


def run(
    *words: str | os.PathLike[str] | Mapping[str, Any], retry_failed: bool = False, progress: bool = False
) -> "Results":
    """Measures a sweep, given as `inferlap run` takes it, and returns its tables. A mapping stands for a sweep file.

    A case that fails raises nothing: its row has the `status` and the `error`.
    """
    from inferlap.sweep.planning import expand

    return execute(expand(words).plan, retry_failed=retry_failed, progress=progress)


def queueable(measure: "Measure") -> "Measure":
    """Makes a function that measures a plan run in a Slurm job, if the plan asks for Slurm and this is no job yet."""

    @wraps(measure)
    def here_or_in_a_job(
        plan: Plan, *, retry_failed: bool = False, progress: bool = False, command: Sequence[str] = ()
    ) -> "Results":
        if plan.executor.name != "slurm" or in_allocation():
            return measure(plan, retry_failed=retry_failed, progress=progress, command=command)
        from inferlap.executors.slurm.following import submitted
        from inferlap.executors.slurm.submitting import JobOrder
        from inferlap.store.reading import Results

        order = JobOrder(here_or_in_a_job, plan, retry_failed)
        with (
            progress_display(progress) as shown,
            submitted(order, shown) as job,
            _offering_resume(command, job.out, shown),
        ):
            job.wait()
        return Results([job.out])

    return here_or_in_a_job


@queueable
def execute(
    plan: Plan, *, retry_failed: bool = False, progress: bool = False, command: Sequence[str] = ()
) -> "Results":
    """Measures what `plan.out` lacks. If that stops early, it shows how to go on with `command`, the plan's own."""
    with opened(plan, retry_failed=retry_failed, progress=progress, command=command) as sweep:
        sweep.measure()
    return sweep.results()


class OpenSweep:
    """A plan whose nodes are connected, and whose results folder is open for writing."""

    def __init__(self, plan: Plan, scheduler: "Scheduler", writer: "Writer", shown: ProgressDisplay) -> None:
        self._plan, self._scheduler, self._writer = plan, scheduler, writer
        self.say = shown.say

    def reaches(self, row: SummaryRow) -> bool:
        """Whether the row's host can measure now. A resumed folder may hold the rows of others."""
        from inferlap.node.summary import board_kind

        return row.host in self._scheduler.hosts or row.host_kind == board_kind(str(row.host))

    def measure(self) -> None:
        """Measures what the folder lacks of the plan."""
        plan = self._plan
        if resumes := any(self._writer.attempts(case.case_id) for case in plan.cases):
            self._update_summary()
        self._scheduler.run()
        if resumes or plan.objective or any(each.stored for each in plan.cohorts) or plan.executor.name != "local":
            self._update_summary()

    def measure_again(self, cohorts: Mapping[str, Sequence[Cohort]]) -> None:
        """Measures some of the plan's cases afresh, in these cohorts on these hosts."""
        self._scheduler.run_again(cohorts)
        self._update_summary()

    def results(self) -> "Results":
        """The sweep's tables, for use once it is closed."""
        from inferlap.store.reading import Results

        return Results([self._writer.out])

    def rows(self) -> list[SummaryRow]:
        """The stored rows of the plan's cases."""
        ids = {case.case_id for case in self._plan.cases}
        return [row for row in self._all_rows() if row.case_id in ids]

    def revise(self, rows: Sequence[SummaryRow]) -> None:
        """Stores changed rows of `summary`. The measurements behind them stay."""
        from inferlap.store.encoding import encode

        if rows:
            self._writer.commit(encode(rows))

    def _all_rows(self) -> list[SummaryRow]:
        from inferlap.report.reading.rows import rows_of
        from inferlap.store.reading import Results

        return rows_of(Results([self._writer.folder])["summary"], SummaryRow)

    def _update_summary(self) -> None:
        """Brings the plan's stored rows up to date with what a node could not know when it made them.

        The budget and the objective are no part of a case's id, so they may have changed, and then the stage that a
        case reached in a race means nothing. And a case's baseline may have its row from another cohort.
        """
        from inferlap.analysis.choosing.budget import held_to
        from inferlap.node.summary import beside_baseline

        budgets = {case.case_id: case.budget for case in self._plan.cases}
        rows = {(row.host, row.case_id): row for row in self._all_rows()}
        changed = []
        for row in (each for each in rows.values() if each.case_id in budgets):
            revised = replace(held_to(row, budgets[str(row.case_id)]), objective=self._plan.objective)
            if (revised.budget, revised.objective or LATENCY) != (row.budget, row.objective or LATENCY):
                revised = replace(revised, stage=None)
            revised = beside_baseline(revised, rows.get((row.host, row.baseline_id)))
            changed += [revised] if revised != row else []
        self.revise(changed)


@contextmanager
def opened(
    plan: Plan, *, retry_failed: bool = False, progress: bool = False, command: Sequence[str] = ()
) -> Iterator[OpenSweep]:
    """Connects to the plan's nodes and opens its results folder, for the length of the block."""
    with progress_display(progress) as shown, _connect(plan) as executor:
        # Arrow loads only now, while the node starts its fork servers.
        from inferlap.executors.scheduler import Scheduler

        writer = _writer(plan, shown)
        with _offering_resume(command, writer.out, shown), writer:
            yield OpenSweep(plan, Scheduler(plan, executor, writer, shown, retry_failed), writer, shown)


def _writer(plan: Plan, shown: ProgressDisplay) -> "Writer":
    from inferlap.store.writing import Writer

    out = place(plan.out) if plan.out else new_folder(plan.name)
    case_ids, skipped = [case.case_id for case in plan.cases], [each.reason for each in plan.skipped]
    if isinstance(out, Address):
        from inferlap.store.uploading import BucketWriter

        return BucketWriter(out, plan.config, case_ids, shown.warn, skipped)
    return Writer(out, plan.config, case_ids, skipped)


def _connect(plan: Plan) -> AbstractContextManager[Executor]:
    if plan.executor.name == "ray":
        from inferlap.executors.ray import connect
    elif plan.executor.name == "slurm":
        from inferlap.executors.slurm.allocation import connect
    else:
        from inferlap.executors.local import connect
    return connect(plan)


@contextmanager
def _offering_resume(command: Sequence[str], folder: Place, shown: ProgressDisplay) -> Iterator[None]:
    try:
        yield
    except (KeyboardInterrupt, InferlapError) as stop:
        if command and not isinstance(stop, ConfigError):
            words = [word for word in command if not word.lstrip("+").startswith("out=")]
            shown.say(
                f"Stopped early. Finished cohorts are kept. To resume:\n  {shlex.join([*words, f'out={folder}'])}"
            )
        raise
