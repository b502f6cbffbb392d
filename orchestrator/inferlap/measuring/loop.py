"""The contract of a loop: one way to time a case. Loops are found in the entry-point group `inferlap.loops`."""

from __future__ import annotations

import random
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from inferlap.analysis.latency import Latency
from inferlap.backend import Option
from inferlap.job import Protocol
from inferlap.target.trial.model import ModelProgram
from inferlap.target.trial.reports import StopReason
from inferlap.target.trial.timers import Run

# Every fork server imports this module, and starts sooner without these.
if TYPE_CHECKING:
    from inferlap.measuring.series import CohortTiming, Series

TRIAL_SECS = 0.05
"""About how long it takes to fork a trial and to load a small model."""


class Loop(ABC):
    """Says what a timing trial does, when the rounds stop, and which latency comes of them.

    The planner and the trials import a loop's module, so it imports nothing heavy, not even numpy. By default a loop
    takes one round, of one case.
    """

    program: ClassVar[type[ModelProgram]]
    """Yields a `TimedTurn` for each turn, and reports a `StopReason`. Its first argument is `checks_outputs`."""
    options: ClassVar[Mapping[str, Option]] = {}
    """Keys of its own, which users give as `protocol.NAME=`. Changed ones are in `Protocol.options`."""
    paired: ClassVar[bool] = False
    """Whether cases take turns, with the reference read between them. Only then do they have ratios."""

    @abstractmethod
    def expected_secs(self, protocol: Protocol) -> float:
        """About how long a small model's timing takes, for `inferlap plan`."""

    @abstractmethod
    def estimate(self, series: Series) -> Latency:
        """The case's latency, from its trials."""

    def settle(self, protocol: Protocol, budget: Mapping[str, float]) -> Protocol:
        """The protocol as it enters a case's id. Raises `ValueError`, with advice, if its keys do not fit the loop."""
        return protocol

    def pairing_key(self, protocol: Protocol) -> Protocol:
        """Cases can share their rounds if this is equal."""
        return protocol

    def sessions(self, protocol: Protocol) -> int:
        """How many sessions a trial runs at once. Each gets cores of its own, and counts towards the memory."""
        return 1

    def length_secs(self, protocol: Protocol) -> float:
        """How long one trial is meant to run. Unless the user gives a timeout, this is added to the default one."""
        return 0.0

    def before_round(self, series: Series) -> tuple[object, ...]:
        """Gets a case ready for its next trial, and returns the further arguments of `program`."""
        return ()

    def order(self, series: Sequence[Series], rng: random.Random) -> Sequence[int]:
        """The order of a round's turns, by place in `series`."""
        return ()

    def pause_secs(self, series: Sequence[Series], timing: CohortTiming) -> float:
        """How long the machine is left idle before these cases' next round. It counts as part of the rounds' time."""
        return 0.0

    def stop_reason(self, series: Series, timing: CohortTiming) -> str | None:
        """Why the case needs no part in the next round, or None if it does. It is asked again after every round."""
        return series.trials[0].required(StopReason).text

    def progress(self, timing: CohortTiming) -> tuple[float, str]:
        """The share of the rounds that is done, and what comes next in a few words."""
        return 0.0, f"timing by the protocol {timing.series[0].protocol.name}"

    def probes(self, series: Series) -> int:
        """How many of the first trials only found the way. They are stored, but no figure comes of them."""
        return 0

    def figures(self, series: Series) -> Mapping[str, Any]:
        """The columns of `summary` that only this loop fills."""
        return {}

    def warnings(self, series: Series, latency: Latency) -> Mapping[str, str]:
        """What a reader must know about this latency, by code."""
        return {}

    def trace(self, program: ModelProgram, profiled: Run) -> list[int] | None:
        """Runs in the trial of the ops pass, for a loop that profiles in a way of its own, and returns each run's time.

        With None, that pass alternates plain and profiled turns.
        """
        return None
