"""Leads one cohort through the passes, and hands their findings to the records."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from inferlap import plugins
from inferlap.analysis.choosing.budget import held_to
from inferlap.errors import TargetLost
from inferlap.job import TIMING, Case, Cohort, Cooling
from inferlap.measuring.cases import PreparedCase
from inferlap.measuring.events import CaseFailed, Delayed, Notify
from inferlap.measuring.passes import CaseGroup, Findings
from inferlap.measuring.trials import TrialRecord
from inferlap.node import crowding, summary
from inferlap.node.preparing import Preparer
from inferlap.store.tables import SummaryRow
from inferlap.target.base import Target
from inferlap.target.faults import Fault

if TYPE_CHECKING:
    from inferlap.node.records import Records


class CohortRun:
    """The measurement of one cohort on one target."""

    def __init__(
        self, cohort: Cohort, target: Target, cooling: Cooling, preparer: Preparer, records: "Records", notify: Notify
    ) -> None:
        self._cohort, self._target, self._preparer, self._records = cohort, target, preparer, records
        self._cooling, self._notify = cooling, notify
        self._floors = preparer.floors()
        self._summaries: dict[str | None, SummaryRow] = {}

    def run(self) -> None:
        """Prepares the cases, reserves their cores, and has each pass measure them."""
        cases = [prepared for case in self._cohort.cases if (prepared := self._prepare(case))]
        cpus = [cpu for each in cases for cpu in each.setup.all_cpus]
        with self._target.reserve(cpus, lambda: self._notify(Delayed())):
            for number, group in enumerate(self._groups(cases)):
                if number:
                    self._records.begin_cohort()
                self._measure(group)
        self._floors.save()

    def _prepare(self, case: Case) -> PreparedCase | None:
        due = [name for name in case.passes if (case.case_id, name) not in self._cohort.stored]
        try:
            return replace(self._prepared(case), due=due)
        except TargetLost:
            raise
        except Exception as error:  # A plugin's descriptor runs here, and may raise anything.
            fault = Fault.of(error)
        if due:
            self._notify(CaseFailed(case.case_id, fault.status, fault.error, fault.killed))
        if TIMING in due:
            self._records.add_trials(case, [TrialRecord(TIMING, fault=fault)])  # So that it has a log.
            self._records.add_summary(case, self._row(case, fault.status, fault.error))
        return None

    def _prepared(self, case: Case) -> PreparedCase:
        return self._preparer.prepare(case, self._floors, self._notify)

    def _row(self, case: Case, status: str = "ok", error: str | None = None) -> SummaryRow:
        return summary.unmeasured(case, self._records.sweep_id, self._records.host, status, error)

    def _groups(self, cases: Sequence[PreparedCase]) -> Iterator[CaseGroup]:
        """The cases to time, in parts that fit in memory, each with the baseline. Then those that are timed already."""
        if not cases:
            return
        loop = plugins.loop(cases[0].case.protocol.loop)
        whole = CaseGroup(cases, loop, self._notify, self._prepared, self._cohort.gate, self._cooling)
        baseline = cases[0] if cases[0].case.case_id == self._cohort.cases[0].case_id else None
        timed = [each for each in cases if TIMING in each.due]
        if timed and baseline and timed[0] is not baseline:
            timed.insert(0, baseline)
        for places in crowding.parts_of(timed, self._target.free_memory_bytes()):
            part = [timed[place] for place in places]
            if baseline:
                why = None if part[0] is baseline else "the case and its baseline do not fit in memory together"
            else:
                why = "the baseline, which is the first case, did not run"
                part = [each for each in part if each.due]  # Only a baseline is timed twice.
            yield replace(whole, cases=part, why_no_baseline=why)
        if rest := [each for each in cases if each.due]:
            yield replace(whole, cases=rest)

    def _measure(self, group: CaseGroup) -> None:
        found: dict[PreparedCase, list[Findings]] = {each: [] for each in group.cases}
        for each_pass in plugins.passes().values():
            sound = [
                each for each in group.cases if all(one.figures.get("status", "ok") == "ok" for one in found[each])
            ]
            for prepared, findings in each_pass.measure(replace(group, cases=sound)):
                found[prepared].append(findings)
        for prepared, findings_of_case in found.items():
            self._record(prepared, findings_of_case)
            prepared.trials, prepared.due = [], []

    def _record(self, prepared: PreparedCase, found: Sequence[Findings]) -> None:
        case, row = prepared.case, self._row(prepared.case)
        self._records.add_trials(case, prepared.trials)
        warnings: dict[str, str] = {}
        for findings in found:
            self._records.add(case, findings.rows)
            for table, batches in findings.columns.items():
                for columns in batches:
                    self._records.add_columns(case, table, columns)
            if findings.figures and TIMING not in prepared.due:
                self._records.revise(case, findings.figures, findings.warnings)
            row = replace(row, **findings.figures)
            warnings |= findings.warnings
            if findings.failure and TIMING not in prepared.due:
                self._notify(CaseFailed(case.case_id, "failed", findings.failure))
        if TIMING in prepared.due:
            row = replace(row, warnings=[f"{code}: {sentence}" for code, sentence in warnings.items() if sentence])
            row = summary.beside_baseline(held_to(row, case.budget), self._summaries.get(row.baseline_id))
            self._summaries[case.case_id] = row
            self._records.add_summary(case, row)
