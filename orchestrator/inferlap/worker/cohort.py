"""One cohort on one node: prepared, timed together, then each case's other passes."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from inferlap.job import BASELINE, COUNTERS, OPS, TIMING, Case, Cohort
from inferlap.store.encoding import Commit
from inferlap.store.tables import HostRow, SummaryRow
from inferlap.worker import cautions, crowding, locks, machine, pairing, summary
from inferlap.worker.bench import Bench, Found
from inferlap.worker.events import CaseFailed, Notify, Progress
from inferlap.worker.machine import Climate
from inferlap.worker.prepare import Preparer
from inferlap.worker.records import Records
from inferlap.worker.reference import Floor
from inferlap.worker.series import Series
from inferlap.worker.timing import Timing
from inferlap.worker.trial.channel import Fault

_TIMING_SHARE = 0.85
"""Of a cohort's time, for the progress display."""


class Measurement:
    def __init__(self, cohort: Cohort, sweep_id: str, host: HostRow, preparer: Preparer, notify: Notify) -> None:
        self._cohort = cohort
        self._preparer = preparer
        self._notify = notify
        self._records = Records(sweep_id, host)
        self._floors: dict[tuple[int, ...], Floor] = {}
        self._has_baseline = False

    def run(self) -> Commit:
        benches = [bench for case in self._cohort.cases if (bench := self._prepare(case))]
        self._has_baseline = bool(benches) and benches[0].case is self._cohort.cases[0]
        self._preparer.servers.settle(bench.server for bench in benches)
        cpus = [cpu for bench in benches for cpu in bench.order.cpus]
        with locks.cores_held(cpus, lambda: self._notify(Progress(0.0, "waiting for another sweep on these cores"))):
            self._time_in_parts(benches)
            for bench in benches:
                # Its row is stored already, and cannot carry the warning.
                if not self._wants(bench.case, TIMING) and (why := self._other_passes(bench).get("ops")):
                    self._notify(CaseFailed(bench.case.case_id, "failed", why))
        for floor in self._floors.values():
            floor.save()
        return self._records.commit()

    def _wants(self, case: Case, name: str) -> bool:
        return (case.case_id, name) not in self._cohort.stored

    def _prepare(self, case: Case) -> Bench | None:
        try:
            return self._preparer.bench(case, self._floors, self._notify)
        except Exception as error:  # A plugin's descriptor runs here, and may raise anything.
            fault = Fault.of(error)
        if any(self._wants(case, name) for name in case.passes):
            self._notify(CaseFailed(case.case_id, fault.status, fault.error, fault.killed))
        if self._wants(case, TIMING):
            self._records.add_unstarted(case, fault)
            self._records.add_summary(case, self._row(case, fault))
        return None

    def _row(self, case: Case, fault: Fault | None) -> SummaryRow:
        status, error = (fault.status, fault.error) if fault else ("ok", None)
        return summary.unmeasured(case, self._records.sweep_id, self._records.host, status, error)

    def _time_in_parts(self, benches: Sequence[Bench]) -> None:
        timed = [bench for bench in benches if self._wants(bench.case, TIMING)]
        if timed and self._has_baseline and timed[0] is not benches[0]:
            timed.insert(0, benches[0])
        needs_bytes = [crowding.expected_bytes(bench.case, bench.graph) for bench in timed]
        for number, places in enumerate(crowding.split(needs_bytes, machine.free_memory_bytes())):
            paired = self._has_baseline and places[0] == 0
            if number and not paired:  # Only a baseline is timed in more than one part.
                places = [place for place in places if place]
            self._measure_part([timed[place] for place in places], paired, first=not number)

    def _measure_part(self, benches: Sequence[Bench], paired: bool, *, first: bool) -> None:
        """`paired` tells that the first is the cohort's baseline. After the first part, it serves the ratios only."""
        if not first:
            self._records.begin_cohort()
        series = [Series(bench, TIMING, self._checks_outputs(bench, benches)) for bench in benches]
        if paired and not (first and self._wants(benches[0].case, TIMING)):
            series[0].kind = BASELINE
        climates = [machine.climate(bench.order.cpus) for bench in benches]
        timing = Timing(series, self._cohort.gate, self._timing_progress, self._failed)
        timing.run()
        for each in series:
            self._record_timing(each)
        # Every row comes before the other passes, whose readings move the floor that the stored turns were judged by.
        judged = [
            (each, *self._timed_row(each, timing, paired, climate))
            for each, climate in zip(series, climates, strict=True)
            if each.kind == TIMING
        ]
        for each, row, warnings in judged:
            if not each.fault:
                warnings |= self._other_passes(each.bench)
            row = replace(row, warnings=[f"{code}: {sentence}" for code, sentence in warnings.items()])
            self._records.add_summary(each.bench.case, summary.budgeted(row, each.bench.case.budget))

    def _checks_outputs(self, bench: Bench, benches: Sequence[Bench]) -> bool:
        twins = sum(pairing.same_model(bench.case, other.case) for other in benches)
        return twins > 1 or self._cohort.gate is not None

    def _timing_progress(self, share: float, doing: str) -> None:
        self._notify(Progress(share * _TIMING_SHARE, doing))

    def _failed(self, series: Series) -> None:
        if series.kind == TIMING and (fault := series.fault):
            self._notify(CaseFailed(series.bench.case.case_id, fault.status, fault.error, fault.killed))

    def _record_timing(self, series: Series) -> None:
        case = series.bench.case
        if (end := series.trials[0].finished) and end.ran.remote_host:
            self._records.on_board(case, end.ran.remote_host)
        for trial in series.trials:
            self._records.add_trial(case, trial, series)
        series.bench.timing_ns = series.spent_ns
        series.bench.trials.clear()

    def _timed_row(
        self, series: Series, timing: Timing, paired: bool, climate: Climate
    ) -> tuple[SummaryRow, dict[str, str]]:
        """The case's row, and the warnings that its timing gives."""
        row = summary.with_graph(self._row(series.bench.case, series.fault), series)
        if series.fault:
            return row, {}
        row = summary.with_timing(row, series)
        self._records.add(series.bench.case, summary.timing_metrics(series, row))
        warnings = cautions.of(series, row, climate)
        if series.bench.case.protocol.loop == "turns" and "unpaired" not in warnings:
            if paired and not timing.series[0].fault:
                row = pairing.with_ratio(row, series, timing, self._cohort.gate)
            elif not paired and self._has_baseline:
                warnings["unpaired"] = "There is no ratio: the case and its baseline do not fit in memory together."
            else:
                warnings["unpaired"] = "There is no ratio, because the baseline, which is the first case, did not run."
        row, differing = pairing.with_outputs(row, series, timing)
        return row, warnings | differing

    def _other_passes(self, bench: Bench) -> dict[str, str]:
        warnings: dict[str, str] = {}
        for found in self._passes(bench):
            self._records.add(bench.case, found.rows)
            warnings |= found.warnings
        for trial in bench.trials:
            self._records.add_trial(bench.case, trial)
        return warnings

    def _passes(self, bench: Bench) -> Iterator[Found]:
        case = bench.case
        if case.profile and self._wants(case, OPS):
            from inferlap.worker.passes import ops

            self._notify(Progress(_TIMING_SHARE, f"operators of {case.model.name}"))
            yield ops.measure(bench)
        for counter_set in case.counters:
            if self._wants(case, f"{COUNTERS}:{counter_set.name}"):
                from inferlap.worker.passes import counters

                self._notify(Progress(_TIMING_SHARE, f"{counter_set.name} counters of {case.model.name}"))
                yield counters.measure(bench, counter_set)
