"""Tells a quiet turn from a disturbed one by the reference, without looking at the model's own time."""

from __future__ import annotations

import hashlib
import json
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean, median
from typing import TYPE_CHECKING

from inferlap.cache import cache_folder, remember
from inferlap.target.machine import topology

# Every fork server imports this module, and starts sooner without these.
if TYPE_CHECKING:
    from inferlap.target.base import Target
    from inferlap.target.machine.facts import Facts
    from inferlap.target.rounds import TurnTaken

COMPUTE_TOLERANCE = 1.05
"""In a quiet turn the reference's arithmetic is within this of its floor. A busy sibling thread adds 45% or more."""
FULL_CLOCK_TOLERANCE = 1.02
"""Within this the clock is at its best. A shared host's wanders by several percent, as its other guests come and go."""
MEMORY_TOLERANCE = 1.30
"""In a quiet turn the read of memory is within this of its floor. It varies more by itself."""
PREEMPTED_SHARE = 0.02
"""The most of a quiet turn that its threads may have spent waiting for their cores."""
HANDOVER_TOLERANCE = 1.6
"""Cores are apart when a handover takes this many times its floor. Without a shared cache it takes over twice that."""

COMPUTE_QUANTILE = 0.01
"""Where a run's floor lies among its readings. On a busy host only a few in a hundred are undisturbed."""
MEMORY_QUANTILE = 0.25
"""This one is higher, since what the caches hold varies from turn to turn even on an idle machine."""
HANDOVER_QUANTILE = 0.05

BOOSTED_SHARE = 1 / 8
"""How many of the remembered runs may owe their floor to a boost of the clock."""
LUCKY_PLACE_SHARE = 1 / 3
"""Cores that were near each other in fewer of the remembered runs than this are not worth waiting for."""

FLOOR_LIFETIME_SECS = 24 * 3600
_KEPT_RUNS = 32

_ADVICE = {
    "preemption": "Other programs took the cores. Stop them, or choose idle cores with `cores=`.",
    "core": "The cores were slowed by other work on the same physical cores, or by a changing clock. Use dedicated "
    "cores with a fixed clock.",
    "memory": "Memory was slower than usual. Stop other programs that stream through memory.",
    "apart": "The host kept the cores apart.",
    None: "The machine was mostly quiet, but the processes differ among themselves.",
}


