"""`inferlap report` writes one HTML page that needs no network."""

from collections.abc import Sequence
from pathlib import Path

from inferlap.cli import OK, command_parser
from inferlap.cli.show import add_selection, selected
from inferlap.errors import ConfigError
from inferlap.report.text import plain

_NAME = "report.html"


def main(argv: Sequence[str]) -> int:
    parser = command_parser("report")
    add_selection(parser)
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        metavar="FILE",
        help=f"by default {_NAME}: in the results folder, or here for several or for a bucket",
    )
    parser.add_argument("--by", default="started_at", metavar="TAG", help="draw several sweeps' history by this tag")
    args = parser.parse_intermixed_args(argv)

    from inferlap.comparison.recorded import recorded_outcome
    from inferlap.comparison.tables import verdict_tables
    from inferlap.report.page.document import render
    from inferlap.report.reading import selection

    results, cases = selected(args)
    by = f"tags.{args.by}" if any(case.text(f"tags.{args.by}") for case in cases.shown) else args.by
    selection.check_key(cases, by)
    first, *others = results.folders
    path = args.output or (first if isinstance(first, Path) and not others else Path()) / _NAME
    outcome = recorded_outcome(results, cases)
    page = render(results, cases, by, verdict_tables(outcome) if outcome else ())
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(page, encoding="utf-8")
    except OSError as error:
        raise ConfigError(f"cannot write {path}: {error.strerror}. Name another file with -o.") from None
    print(f"Wrote {plain(str(path))}")
    return OK
