"""`inferlap tune` races a sweep's cases, and names the best for each workload."""

import json
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from inferlap.cli import FAILED, OK
from inferlap.cli.sweep_words import print_config, sweep_parser
from inferlap.job import STAGES

if TYPE_CHECKING:
    from inferlap.analysis.choosing.choice import Choice
    from inferlap.report.reading.cases import CaseListing
    from inferlap.sweep.planning import ExpandedSweep


def main(argv: Sequence[str]) -> int:
    example = "model=float.onnx,int8.onnx model.dims.seq=32,128 budget.p99_us=30ms"
    parser = sweep_parser("tune", "[--retry-failed] [--json]", example)
    parser.description = (
        "Races the cases, confirms the best on fresh rounds, and prints its settings. Given only models, it tries\n"
        "their runtimes, threads and options. Exits with 1 where nothing meets the budget."
    )
    parser.add_argument(
        "--retry-failed", action="store_true", help="when out= resumes a race, measure its failed cases again"
    )
    parser.add_argument("--json", action="store_true", help="print the best rows and the front as JSON")
    args, words = parser.parse_known_args(argv)

    from inferlap.tuning.space import space

    sweep = space(words)
    if args.cfg:
        print_config(sweep.plan.config, args.json)
        return OK

    from inferlap.tuning.measured import race

    results = race(sweep.plan, retry_failed=args.retry_failed, progress=True, command=["inferlap", "tune", *argv])

    from inferlap.analysis.choosing.choice import choices
    from inferlap.report.exports.rows import portable_row
    from inferlap.report.reading.cases import read_cases
    from inferlap.report.text import plain

    ids = {case.case_id for case in sweep.plan.cases}
    cases = read_cases(results)
    found = choices(case.row for case in cases.shown if case.row.case_id in ids)
    if args.json:
        best = [portable_row(vars(each.best)) for each in found if each.best]
        front = [portable_row(vars(row)) for each in found for row in each.front]
        print(json.dumps({"best": best, "front": front}))
    else:
        _print_choices(sweep, cases, found)
    print(f"Results: {plain(str(results.folders[0]))}", file=sys.stderr if args.json else sys.stdout)
    return OK if all(each.best and each.best.stage == STAGES[-1] for each in found) else FAILED


def _print_choices(sweep: "ExpandedSweep", cases: "CaseListing", found: Sequence["Choice"]) -> None:
    from inferlap.report.tables.choice import choice_table, race_notes
    from inferlap.report.terminal import print_tables
    from inferlap.report.text import plain, plain_lines
    from inferlap.tuning import winner

    print_tables([choice_table(cases, found), race_notes(cases, found)])
    for best in (each.best for each in found if each.best):
        name = plain(cases.name_of(best))
        print(f"\n# A sweep file for {name}\n{plain_lines(winner.sweep_file(sweep, best))}")
        if code := winner.setup_code(sweep, best):
            print(f"\n# In your own program\n{plain_lines(code)}")
    print()
