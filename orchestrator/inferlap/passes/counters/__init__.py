"""The counter pass: event counts for the whole model and for each operator, from PAPI or perf_event, and energy."""

from collections.abc import Mapping, Sequence
from typing import Any

from inferlap.backend import Option
from inferlap.job import COUNTERS
from inferlap.measuring.cases import PreparedCase
from inferlap.measuring.loop import Loop
from inferlap.measuring.passes import CasePass, Findings


class CountersPass(CasePass):
    """Each counter set is a variant of it, and takes a trial for each part that the PMU can hold at once."""

    name = COUNTERS
    rank = 20
    options = {  # noqa: RUF012
        "counters": Option(Any, None, "Sets from `conf/counters`, or event names. Each set adds a pass.")
    }

    def planned(self, settings: Mapping[str, Any]) -> Sequence[str]:
        return [f"{self.name}:{each.name}" for each in settings["counters"]]

    def measure_case(self, prepared: PreparedCase, variant: str | None, loop: Loop) -> Findings:
        from inferlap.passes.counters.counting import count_set

        return count_set(prepared, next(each for each in prepared.case.counters if each.name == variant))
