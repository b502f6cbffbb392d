"""`inferlap doctor` tells what this machine or a target can measure, and how to get the rest."""

import json
import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING

from inferlap.cli import FAILED, OK, command_parser

if TYPE_CHECKING:
    from inferlap.diagnosis import Finding


def main(argv: Sequence[str]) -> int:
    parser = command_parser("doctor")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.usage = "%(prog)s [SWEEP.yaml] [target=ADDRESS ...] [--json]"
    args, words = parser.parse_known_args(argv)

    from inferlap.diagnosis import CONNECTION, diagnose
    from inferlap.sweep.planning import plan_targets

    targets, reached = plan_targets(words), True
    topics: dict[str, list[Finding]] = {}
    for target in targets:
        found = diagnose(
            target, lambda: print("Waiting for a sweep that is measuring on these cores.", file=sys.stderr)
        )
        reached &= all(each.ok for each in found.get(CONNECTION, ()))
        topics |= {f"{topic} of {target.host}" if len(targets) > 1 else topic: each for topic, each in found.items()}
    if args.json:
        print(json.dumps({topic: [asdict(each) for each in findings] for topic, findings in topics.items()}, indent=1))
    else:
        _print(topics)
    return OK if reached else FAILED


def _print(topics: Mapping[str, Sequence["Finding"]]) -> None:
    from inferlap.report.reading.rows import grouped
    from inferlap.report.table import TextTable
    from inferlap.report.terminal import print_tables

    tables = []
    for topic, findings in topics.items():
        width = max(len(each.name) for each in findings)
        lines = [f"  {'ok' if each.ok else '!!'}  {each.name:{width}}  {each.detail}".rstrip() for each in findings]
        advised = grouped((each for each in findings if each.advice), lambda each: each.advice)
        advice = [f"{', '.join(each.name for each in found)}: {text}" for text, found in advised.items()]
        tables.append(TextTable(title=topic[0].upper() + topic[1:], notes=[*lines, *advice]))
    print_tables(tables)
