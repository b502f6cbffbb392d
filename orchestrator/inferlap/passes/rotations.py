"""The turns of a pass: each way to run the model gets one, again and again, so that all meet the same machine."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from time import perf_counter_ns
from typing import Any

from inferlap.job import Protocol
from inferlap.measuring.trials import TrialRecord
from inferlap.measuring.witness import Witness
from inferlap.target.rounds import TurnTaken
from inferlap.target.trial.model import ModelProgram

_PASS_SHARE = 0.15
"""The share of `protocol.max_secs` that one trial's rotations may take."""
_QUIET_ROTATIONS = 4


@dataclass(frozen=True)
class RotatedTurn:
    """The result of one way to run the model, in one rotation."""

    way: str
    rotation: int
    result: Any
    preempted_share: float


class RotatingProgram(ModelProgram):
    """A program whose turns are rotations."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.rotated: list[RotatedTurn] = []
        self._began_ns = perf_counter_ns()

    @property
    def elapsed_ns(self) -> int:
        """How long the trial has lived."""
        return perf_counter_ns() - self._began_ns

    def rotate(self, *ways: Callable[[], object], more: Callable[[], bool] = lambda: False) -> Iterator[RotatedTurn]:
        """Takes `protocol.turns` rotations of these methods, and others while `more` says so, as far as time allows."""
        protocol = self.protocol
        deadline_ns = self.elapsed_ns + rotations_secs(protocol) * 1e9
        taken = 0
        while not taken or (self.elapsed_ns < deadline_ns and (taken < protocol.turns or more())):
            rotation = len(self.rotated)
            for way in ways:
                watch = self.watch()
                self.rotated.append(RotatedTurn(way.__name__, rotation, way(), watch.stop().preempted_share))
                yield self.rotated[-1]
            taken += 1


def rotations_secs(protocol: Protocol) -> float:
    """How long one trial's rotations may take."""
    return min(protocol.max_secs * _PASS_SHARE, protocol.timeout_secs / 2)


def results(turns: Sequence[RotatedTurn], way: Callable[..., object]) -> list[Any]:
    """What that method gave in these turns."""
    return [turn.result for turn in turns if turn.way == way.__name__]


def calm_results(trial: TrialRecord, witness: Witness, way: Callable[..., object]) -> list[Any]:
    """What that method gave in the quiet rotations, or with too few, in the half where the machine changed least."""
    rotations = [list(turns) for _, turns in groupby(trial.turns, lambda turn: turn.value.rotation)]
    rotations = [turns for turns in rotations if any(turn.value.way == way.__name__ for turn in turns)]
    chosen = [turns for turns in rotations if all(witness.judge(t, t.value.preempted_share).quiet for t in turns)]
    if len(chosen) < _QUIET_ROTATIONS:
        chosen = sorted(rotations, key=_change)[: max(_QUIET_ROTATIONS, len(rotations) // 2) | 1]
    return results([turn.value for turns in chosen for turn in turns], way)


def _change(turns: Sequence[TurnTaken]) -> float:
    """How far the machine's speed moved during a rotation, as a share."""
    readings_ns = [max(reading.compute_ns) for turn in turns for reading in (turn.before, turn.after) if reading]
    return max(readings_ns) / min(readings_ns) - 1 + float(max(turn.value.preempted_share for turn in turns))
