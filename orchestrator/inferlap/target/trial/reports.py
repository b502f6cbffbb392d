"""What the trials of a model report to the node."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any

from inferlap.backend import Metric, Ran
from inferlap.graph import Shape
from inferlap.target.trial.threads import Usage


@dataclass(frozen=True)
class LoadReport:
    """The load of a model, and its first inference."""

    init_ns: int
    first_ns: int
    shapes: Mapping[str, Shape]
    batch: int | None
    base_rss_bytes: int
    init_rss_bytes: int
    warnings: Mapping[str, str]


@dataclass(frozen=True)
class UnreadableOutputs:
    """Why there are no outputs for the output check."""

    reason: str


@dataclass(frozen=True)
class WarmUp:
    """The times of the inferences between the first one and the first turn."""

    times_ns: Sequence[int]


@dataclass(frozen=True)
class TimedTurn:
    """The times of one turn's inferences. A loop with more to tell makes a subclass."""

    began_ns: int
    rewarm_ns: Sequence[int]
    measured_ns: Sequence[int]
    inferences: int
    """How many the measured part had. A loop may keep the times of fewer."""
    slowest_ns: int
    usage: Usage

    @property
    def compared_ns(self) -> float:
        """The time that stands for the turn in a ratio."""
        return median(self.measured_ns)

    @property
    def columns(self) -> Mapping[str, Any]:
        """Further columns of its row in `turns`."""
        return {}

    @property
    def sample_columns(self) -> Mapping[str, Sequence[int]]:
        """Further columns of `samples`, each with a value for every measured time."""
        return {}


@dataclass(frozen=True)
class StopReason:
    """Which bound ended a trial's turns."""

    text: str


@dataclass(frozen=True)
class EndReport:
    """What really ran, and what the process looked like at its end."""

    ran: Ran
    metrics: Sequence[Metric]
    peak_rss_bytes: int
    cpus: list[int]
    os_threads: int
    nice: int
    cuda_visible_devices: str | None
