"""`inferlap run` measures a sweep and prints its table."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from inferlap.cli import FAILED, OK
from inferlap.cli.sweep_words import print_config, sweep_parser
from inferlap.errors import ConfigError
from inferlap.executors.slurm import JOB_FLAG, in_allocation

if TYPE_CHECKING:
    from inferlap.job import Plan


def main(argv: Sequence[str]) -> int:
    if list(argv) == [JOB_FLAG]:
        from inferlap.executors.slurm.submitting import carry_out

        carry_out(sys.stdin)
        return OK
    parser = sweep_parser("run", "[--retry-failed] [--json] [--detach]")
    parser.add_argument(
        "--retry-failed", action="store_true", help="when out= resumes a sweep, measure its failed cases again"
    )
    parser.add_argument("--json", action="store_true", help="print the summary rows as JSON")
    parser.add_argument("--detach", action="store_true", help="with executor=slurm, submit the job and do not wait")
    args, words = parser.parse_known_args(argv)

    from inferlap.driver import execute
    from inferlap.sweep.planning import expand

    planned = expand(words, offline=bool(args.cfg)).plan
    if args.cfg:
        print_config(planned.config, args.json)
        return OK
    command = ("inferlap", "run", *argv)
    if args.detach:
        _detach(planned, args.retry_failed, command, args.json)
        return OK
    results = execute(planned, retry_failed=args.retry_failed, progress=True, command=command)

    from inferlap.report.reading.cases import read_cases

    cases = read_cases(results)
    if args.json:
        from inferlap.report.exports.rows import case_rows, write_json

        write_json(case_rows(results, cases).rows, sys.stdout)
    else:
        from inferlap.report.tables.results import run_tables
        from inferlap.report.terminal import print_tables

        print_tables(run_tables(results, cases))
    ids = {case.case_id for case in planned.cases}
    rows = [case.row for case in cases.shown if case.row.case_id in ids]
    return OK if all(row.status == "ok" and row.within_budget is not False for row in rows) else FAILED


def _detach(plan: "Plan", retry_failed: bool, command: tuple[str, ...], as_json: bool) -> None:
    """Submits the sweep's job, and prints its id."""
    import json
    import shlex

    from inferlap.driver import execute
    from inferlap.executors.slurm.submitting import JobOrder, submit

    if plan.executor.name != "slurm" or in_allocation():
        raise ConfigError("--detach leaves a new job to Slurm. Use it with executor=slurm, outside an allocation.")
    job = submit(JobOrder(execute, plan, retry_failed, command))
    job_id, out = job.job_id, str(job.out)
    print(json.dumps({"job_id": job_id, "out": out}) if as_json else job_id)
    print(
        f"Job {job_id} is submitted. `squeue -j {job_id}` shows its state, and `scancel {job_id}` stops it.\n"
        f"Its results so far:  {shlex.join(['inferlap', 'show', out])}",
        file=sys.stderr,
    )