class Floor:
    """The time of one of the reference's kernels on some cores, when nothing disturbs them.

    A short run may never see that, so the floors of the last day's runs count too. Of four or more, the lowest and a
    further `lucky_share` are passed over.
    """

    def __init__(self, identity: object, kinds: Sequence[str], quantile: float, lucky_share: float) -> None:
        """`identity` is all that the time depends on, as JSON data. Cores of one kind share their floor."""
        self._name = hashlib.sha256(json.dumps([identity, kinds]).encode()).hexdigest()[:16]
        self._kinds, self._quantile, self._lucky_share = kinds, quantile, lucky_share
        self._readings_ns: dict[str, list[int]] = {kind: [] for kind in kinds}
        self._earlier: dict[str, list[list[float]]] = {}
        """For each kind, the floors of earlier runs with their dates, latest first."""
        with suppress(OSError, ValueError):
            since = time.time() - FLOOR_LIFETIME_SECS
            stored = json.loads((cache_folder("floors") / f"{self._name}.json").read_text())
            self._earlier = {kind: [run for run in runs if run[1] > since] for kind, runs in stored.items()}
        self.earlier_runs = max(map(len, self._earlier.values()), default=0)
        self._floors_ns: list[float] | None = None

    def add(self, times_ns: Sequence[int]) -> None:
        """Takes a reading: the kernel's time on each core."""
        for kind, ns in zip(self._kinds, times_ns, strict=True):
            self._readings_ns[kind].append(ns)
        self._floors_ns = None

    @property
    def ns(self) -> list[float]:
        """The floor of each core. It needs a reading."""
        if self._floors_ns is None:
            by_kind = {kind: min(self._seen_ns(kind), self._usual_ns(kind)) for kind in self._readings_ns}
            self._floors_ns = [by_kind[kind] for kind in self._kinds]
        return self._floors_ns

    @cached_property
    def usual_earlier_ns(self) -> list[float]:
        """The floor of each core by the earlier runs alone. It is infinite if there was none."""
        return [self._usual_ns(kind) for kind in self._kinds]

    @property
    def least_ns(self) -> float:
        """The lowest floor of this run or of any earlier one, however lucky. It needs a reading."""
        return min(*self.ns, self._least_earlier_ns)

    @cached_property
    def _least_earlier_ns(self) -> float:
        return min((ns for runs in self._earlier.values() for ns, _ in runs), default=float("inf"))

    def worst(self, *readings: Sequence[int]) -> tuple[float, float]:
        """The time that is furthest above its floor, and that floor."""
        pairs = (pair for times_ns in readings for pair in zip(times_ns, self.ns, strict=True))
        return max(pairs, key=lambda pair: pair[0] / pair[1])

    def save(self) -> None:
        """Keeps this run's floor for later ones."""
        if all(self._readings_ns.values()):
            runs = {kind: [[self._seen_ns(kind), time.time()], *self._earlier.get(kind, ())] for kind in self._kinds}
            latest = {kind: each[:_KEPT_RUNS] for kind, each in runs.items()}
            remember("floors", f"{self._name}.json", json.dumps(latest))

    def _seen_ns(self, kind: str) -> float:
        readings_ns = sorted(self._readings_ns[kind])
        return readings_ns[int(len(readings_ns) * self._quantile)]

    def _usual_ns(self, kind: str) -> float:
        runs = self._earlier.get(kind, ())
        passed_over = (len(runs) >= 4) + int(len(runs) * self._lucky_share)
        return sorted(runs)[passed_over][0] if runs else float("inf")


def forget_old_floors() -> None:
    """Deletes the floors that no run has added to within their lifetime."""
    with suppress(OSError):
        for path in cache_folder("floors").iterdir():
            if path.stat().st_mtime < time.time() - FLOOR_LIFETIME_SECS:
                path.unlink()


@dataclass(frozen=True)
class Testimony:
    """What the reference says of one turn. Most of it is stored in the turn's row."""

    reference_ns: float
    floor_ns: float
    memory_ns: float | None
    memory_floor_ns: float | None
    handover_ns: float | None
    handover_floor_ns: float | None
    """When the cores were nearest, however seldom that is."""
    is_apart: bool
    """Whether the cores were further apart than they often are."""
    at_full_clock: bool
    """Whether the cores were as fast as in the earlier runs' best moments. A boost in this run raises no such bar."""
    preempted_share: float
    slowdown: float
    """How much longer than undisturbed the reference took, on average over the cores."""

    @property
    def cause(self) -> str | None:
        """What disturbed the turn, if anything did."""
        if self.preempted_share > PREEMPTED_SHARE:
            return "preemption"
        if self.reference_ns > self.floor_ns * COMPUTE_TOLERANCE:
            return "core"
        if (self.memory_ns or 0) > (self.memory_floor_ns or 0) * MEMORY_TOLERANCE:
            return "memory"
        return "apart" if self.is_apart else None

    @property
    def quiet(self) -> bool:
        return self.cause is None


