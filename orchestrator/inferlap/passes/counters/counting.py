"""Counts one set, in a trial for each of its parts. Whatever goes wrong here becomes a row's reason."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from inferlap.counters import causes, names
from inferlap.counters.energy import EVENT as ENERGY
from inferlap.counters.meter import EventCounts
from inferlap.counters.probe import probe
from inferlap.counters.splitting import CountingPlan, EventBatch, EventSupport
from inferlap.job import COUNTERS, CounterSet
from inferlap.measuring.cases import PreparedCase
from inferlap.measuring.passes import Findings
from inferlap.passes.counters import energy, traffic
from inferlap.passes.counters.programs import CountEvents, HookedSteps, MissedThreads, NotHooked, Tally
from inferlap.passes.rotations import calm_results
from inferlap.passes.steps import NOT_RUN, op_indices
from inferlap.store.tables import CounterRow, MetricRow
from inferlap.target.trial.reports import EndReport

FUSED = "It runs as one step with another operator, which has the count: `fused_into` in the ops table names it."
ON_ACCELERATOR = "The counts are of this node's CPU threads; they do not include the accelerator."


@dataclass(frozen=True)
class _PartCounts:
    """What one trial found."""

    part: EventBatch
    fault: str | None = None
    whole: Sequence[Tally] = ()
    by_step: Sequence[Tally] = ()
    hooked: HookedSteps | None = None
    unhooked: str | None = None
    """Why there are no counts by step."""


@dataclass(frozen=True)
class _OperatorCounts:
    counts: dict[int, EventCounts] = field(default_factory=dict)
    reasons: dict[int, str] = field(default_factory=dict)


def count_set(prepared: PreparedCase, counter_set: CounterSet) -> Findings:
    """The set's rows in `counters`, and the metrics that follow from them."""
    of_cpu = tuple(events for events in counter_set.events if ENERGY not in events)
    counted = _count_events(prepared, replace(counter_set, events=of_cpu)) if of_cpu else Findings()
    measured = energy.measure(prepared, counter_set.name) if of_cpu != counter_set.events else Findings()
    rows = [row.with_columns(counter_set=counter_set.name) for row in (*counted.rows, *measured.rows)]
    return Findings(
        [row.with_columns(kind=COUNTERS) if isinstance(row, MetricRow) else row for row in rows],
        {**counted.warnings, **measured.warnings},
        measured.figures,
    )


def _count_events(prepared: PreparedCase, counter_set: CounterSet) -> Findings:
    # A guess, which saves a trial: the counting process has the last word on its threads.
    pool = len(prepared.setup.cpus) > 1 or any(end.os_threads > 1 for end in _ends(prepared))
    split, counted = _count_parts(prepared, counter_set, threaded=pool)
    by_event = {event: each for each in counted for event in each.part.events}
    rows = [
        row for event, support in split.support.items() for row in _rows(prepared, event, support, by_event.get(event))
    ]
    metrics = list(_cpu_time(counted))
    if counter_set.name == traffic.SET:
        turns = {row.event: _series(by_event[row.event], row.event) for row in rows if row.event and _has_total(row)}
        metrics += traffic.measure(prepared, turns)
    return Findings([*rows, *metrics], _warnings(prepared, counted))


def _count_parts(
    prepared: PreparedCase, counter_set: CounterSet, threaded: bool
) -> tuple[CountingPlan, list[_PartCounts]]:
    probed = prepared.target.ask(
        probe, counter_set.events, counter_set.together, prepared.setup.cpus, prepared.case.env
    )
    split = probed.threaded if threaded else probed.single
    counted = [_count(prepared, counter_set.name, part) for part in split.parts]
    if not threaded and any(each.fault == causes.THREADS for each in counted):
        return _count_parts(prepared, counter_set, threaded=True)
    return split, counted


def _count(prepared: PreparedCase, name: str, part: EventBatch, unhooked: str | None = None) -> _PartCounts:
    """If a trial with hooks fails, another counts the whole model alone."""
    trial = prepared.run(COUNTERS, CountEvents, part, prepared.graph, unhooked, variant=name)
    if fault := trial.fault:
        if fault.status == "unsupported":
            return _PartCounts(part, str(fault))
        if unhooked:
            return _PartCounts(part, f"The counting trial failed. {fault}")
        return _count(prepared, name, part, unhooked=f"the hooked run failed. {fault}")
    if trial.report(MissedThreads):
        return _PartCounts(part, causes.THREADS)
    whole, by_step = (calm_results(trial, prepared.witness, way) for way in (CountEvents.whole, CountEvents.by_step))
    not_hooked = trial.report(NotHooked)
    return _PartCounts(part, None, whole, by_step, trial.report(HookedSteps), not_hooked.reason if not_hooked else None)


