"""`inferlap show`: the tables of results folders."""

import argparse
import json
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from inferlap.cli import OK, command_parser
from inferlap.errors import InferlapError

if TYPE_CHECKING:
    from inferlap.report.cases import Cases
    from inferlap.report.grid import Grid
    from inferlap.store.reading import Results


def add_selection(parser: argparse.ArgumentParser) -> None:
    """The arguments that `show` and `report` share."""
    parser.add_argument("results", nargs="*", metavar="RESULTS", help="results folders; by default the newest sweep")
    parser.add_argument(
        "--where",
        action="append",
        default=[],
        metavar="CONDITION",
        help="keep cases by a column, setting or tag: threads=2, 'model=*.onnx', 'p99_us<500'; may be repeated",
    )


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

    from inferlap.report import exports, selection, terminal, totals
    from inferlap.report.cases import read_cases
    from inferlap.store.reading import load

    results = load(*args.results)
    cases = selection.filtered(read_cases(results), args.where)
    cases = selection.ordered(cases, args.sort.split(",") if args.sort else [], args.reverse)
    if args.perfetto:
        _write_trace(results, cases, args.perfetto)
    elif args.json:
        exports.write_json(_rows(results, cases, args.ops)[1], sys.stdout)
    elif args.csv:
        exports.write_csv(*_rows(results, cases, args.ops), sys.stdout)
    else:
        grids = terminal.summary_grids(results, cases)
        if args.ops:
            grids += _ops_grids(results, cases, args.top or None)
        elif whole := totals.whole_counts(results, cases):
            grids.append(totals.totals_grid(cases, whole))
        if args.markdown:
            exports.write_markdown(grids, sys.stdout)
        else:
            terminal.print_all(grids)
    return OK


def _rows(results: "Results", cases: "Cases", of_operators: bool) -> tuple[list[str], Iterator[dict[str, Any]]]:
    """The columns' names, and the rows. An operator's row begins with the keys that name its case."""
    from inferlap.report.profiles import read_profiles

    if not of_operators:
        return results.summary.column_names, (vars(case.row) for case in cases.shown)
    rows = (
        {name: profile.case.value(name) for name in cases.naming} | vars(op)
        for profile in read_profiles(results, cases.shown)
        for op in profile.ops
    )
    return list(dict.fromkeys([*cases.naming, *results.ops.column_names])), rows


def _ops_grids(results: "Results", cases: "Cases", top: int | None) -> Iterator["Grid"]:
    from inferlap.report.counters import counter_tables
    from inferlap.report.grid import Grid
    from inferlap.report.operators import operator_grids
    from inferlap.report.profiles import read_profiles

    for profile in read_profiles(results, cases.shown):
        yield Grid(title=f"== {cases.name(profile.case)} ==")
        yield from operator_grids(profile, top)
    yield from counter_tables(results, cases)


def _write_trace(results: "Results", cases: "Cases", path: Path) -> None:
    from inferlap.report.perfetto import perfetto_trace
    from inferlap.report.profiles import read_profiles

    trace = perfetto_trace(cases, read_profiles(results, cases.shown))
    if not trace["traceEvents"]:
        raise InferlapError("no case has operator or kernel times to write. `inferlap show --ops` says why.")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(trace), encoding="utf-8")
    print(f"Wrote {path}. Open it in Perfetto's trace viewer.")
