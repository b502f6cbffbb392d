"""A third party's pass: `page_faults=N` counts the page faults of N inferences."""

import resource
from dataclasses import dataclass

from inferlap.backend import Option
from inferlap.measuring.passes import CasePass, Findings
from inferlap.store.tables import MetricRow
from inferlap.target.trial.model import ModelProgram


@dataclass(frozen=True)
class Faults:
    each: float


class CountFaults(ModelProgram):
    def __init__(self, setup, inferences):
        super().__init__(setup)
        self.inferences = inferences

    def finish(self):
        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        for _ in range(self.inferences):
            self.session.run()
        yield Faults((resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before) / self.inferences)
        yield from super().finish()


class PageFaults(CasePass):
    name = "page_faults"
    options = {"page_faults": Option(int, 0, "Over how many inferences to count page faults.")}  # noqa: RUF012

    def planned(self, settings):
        return [self.name] if settings["page_faults"] else []

    def measure_case(self, prepared, variant, loop):
        trial = prepared.run(self.name, CountFaults, prepared.case.pass_settings["page_faults"])
        if trial.fault:
            return Findings(warnings={self.name: trial.fault.error})
        return Findings([MetricRow(kind=self.name, name="faults", value=trial.required(Faults).each, unit="count")])
