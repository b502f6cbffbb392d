"""`inferlap compare` gives a verdict for each case against its baseline, and an exit status for CI."""

import sys
from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING

from inferlap.cli import FAILED, INCONCLUSIVE, OK
from inferlap.cli.sweep_words import print_config, sweep_parser

if TYPE_CHECKING:
    from inferlap.comparison.outcome import Comparison


def main(argv: Sequence[str]) -> int:
    usage = (
        "[--json | --markdown]\n       %(prog)s BEFORE AFTER [compare.margin=SHARE]"
        "\n       %(prog)s --history SWEEPS [NEW] [--accept SWEEP] [compare.margin=SHARE]"
    )
    parser = sweep_parser("compare", usage, example="model=old.tflite,new.tflite compare.margin=3%")
    parser.description = (
        "Times each case against the first value of the swept axis, or compares stored results.\n"
        "Exits with 0 if all pass, 1 on a regression or a failed case, and 3 if a verdict is inconclusive."
    )
    parser.add_argument("--unlike-hosts", action="store_true", help="compare results folders from different hardware")
    parser.add_argument(
        "--history", metavar="SWEEPS", help="judge NEW, or else the newest sweep, against this folder of earlier sweeps"
    )
    parser.add_argument(
        "--accept", metavar="SWEEP", help="with --history, accept the steps up to the sweep of this name"
    )
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print the verdicts as JSON")
    form.add_argument("--markdown", action="store_true", help="print them as Markdown, for a pull request")
    args, words = parser.parse_known_args(argv)
    if args.history is None and args.accept is not None:
        parser.error("--accept needs --history")
    if args.history is not None and (args.unlike_hosts or args.cfg):
        parser.error("--history reads stored results of one kind of host, so it takes neither --unlike-hosts nor --cfg")
    if args.cfg:
        from inferlap.sweep.pairing import pair

        print_config(pair(words).plan.config, args.json)
        return OK

    from inferlap.comparison.sources import judge_history, judge_words

    if args.history is not None:
        outcome = judge_history(args.history, words, args.accept)
    else:
        command = ["inferlap", "compare", *argv]
        outcome = judge_words(words, unlike_hosts=args.unlike_hosts, progress=True, command=command)

    from inferlap.comparison.tables import verdict_tables
    from inferlap.report import text
    from inferlap.report.exports.markdown import write_markdown
    from inferlap.report.exports.rows import write_json
    from inferlap.report.terminal import print_tables

    if args.json:
        write_json(map(asdict, outcome.comparisons), sys.stdout)
        sys.stderr.writelines(f"{text.plain(note)}\n" for note in outcome.left_out)
    elif args.markdown:
        write_markdown(verdict_tables(outcome), sys.stdout)
    else:
        print_tables(verdict_tables(outcome))
    return _status(outcome.comparisons)


def _status(comparisons: Sequence["Comparison"]) -> int:
    from inferlap.analysis.verdict import PASS, REGRESSION

    if any(each.verdict == REGRESSION or each.status != "ok" or each.within_budget is False for each in comparisons):
        return FAILED
    return OK if all(each.verdict == PASS for each in comparisons) else INCONCLUSIVE
