"""`inferlap show`: the tables of results folders."""

import argparse
import sys
from collections.abc import Sequence

from inferlap.cli import OK, command_parser


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = command_parser("show")
    parser.add_argument("results", nargs="*", metavar="RESULTS", help="results folders; by default the newest sweep")
    parser.add_argument(
        "--where",
        action="append",
        default=[],
        metavar="CONDITION",
        help="keep cases by a column, setting or tag: threads=2, 'model=*.onnx', 'p99_us<500'; may be repeated",
    )
    parser.add_argument("--sort", metavar="KEY[,KEY]", help="order the cases by columns, settings or tags")
    parser.add_argument("--reverse", action="store_true", help="largest first")
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print the rows as JSON")
    form.add_argument("--csv", action="store_true", help="print the rows as CSV")
    form.add_argument("--markdown", action="store_true", help="print the tables as Markdown")
    return parser.parse_intermixed_args(argv)


def main(argv: Sequence[str]) -> int:
    args = _parse(argv)

    from inferlap.report import exports, selection, terminal
    from inferlap.report.cases import COLUMNS, read_cases
    from inferlap.store.reading import load

    results = load(*args.results)
    cases = selection.filtered(read_cases(results), args.where)
    cases = selection.ordered(cases, args.sort.split(",") if args.sort else [], args.reverse)
    rows = (vars(case.row) for case in cases.shown)
    if args.json:
        exports.write_json(rows, sys.stdout)
    elif args.csv:
        exports.write_csv(COLUMNS, rows, sys.stdout)
    elif args.markdown:
        exports.write_markdown(terminal.summary_grids(results, cases), sys.stdout)
    else:
        terminal.print_all(terminal.summary_grids(results, cases))
    return OK
