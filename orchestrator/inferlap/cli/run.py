"""`inferlap run`: measures a sweep and prints its table."""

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
    from inferlap.sweep.planning import plan

    planned = plan(*words)
    if args.cfg:
        print_config(planned.config, args.json)
        return OK
    results = execute(planned, retry_failed=args.retry_failed, progress=True, command=["inferlap", "run", *argv])

    from inferlap.report import exports, terminal

    if args.json:
        exports.write_json(results["summary"].to_pylist(), sys.stdout)
    else:
        terminal.print_summary(results)
        terminal.print_counters(results)
    ids = {case.case_id for case in planned.cases}
    outcomes = results["summary"].select(["case_id", "status", "within_budget"]).to_pylist()
    well = all(row["status"] == "ok" and row["within_budget"] is not False for row in outcomes if row["case_id"] in ids)
    return OK if well else FAILED
