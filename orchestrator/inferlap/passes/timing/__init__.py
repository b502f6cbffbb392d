"""The timing pass: it has the case's loop take rounds, and makes the figures in `summary` from them."""

import random
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from inferlap.job import BASELINE, TIMING
from inferlap.measuring.cases import PreparedCase
from inferlap.measuring.cooling import Cooler
from inferlap.measuring.events import CaseFailed, Progress
from inferlap.measuring.passes import TIMING_SHARE, CaseGroup, Findings, Pass
from inferlap.measuring.series import CohortTiming, Series
from inferlap.measuring.trials import TrialRecord, run_round
from inferlap.passes.timing import cautions, figures, pairing
from inferlap.target.rounds import Round


class TimingPass(Pass):
    """Every case gets it, and gets it first. The keys that it reads are the protocol's."""

    name = TIMING
    rank = 0

    def planned(self, settings: Mapping[str, Any]) -> Sequence[str]:
        return [self.name]

    def measure(self, group: CaseGroup) -> Iterator[tuple[PreparedCase, Findings]]:
        if not any(self.name in each.due for each in group.cases):
            return
        timing = CohortTiming(
            [Series(each, TIMING if TIMING in each.due else BASELINE) for each in group.cases], group.gate
        )
        climates = [each.target.climate(each.setup.cpus) for each in group.cases]
        cpus = sorted({cpu for each in group.cases for cpu in each.setup.all_cpus})
        cooler = Cooler(group.cooling, group.cases[0].target, cpus)
        take_rounds(timing, group, cooler)
        began_ns = min((trial.started_ns for each in timing.series for trial in each.trials if trial.pid), default=0)
        for series, climate in zip(timing.series, climates, strict=True):
            counted = series.without_probes(0 if series.fault else group.loop.probes(series))
            figures.add_raw_rows(counted, began_ns)
            series.prepared.trials += series.trials
            if series.kind == BASELINE:
                continue
            found = figures.of_graph(series.prepared)
            if fault := series.fault:
                yield series.prepared, Findings(figures=found | {"status": fault.status, "error": fault.error})
                continue
            latency = group.loop.estimate(counted)
            paired = pairing.against_baseline(series, timing, group)
            warnings = {
                **cautions.of(counted, latency, group.loop, climate),
                **cautions.of_heat(cooler),
                **paired.warnings,
            }
            found |= {**figures.of_timing(counted, latency), **group.loop.figures(counted), **paired.figures}
            yield series.prepared, Findings(list(figures.metrics(counted, latency)), warnings, found)


def take_rounds(timing: CohortTiming, group: CaseGroup, cooler: Cooler) -> None:
    """Asks the target for rounds until the loop wants no more. A case that fails leaves, and the others go on."""
    rng = random.Random(" ".join(each.case.case_id for each in group.cases))
    while active := [each for each in timing.series if not each.fault and not each.stop_reason]:
        share, doing = group.loop.progress(timing)
        cooled_secs = cooler.wait(group.notify, share * TIMING_SHARE)
        group.notify(Progress(share * TIMING_SHARE, doing))
        if pause_secs := group.loop.pause_secs(active, timing):
            active[0].prepared.target.rest(pause_secs)
            timing.elapsed_ns += round(pause_secs * 1e9)
        _take_round(rng.sample(active, len(active)), timing, group, rng)
        for each in active:
            each.trials[-1].cooled_secs = cooled_secs
        for each in timing.series:
            each.stop_reason = None if each.fault else group.loop.stop_reason(each, timing)


def _take_round(active: Sequence[Series], timing: CohortTiming, group: CaseGroup, rng: random.Random) -> None:
    loop, target = group.loop, active[0].prepared.target
    requests = []
    for series in active:
        arguments = loop.before_round(series)
        checks_outputs = not series.trials and pairing.needs_outputs(series, timing)
        requests.append(series.prepared.request(loop.program, checks_outputs, *arguments))
    records = [TrialRecord(each.kind, timing.rounds) for each in active]
    case_ids = {id(record): each.prepared.case.case_id for record, each in zip(records, active, strict=True)}

    def tell_failure(record: TrialRecord) -> None:
        if record.kind == TIMING and (fault := record.fault):
            group.notify(CaseFailed(case_ids[id(record)], fault.status, fault.error, fault.killed))

    request = Round(tuple(requests), tuple(loop.order(active, rng)), witnessed=loop.paired)
    timing.elapsed_ns += run_round(target, request, records, tell_failure)
    timing.rounds += 1
    climates = {cpus: target.climate(cpus) for cpus in {each.prepared.setup.cpus for each in active}}
    for series, record in zip(active, records, strict=True):
        record.climate = climates[series.prepared.setup.cpus]
        series.add(record)
