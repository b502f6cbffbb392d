"""`inferlap plan` lists a sweep's cases without measuring them."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from inferlap.cli import OK
from inferlap.cli.sweep_words import print_config, sweep_parser

if TYPE_CHECKING:
    from inferlap.job import Case, Plan
    from inferlap.report.table import TextTable

_ALWAYS_SHOWN = ("model", "backend", "device", "threads")


def main(argv: Sequence[str]) -> int:
    parser = sweep_parser("plan", "[--json]")
    parser.add_argument("--json", action="store_true", help="print the cases and what is skipped as JSON")
    parser.add_argument("--schema", action="store_true", help="print the JSON Schema of sweep files, for an editor")
    args, words = parser.parse_known_args(argv)
    if args.schema:
        from inferlap.sweep.schema import json_schema

        print(json.dumps(json_schema(), indent=1))
        return OK

    from inferlap.sweep.duration import expected_secs
    from inferlap.sweep.planning import plan

    planned = plan(*words)
    if args.cfg:
        print_config(planned.config, args.json)
    elif args.json:
        print(json.dumps(_described(planned, expected_secs(planned))))
    else:
        from inferlap.report.terminal import print_tables

        print_tables([_table(planned, expected_secs(planned))])
    return OK


def _described(plan: "Plan", expected_secs: float) -> dict[str, Any]:
    return {
        "name": plan.name,
        "cases": [_described_case(case) for case in plan.cases],
        "cohorts": [[case.case_id for case in cohort.cases] for cohort in plan.cohorts],
        "skipped": [{**each.axes, **asdict(each)} for each in plan.skipped],
        "targets": [each.address for each in plan.targets],
        "expected_secs": round(expected_secs, 1),
    }


def _described_case(case: "Case") -> dict[str, Any]:
    return {
        "case_id": case.case_id,
        "model": case.model.name,
        "model_sha256": case.model.bundle.sha256,
        "backend": case.backend,
        "device": case.device,
        "threads": case.threads,
        "batch": case.request.batch,
        "passes": case.passes,
        "axes": case.axes,
        "tags": case.tags,
        "budget": case.budget,
        "settings": json.loads(case.settings),
    }


def _table(plan: "Plan", expected_secs: float) -> "TextTable":
    from inferlap.report.table import TextTable
    from inferlap.report.text import counted

    names = list(dict.fromkeys([*_ALWAYS_SHOWN, *(name for case in plan.cases for name in case.axes)]))
    cohorts = {case.case_id: at for at, cohort in reversed(list(enumerate(plan.cohorts, 1))) for case in cohort.cases}
    rows = [
        [*_cells(case, names), str(cohorts[case.case_id]), case.case_id, " ".join(case.passes)] for case in plan.cases
    ]
    total = (
        f"{counted(len(plan.cases), 'case')} in {counted(len(plan.cohorts), 'cohort')}. Expected time: about "
        f"{_rounded(expected_secs)} on one quiet node; more for models that are slow to load or run."
    )
    on_each = f"Each case is measured on each of: {', '.join(each.address for each in plan.targets)}."
    notes = [on_each] if any(each.is_remote for each in plan.targets) else []
    return TextTable(
        title=plan.name,
        headers=[*names, "cohort", "case_id", "passes"],
        rows=rows,
        keys=len(names),
        tail=True,
        notes=[*(f"Skipped: {each.reason}" for each in plan.skipped), *notes, total],
    )


def _cells(case: "Case", names: Sequence[str]) -> list[str]:
    from inferlap.sweep.checking.keys import spelt

    threads = str(spelt("threads", case.threads))
    values = {"model": case.model.name, "device": case.device, "threads": threads, **case.axes}
    if values.get("backend", "auto") == "auto":
        values["backend"] = case.backend
    return [values.get(name, "") for name in names]


def _rounded(secs: float) -> str:
    if secs < 100:
        return f"{max(secs, 1):.0f} s"
    return f"{secs / 60:.0f} min" if secs < 6000 else f"{secs / 3600:.1f} h"
