"""Turns a sensor's readings into joules for one inference, above idle.

Every channel becomes a curve of the energy so far. Its slope over time, while nothing runs, is the idle power. What is
left of it under load rises with the number of inferences, and that slope is the result. A line through all the readings
is not moved by a sensor's constant lag, and little by a reading that came late.
"""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean, median

from inferlap.counters.energy.sensor import EnergyChannel

Point = tuple[float, float]
"""A time in seconds, and a value then."""
Window = tuple[float, float]

_LEAST_CHANGES = 3


@dataclass(frozen=True)
class EnergyTrace:
    """What a trial saw: the machine idle, then running the model, then idle again."""

    readings: Sequence[Sequence[Point]]
    """Those of each channel."""
    idle: tuple[Window, Window]
    loaded: Window
    """Like the idle ones, this window begins once the sensor has had time to follow."""
    inferences: Sequence[Point]
    """How many had finished, at times that span the loaded window."""
    preempted_share: float = 0.0


@dataclass(frozen=True)
class EnergyUse:
    """What the model added to the idle machine's use."""

    joules: float
    inferences_per_s: float
    idle_watts: float
    drift_watts: float
    """How far the idle power after the load lay from that before it."""

    @property
    def watts(self) -> float:
        return self.joules * self.inferences_per_s


def period_secs(readings: Sequence[Point]) -> float | None:
    """The usual time between a channel's new values. None until it has changed often enough to tell."""
    times = [time for time, _ in _changes(readings)]
    return median(later - time for time, later in pairwise(times)) if len(times) >= _LEAST_CHANGES else None


def energy_use(channels: Sequence[EnergyChannel], trace: EnergyTrace) -> EnergyUse:
    """The sum over the trace's channels."""
    times = [time for time, _ in trace.inferences]

    def done(time: float) -> float:
        place = min(bisect_right(times, time), len(times) - 1)
        (start, before), (end, after) = trace.inferences[place - 1 : place + 1]
        return before + (after - before) * (time - start) / (end - start)

    joules = idle_watts = drift_watts = 0.0
    for channel, readings in zip(channels, trace.readings, strict=True):
        curves = _counted(readings, channel.wraps_at_j) if channel.cumulative else [_integrated(readings)]
        before, after = (_slope(_within(curves, window)) for window in trace.idle)
        idle = (before + after) / 2
        loaded = _within(curves, trace.loaded)
        joules += _slope([[(done(time), total - idle * time) for time, total in curve] for curve in loaded])
        idle_watts, drift_watts = idle_watts + idle, drift_watts + after - before
    start, end = trace.loaded
    return EnergyUse(joules, (done(end) - done(start)) / (end - start), idle_watts, abs(drift_watts))


def _changes(readings: Sequence[Point]) -> list[Point]:
    return [reading for earlier, reading in pairwise(readings) if reading[1] != earlier[1]]


def _counted(readings: Sequence[Point], wraps_at_j: float | None) -> list[list[Point]]:
    """A counter's curve, from the readings that were fresh. A wrap at an unknown value begins another curve."""
    curves: list[list[Point]] = [[]]
    wrapped_j = 0.0
    for (_, earlier), (time, total) in pairwise(readings):
        if total < earlier and wraps_at_j:
            wrapped_j += wraps_at_j
        elif total < earlier:
            curves.append([])
        if total != earlier:
            curves[-1].append((time, total + wrapped_j))
    return curves


def _integrated(readings: Sequence[Point]) -> list[Point]:
    curve, total = [], 0.0
    for (earlier, _), (time, watts) in pairwise(readings):
        total += abs(watts) * (time - earlier)
        curve.append((time, total))
    return curve


def _within(curves: Sequence[Sequence[Point]], window: Window) -> list[list[Point]]:
    return [[point for point in curve if window[0] <= point[0] <= window[1]] for curve in curves]


def _slope(curves: Sequence[Sequence[Point]]) -> float:
    """The slope of parallel lines through these curves, by least squares. It is 0 for a counter that stood still."""
    centred = []
    for curve in filter(None, curves):
        mean_x, mean_y = map(fmean, zip(*curve, strict=True))
        centred += [(x - mean_x, y - mean_y) for x, y in curve]
    spread = sum(x * x for x, _ in centred)
    return sum(x * y for x, y in centred) / spread if spread else 0.0