@dataclass(frozen=True)
class Witness:
    """The floors that one case's turns are judged by."""

    compute: Floor
    """Shared by the cases on the same cores."""
    memory: Floor | None
    """The model's own, since it decides what the caches hold after its turn. None if it fits in a core's own cache."""
    handover: Floor
    """Shared like the first. On one core it gets no reading."""

    def observe(self, turn: TurnTaken) -> None:
        """Adds a turn's readings to the floors."""
        if turn.after:
            self.compute.add(turn.after.compute_ns)
            if self.memory:
                self.memory.add([turn.after.memory_ns])
            if turn.after.handover_ns:
                self.handover.add([turn.after.handover_ns])

    def judge(self, turn: TurnTaken, preempted_share: float) -> Testimony:
        """By the floors as they are now. The turn must have been observed."""
        assert turn.before and turn.after
        readings = turn.before.compute_ns, turn.after.compute_ns
        slowdown = fmean(ns / floor for each in readings for ns, floor in zip(each, self.compute.ns, strict=True))
        memory_ns, memory_floor_ns = (turn.after.memory_ns, self.memory.ns[0]) if self.memory else (None, None)
        if memory_ns and memory_floor_ns and memory_ns > memory_floor_ns * MEMORY_TOLERANCE:
            slowdown = max(slowdown, memory_ns / memory_floor_ns)
        handover_ns, nearest_ns, is_apart = None, None, False
        if turn.before.handover_ns and turn.after.handover_ns:
            handover_ns, usual_ns = self.handover.worst([turn.before.handover_ns], [turn.after.handover_ns])
            nearest_ns = self.handover.least_ns
            if is_apart := handover_ns > usual_ns * HANDOVER_TOLERANCE:
                slowdown = max(slowdown, handover_ns / usual_ns)
        beside_earlier = (pair for each in readings for pair in zip(each, self.compute.usual_earlier_ns, strict=True))
        at_full_clock = all(ns <= usual * FULL_CLOCK_TOLERANCE for ns, usual in beside_earlier)
        times_ns = *self.compute.worst(*readings), memory_ns, memory_floor_ns, handover_ns, nearest_ns
        return Testimony(*times_ns, is_apart, at_full_clock, preempted_share, max(1.0, slowdown))


class Floors:
    """The floors of one cohort on one target."""

    def __init__(self, target: Target, facts: Facts) -> None:
        self._target, self._facts = target, facts
        self._floors: dict[object, Floor] = {}

    def witness(self, cpus: tuple[int, ...], case_id: str | None) -> Witness:
        """The witness for turns on these cores. Given a case, it watches that case's memory too."""
        kinds = topology.kinds(self._facts.cores, cpus)
        return Witness(
            self._floor(cpus, "compute", kinds, COMPUTE_QUANTILE),
            self._floor(cpus, case_id, kinds[:1], MEMORY_QUANTILE) if case_id else None,
            self._floor(cpus, "handover", kinds[-1:], HANDOVER_QUANTILE, LUCKY_PLACE_SHARE),
        )

    def save(self) -> None:
        for floor in self._floors.values():
            floor.save()

    def _floor(
        self, cpus: tuple[int, ...], name: str, kinds: Sequence[str], quantile: float, lucky: float = BOOSTED_SHARE
    ) -> Floor:
        if (cpus, name) not in self._floors:
            host = self._facts.host
            # Under another clock limit or governor, earlier runs say nothing about this one.
            clock = host.governor, self._target.climate(cpus).limits_mhz
            machine = host.target and host.host, host.cpu_model
            identity = machine, json.loads(host.versions or "{}").get("numpy"), clock, cpus, name
            self._floors[cpus, name] = Floor(identity, kinds, quantile, lucky)
        return self._floors[cpus, name]


def distance(turns: Sequence[Testimony]) -> float | None:
    """How many times its floor a handover took in the median turn that nothing else disturbed, if that is too many."""
    timed = ((each.handover_ns, each.handover_floor_ns) for each in turns if each.cause in (None, "apart"))
    factors = [ns / floor_ns for ns, floor_ns in timed if ns and floor_ns]
    return factor if factors and (factor := median(factors)) > HANDOVER_TOLERANCE else None


def advice(turns: Sequence[Testimony]) -> str:
    """What disturbed these turns most often, and what the user can do about it."""
    return _ADVICE[Counter(each.cause for each in turns).most_common(1)[0][0]]
