"""Measures a plan into a results folder."""

import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from inferlap.errors import ConfigError, InferlapError
from inferlap.executors.base import Executor
from inferlap.job import Plan
from inferlap.report.progress import ProgressDisplay, progress_display
from inferlap.store.folder import local_path, new_folder

if TYPE_CHECKING:
    from inferlap.store.reading import Results
    from inferlap.store.writing import Writer


def run(
    *words: str | os.PathLike[str] | Mapping[str, Any], retry_failed: bool = False, progress: bool = False
) -> "Results":
    """Measures a sweep, given as `inferlap run` takes it, and returns its tables. A mapping stands for a sweep file.

    A case that fails raises nothing: its row has the `status` and the `error`.
    """
    from inferlap.sweep.planning import plan

    return execute(plan(*words), retry_failed=retry_failed, progress=progress)


def execute(
    plan: Plan, *, retry_failed: bool = False, progress: bool = False, command: Sequence[str] = ()
) -> "Results":
    """Measures what `plan.out` lacks. If that stops early, it shows how to go on with `command`, the plan's own."""
    out = plan.out and local_path(plan.out)
    with progress_display(progress) as shown, _connect(plan) as executor:
        # Arrow loads only now, while the node starts its fork servers.
        from inferlap.executors.scheduler import Scheduler
        from inferlap.store.reading import Results
        from inferlap.store.writing import Writer

        folder = out or new_folder(plan.name)
        writer = Writer(folder, plan.config, [case.case_id for case in plan.cases])
        with _offering_resume(command, folder, shown), writer:
            if resumes := any(writer.attempts(case.case_id) for case in plan.cases):
                _revise_summary(plan, writer)
            Scheduler(plan, executor, writer, shown, retry_failed).run()
            if resumes or any(cohort.stored for cohort in plan.cohorts) or plan.executor.name != "local":
                _revise_summary(plan, writer)
    return Results([folder])


def _connect(plan: Plan) -> AbstractContextManager[Executor]:
    if plan.executor.name == "ray":
        from inferlap.executors.ray import connect
    else:
        from inferlap.executors.local import connect
    return connect(plan)


@contextmanager
def _offering_resume(command: Sequence[str], folder: Path, shown: ProgressDisplay) -> Iterator[None]:
    try:
        yield
    except (KeyboardInterrupt, InferlapError) as stop:
        if command and not isinstance(stop, ConfigError):
            words = [word for word in command if not word.lstrip("+").startswith("out=")]
            shown.say(
                f"Stopped early. Finished cohorts are kept. To resume:\n  {shlex.join([*words, f'out={folder}'])}"
            )
        raise


def _revise_summary(plan: Plan, writer: "Writer") -> None:
    """Brings the plan's stored rows up to date with what a node could not know when it made them.

    A budget is no part of a case's id, so it may have changed. And a case's baseline may have its row from another
    cohort.
    """
    from inferlap.node.summary import beside_baseline, budgeted
    from inferlap.report.reading.rows import rows_of
    from inferlap.store.encoding import encode
    from inferlap.store.reading import Results
    from inferlap.store.tables import SummaryRow

    budgets = {case.case_id: case.budget for case in plan.cases}
    rows = {(row.host, row.case_id): row for row in rows_of(Results([writer.folder])["summary"], SummaryRow)}
    changed = []
    for row in (each for each in rows.values() if each.case_id in budgets):
        revised = beside_baseline(budgeted(row, budgets[str(row.case_id)]), rows.get((row.host, row.baseline_id)))
        changed += [revised] if revised != row else []
    if changed:
        writer.commit(encode(changed))
