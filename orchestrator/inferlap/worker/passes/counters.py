"""The counter pass: one trial for each part of a set. Whatever goes wrong here becomes a row's reason."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from inferlap.counters import causes, names
from inferlap.counters.meter import Reading
from inferlap.counters.probe import probe
from inferlap.counters.splitting import Part, Split, Support
from inferlap.job import COUNTERS, CounterSet
from inferlap.store.tables import CounterRow, MetricRow
from inferlap.worker.bench import Bench, Found
from inferlap.worker.passes import traffic
from inferlap.worker.passes.rotations import Rotations
from inferlap.worker.passes.steps import NOT_RUN, op_indices
from inferlap.worker.process import Process
from inferlap.worker.trial.channel import Fault
from inferlap.worker.trial.counting import CountingRunner, Hooked, Tally

FUSED = "It runs as one step with another operator, which has the count: `fused_into` in the ops table names it."
ON_ACCELERATOR = "The counts are of this node's CPU threads; they do not include the accelerator."


@dataclass(frozen=True)
class _Counted:
    """What one trial found."""

    part: Part
    fault: str | None = None
    whole: Sequence[Tally] = ()
    by_step: Sequence[Tally] = ()
    hooked: Hooked | None = None
    unhooked: str | None = None
    """Why there are no counts by step."""


@dataclass(frozen=True)
class _Operators:
    counts: dict[int, Reading] = field(default_factory=dict)
    reasons: dict[int, str] = field(default_factory=dict)


def measure(bench: Bench, counter_set: CounterSet) -> Found:
    # A guess, which saves a trial: the counting process has the last word on its threads.
    pool = len(bench.order.cpus) > 1 or any(each.finished and each.finished.os_threads > 1 for each in bench.trials)
    split, counted = _count_set(bench, counter_set, threaded=pool)
    by_event = {event: each for each in counted for event in each.part.events}
    rows = [
        row for event, support in split.support.items() for row in _rows(bench, event, support, by_event.get(event))
    ]
    metrics = list(_cpu_time(counted))
    if counter_set.name == traffic.SET:
        turns = {row.event: _series(by_event[row.event], row.event) for row in rows if row.event and _has_total(row)}
        metrics += traffic.measure(bench, turns)
    return Found(
        [
            *(replace(row, counter_set=counter_set.name) for row in rows),
            *(replace(metric, kind=COUNTERS, counter_set=counter_set.name) for metric in metrics),
        ],
        _warnings(bench, counted),
    )


def _count_set(bench: Bench, counter_set: CounterSet, threaded: bool) -> tuple[Split, list[_Counted]]:
    probed = probe(counter_set.events, counter_set.together, bench.order.cpus, bench.case.env)
    split = probed.threaded if threaded else probed.single
    counted = [_count(bench, counter_set.name, part) for part in split.parts]
    if not threaded and any(each.fault == causes.THREADS for each in counted):
        return _count_set(bench, counter_set, threaded=True)
    return split, counted


def _count(bench: Bench, name: str, part: Part, unhooked: str | None = None) -> _Counted:
    try:
        with bench.trial(COUNTERS, CountingRunner, part, counter_set=name) as process:
            if not process.call(CountingRunner.missed_threads):
                counted = _take_turns(bench, process, part, unhooked)
                if not process.call(CountingRunner.missed_threads):
                    return counted
            return _Counted(part, causes.THREADS)
    except Fault as fault:
        if fault.status == "unsupported":
            return _Counted(part, str(fault))
        if unhooked:
            return _Counted(part, f"The counting trial failed. {fault}")
        return _count(bench, name, part, unhooked=f"the hooked run failed. {fault}")


def _take_turns(bench: Bench, process: Process[CountingRunner], part: Part, unhooked: str | None) -> _Counted:
    # Plain and hooked turns alternate, except with a pool: each one's would spin on into the other's counts.
    whole = Rotations(bench, process, CountingRunner.whole).calm()[0] if len(bench.order.cpus) > 1 else None
    hooked = unhooked or process.call(CountingRunner.attach, bench.graph)
    if isinstance(hooked, str):
        return _Counted(part, whole=whole or Rotations(bench, process, CountingRunner.whole).calm()[0], unhooked=hooked)
    if whole:
        (by_step,) = Rotations(bench, process, CountingRunner.by_step).calm()
    else:
        whole, by_step = Rotations(bench, process, CountingRunner.whole, CountingRunner.by_step).calm()
    return _Counted(part, whole=whole, by_step=by_step, hooked=hooked)


def _rows(bench: Bench, event: str, support: Support, counted: _Counted | None) -> Iterator[CounterRow]:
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
    operators = _operators(bench, counted)
    for index in sorted(operators.counts | operators.reasons):
        if counts := operators.counts.get(index):
            yield replace(row, op_index=index, value=counts[place], wall_ns=counts[-1])
        else:
            yield replace(row, op_index=index, reason=operators.reasons[index])


def _operators(bench: Bench, counted: _Counted) -> _Operators:
    known = range(len(bench.graph.operators) if bench.graph else 0)
    if counted.hooked is None:
        return _Operators(reasons=dict.fromkeys(known, _why_unhooked(counted)))
    steps = counted.hooked.steps
    indices = op_indices(steps, bench.graph)
    counts = _per_inference(counted.by_step, indices)
    fused = {each for step, index in zip(steps, indices, strict=True) if index in counts for each in step.operators}
    return _Operators(counts, {index: FUSED if index in fused else NOT_RUN for index in (*known, *indices)})


def _per_inference(turns: Sequence[Tally], indices: Sequence[int]) -> dict[int, Reading]:
    """The mean, since a median would lose rare events such as page faults. `indices` gives each step's key."""
    inferences = sum(turn.inferences for turn in turns)
    sums: dict[int, list[Reading]] = {}
    for turn in turns:
        for step, reading in turn.sums.items():
            sums.setdefault(indices[step], []).append(reading)
    return {
        index: [max(0.0, sum(column) / inferences) for column in zip(*readings, strict=True)]
        for index, readings in sums.items()
    }


def _has_total(row: CounterRow) -> bool:
    return row.op_index is None and row.value is not None


def _series(counted: _Counted, event: str) -> list[traffic.Turn]:
    place = counted.part.events.index(event)
    return [traffic.Turn(turn.inferences, turn.sums[0][place], turn.sums[0][-1]) for turn in counted.whole]


def _cpu_time(counted: Sequence[_Counted]) -> Iterator[MetricRow]:
    """A second opinion on the clocks, which shows that no thread was missed."""
    turns = next((each.whole for each in counted if "ns" in map(names.unit, each.part.events)), ())
    if turns and all(turn.cpu_ns for turn in turns):
        cpu_ns = sum(turn.cpu_ns or 0 for turn in turns) / sum(turn.inferences for turn in turns)
        note = "The process's CPU time per inference, from the same turns as the counts."
        yield MetricRow(name="counters_cpu_ns", value=cpu_ns, unit="ns", note=note)


def _why_unhooked(counted: _Counted) -> str:
    return f"Only the whole model is counted: {(counted.unhooked or '').rstrip('.')}."


def _warnings(bench: Bench, counted: Sequence[_Counted]) -> Mapping[str, str]:
    warnings: dict[str, str] = {}
    for each in counted:
        if each.hooked:
            warnings |= each.hooked.warnings
        elif each.unhooked and not bench.graph:  # With a graph, each operator's row says it.
            warnings["no_operator_counts"] = _why_unhooked(each)
    if counted and any(trial.finished and trial.finished.ran.accelerator for trial in bench.trials):
        warnings["counters_on_host"] = ON_ACCELERATOR
    return warnings
