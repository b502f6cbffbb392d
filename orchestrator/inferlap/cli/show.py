"""`inferlap show` prints or exports the tables of results folders."""

import argparse
import glob
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from inferlap.cli import OK, command_parser
from inferlap.report.text import plain

if TYPE_CHECKING:
    from inferlap.report.reading.cases import CaseListing
    from inferlap.store.reading import Results

_OVERRIDE = re.compile(r"\+{0,2}[\w.]+\s*=|~budget(\.[\w.]+)?$")


def add_selection(parser: argparse.ArgumentParser) -> None:
    """Adds the arguments that choose results and cases, which `show` and `report` share."""
    parser.add_argument(
        "results",
        nargs="*",
        metavar="RESULTS",
        help="folders or s3:// addresses, by default the newest sweep; "
        "budget.COLUMN=LIMIT and tune.objective=COLUMN choose anew",
    )
    parser.add_argument(
        "--where",
        action="append",
        default=[],
        metavar="CONDITION",
        help="keep cases by a column, setting or tag: threads=2, 'model=*.onnx', 'p99_us<500'; may be repeated",
    )


def selected(args: argparse.Namespace) -> tuple["Results", "CaseListing"]:
    """Loads the results that those arguments name, and returns them with the cases to show."""
    from inferlap.report.reading import selection
    from inferlap.report.reading.cases import read_cases
    from inferlap.store.reading import load

    overrides = [word for word in args.results if _OVERRIDE.match(word) and not glob.glob(word)]  # noqa: PTH207
    results = load(*(word for word in args.results if word not in overrides))
    cases = read_cases(results)
    if overrides:
        from inferlap.sweep.terms import read_terms

        cases = selection.judged(cases, *read_terms(overrides))
    return results, selection.filtered(cases, args.where)


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = command_parser("show")
    add_selection(parser)
    parser.add_argument("--sort", metavar="KEY[,KEY]", help="order the cases by columns, settings or tags")
    parser.add_argument("--reverse", action="store_true", help="largest first")
    parser.add_argument("--ops", action="store_true", help="each case's operators, memory, kernels and counters")
    parser.add_argument("--top", type=int, default=10, metavar="N", help="operators per table (default 10; 0 is all)")
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print the summary's rows, or with --ops the operators'")
    form.add_argument("--csv", action="store_true", help="print those rows as CSV")
    form.add_argument("--markdown", action="store_true", help="print the tables as Markdown")
    form.add_argument("--perfetto", type=Path, metavar="FILE", help="write the operators and kernels as a trace")
    args = parser.parse_intermixed_args(argv)
    if args.top < 0:
        parser.error("--top takes a count, or 0 for all")
    return args


def main(argv: Sequence[str]) -> int:
    args = _parse(argv)

    from inferlap.report.exports import markdown, perfetto, rows
    from inferlap.report.reading import selection
    from inferlap.report.tables.results import case_tables, ops_tables
    from inferlap.report.terminal import print_tables

    results, cases = selected(args)
    cases = selection.ordered(cases, args.sort.split(",") if args.sort else [], args.reverse)
    if args.perfetto:
        perfetto.write_trace(results, cases, args.perfetto)
        print(f"Wrote {plain(str(args.perfetto))}. Open it in Perfetto's trace viewer.")
    elif args.json or args.csv:
        exported = rows.operator_rows(results, cases) if args.ops else rows.case_rows(results, cases)
        if args.json:
            rows.write_json(exported.rows, sys.stdout)
        else:
            rows.write_csv(exported.columns, exported.rows, sys.stdout)
    else:
        top = args.top or None
        tables = ops_tables(results, cases, top) if args.ops else case_tables(results, cases)
        if args.markdown:
            markdown.write_markdown(tables, sys.stdout)
        else:
            print_tables(tables)
    return OK