def _ends(prepared: PreparedCase) -> list[EndReport]:
    return [end for trial in prepared.trials if (end := trial.report(EndReport))]


def _rows(
    prepared: PreparedCase, event: str, support: EventSupport, counted: _PartCounts | None
) -> Iterator[CounterRow]:
    row = CounterRow(event=event, unit=names.unit(event), provider=counted.part.provider if counted else None)
    if counted is None or counted.fault:
        yield replace(row, reason=counted.fault if counted else support.reason)
        return
    place = counted.part.events.index(event)
    total = _per_inference(counted.whole, [0])[0]
    if support.silent and not total[place]:
        yield replace(row, reason=causes.DEAD)
        return
    yield replace(row, value=total[place], wall_ns=total[-1])
    operators = _operators(prepared, counted)
    for index in sorted(operators.counts | operators.reasons):
        if counts := operators.counts.get(index):
            yield replace(row, op_index=index, value=counts[place], wall_ns=counts[-1])
        else:
            yield replace(row, op_index=index, reason=operators.reasons[index])


def _operators(prepared: PreparedCase, counted: _PartCounts) -> _OperatorCounts:
    known = range(len(prepared.graph.operators) if prepared.graph else 0)
    if counted.hooked is None:
        return _OperatorCounts(reasons=dict.fromkeys(known, _why_unhooked(counted)))
    steps = counted.hooked.steps
    indices = op_indices(steps, prepared.graph)
    counts = _per_inference(counted.by_step, indices)
    fused = {each for step, index in zip(steps, indices, strict=True) if index in counts for each in step.operators}
    return _OperatorCounts(counts, {index: FUSED if index in fused else NOT_RUN for index in (*known, *indices)})


def _per_inference(turns: Sequence[Tally], indices: Sequence[int]) -> dict[int, EventCounts]:
    """The mean counts, by each step's entry in `indices`. A median would lose rare events such as page faults."""
    inferences = sum(turn.inferences for turn in turns)
    sums: dict[int, list[EventCounts]] = {}
    for turn in turns:
        for step, reading in turn.sums.items():
            sums.setdefault(indices[step], []).append(reading)
    return {
        index: [max(0.0, sum(column) / inferences) for column in zip(*readings, strict=True)]
        for index, readings in sums.items()
    }


def _has_total(row: CounterRow) -> bool:
    return row.op_index is None and row.value is not None


def _series(counted: _PartCounts, event: str) -> list[traffic.CountedTurn]:
    place = counted.part.events.index(event)
    return [traffic.CountedTurn(turn.inferences, turn.sums[0][place], turn.sums[0][-1]) for turn in counted.whole]


def _cpu_time(counted: Sequence[_PartCounts]) -> Iterator[MetricRow]:
    """The CPU time by the scheduler: a second opinion on the clocks, which shows that no thread was missed."""
    turns = next((each.whole for each in counted if "ns" in map(names.unit, each.part.events)), ())
    if turns and all(turn.cpu_ns for turn in turns):
        cpu_ns = sum(turn.cpu_ns or 0 for turn in turns) / sum(turn.inferences for turn in turns)
        note = "The process's CPU time per inference, from the same turns as the counts."
        yield MetricRow(name="counters_cpu_ns", value=cpu_ns, unit="ns", note=note)


def _why_unhooked(counted: _PartCounts) -> str:
    return f"Only the whole model is counted: {(counted.unhooked or '').rstrip('.')}."


def _warnings(prepared: PreparedCase, counted: Sequence[_PartCounts]) -> Mapping[str, str]:
    warnings: dict[str, str] = {}
    for each in counted:
        if each.hooked:
            warnings |= each.hooked.warnings
        elif each.unhooked and not prepared.graph:  # With a graph, each operator's row says it.
            warnings["no_operator_counts"] = _why_unhooked(each)
    if counted and any(end.ran.accelerator for end in _ends(prepared)):
        warnings["counters_on_host"] = ON_ACCELERATOR
    return warnings
