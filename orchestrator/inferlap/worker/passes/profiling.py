"""Takes the plain and profiled turns of the ops pass, and reduces them to a time for each step."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import median

import numpy as np
from numpy.typing import NDArray

from inferlap.analysis import steps
from inferlap.backend import Profile
from inferlap.worker.bench import Bench
from inferlap.worker.passes.rotations import Rotations
from inferlap.worker.process import Process
from inferlap.worker.trial.channel import Fault
from inferlap.worker.trial.ops_runner import OpsRunner, ProfiledTurn

_TIMING_SHARE = 0.25
"""On a noisy machine the trial takes more turns, until it has run for this share of the case's timing trials."""


@dataclass(frozen=True)
class Loop:
    """The traced loop of a benchmark_model tool."""

    steps_ns: NDArray[np.float64]
    """Inferences by steps."""
    walls_ns: Sequence[int]


@dataclass(frozen=True)
class Profiled:
    profile: Profile
    steps_ns: NDArray[np.float64]
    first_ns: NDArray[np.float64]
    plain_ns: float
    hooked_ns: float | None
    """None on a device's clock, which times only `Session.run`."""
    loop: Loop | None = None


def take(bench: Bench, process: Process[OpsRunner]) -> Profiled:
    profiled = _take(bench, process)
    return replace(profiled, hooked_ns=None) if process.call(OpsRunner.on_device_clock) else profiled


def _take(bench: Bench, process: Process[OpsRunner]) -> Profiled:
    process.call(OpsRunner.attach)
    rotations = Rotations(bench, process, OpsRunner.plain_turn, OpsRunner.profiled_turn)
    if bench.case.protocol.by_rule:
        turn = process.call(OpsRunner.profiled_by_rule)
        return _by_mean(process.call(OpsRunner.profile), turn, median(rotations.calm()[0]))

    def unsettled() -> bool:
        beside_ns, turns = rotations.all()
        return not steps.settled([turn.median_ns for turn in turns], beside_ns)

    rotations.extend(lambda: process.ran_ns < _TIMING_SHARE * bench.timing_ns and unsettled())
    beside_ns, turns = rotations.all()
    return _by_pairs(process.call(OpsRunner.profile), turns, beside_ns, median(rotations.calm()[0]))


def _by_pairs(profile: Profile, turns: Sequence[ProfiledTurn], beside_ns: Sequence[float], plain_ns: float) -> Profiled:
    kept = _recorded(profile, turns)
    steps_ns = steps.typical_ns(list(kept.values()), [beside_ns[place] for place in kept], plain_ns)
    hooked_ns = plain_ns * median(turns[place].median_ns / beside_ns[place] for place in kept)
    return Profiled(profile, steps_ns, kept[min(kept)][0], plain_ns, hooked_ns)


def _by_mean(profile: Profile, turn: ProfiledTurn, plain_ns: float) -> Profiled:
    (times_ns,) = _recorded(profile, [turn]).values()
    loop = Loop(times_ns, turn.walls_ns)
    return Profiled(profile, times_ns.mean(axis=0), times_ns[0], plain_ns, turn.median_ns, loop)


def _recorded(profile: Profile, turns: Sequence[ProfiledTurn]) -> dict[int, NDArray[np.float64]]:
    """By turn, inferences by steps. Inferences that the runtime's trace lost are left out."""
    recorded, step_places = {}, range(len(profile.steps))
    for place, turn in enumerate(turns):
        if kept := [each for each in profile.times_ns[turn.places] if each]:
            recorded[place] = np.array([[each.get(step, 0) for step in step_places] for each in kept], float)
    if not recorded:
        raise Fault("failed", "The runtime's profile is empty.")
    return recorded
