"""`inferlap run` measures a sweep and prints its table."""

import sys
from collections.abc import Sequence

from inferlap.cli import FAILED, OK
from inferlap.cli.sweep_words import print_config, sweep_parser


def main(argv: Sequence[str]) -> int:
    parser = sweep_parser("run", "[--retry-failed] [--json]")
    parser.add_argument(
        "--retry-failed", action="store_true", help="when out= resumes a sweep, measure its failed cases again"
    )
    parser.add_argument("--json", action="store_true", help="print the summary rows as JSON")
    args, words = parser.parse_known_args(argv)

    from inferlap.driver import execute
    from inferlap.sweep.planning import expand

    planned = expand(words, offline=bool(args.cfg)).plan
    if args.cfg:
        print_config(planned.config, args.json)
        return OK
    results = execute(planned, retry_failed=args.retry_failed, progress=True, command=["inferlap", "run", *argv])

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
