"""Writes down a winner's settings: as a sweep file, and as code for the user's own program."""

from collections.abc import Iterator

from inferlap import plugins
from inferlap.backend import Setup
from inferlap.job import Case
from inferlap.report.text import plain
from inferlap.store.tables import SummaryRow
from inferlap.sweep.planning import ExpandedSweep


def sweep_file(sweep: ExpandedSweep, row: SummaryRow) -> str:
    """Returns a sweep file that measures only this row's case, on its board or phone if it ran on one."""
    targets = sweep.plan.targets
    its_own = [each for each in targets if each.host == row.host or len(targets) == 1]
    return sweep.alone(row.case_id or "", its_own)


def setup_code(sweep: ExpandedSweep, row: SummaryRow) -> str | None:
    """Returns the lines that set up the runtime as it ran for this row, or None if its backend has none."""
    case = next(each for each in sweep.plan.cases if each.case_id == row.case_id)
    setup = Setup(
        case.model.bundle.path, case.model.format, case.device, row.threads or 1, case.options, case.located_request
    )
    code = plugins.backend(row.backend or case.backend).setup_code(setup)
    return code and "\n".join([*(f"# {plain(each)}" for each in _outside_the_code(case)), code])


def _outside_the_code(case: Case) -> Iterator[str]:
    if case.env:
        yield f"Start the program with {' '.join(f'{name}={value}' for name, value in case.env.items())}."
    if case.cores != Case.cores:
        yield f"Keep it on the cores {case.cores}, for example with taskset."
    if case.request.batch:
        yield f"Feed it batches of {case.request.batch}."
