"""What an energy sensor is, and the interface of a provider, which finds and reads one kind of them."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import ClassVar, Literal

from inferlap.counters import system

MICRO = 1e-6


@dataclass(frozen=True)
class EnergyChannel:
    """One quantity of a sensor: the product of the numbers in its sources, times its scale."""

    sources: tuple[str, ...]
    """Usually files, such as one for a voltage and one for a current."""
    scale: float
    cumulative: bool = False
    """Whether it gives the joules so far. If not, it gives watts, with either sign."""
    wraps_at_j: float | None = None


@dataclass(frozen=True)
class EnergySensor:
    """Channels that do not overlap, and so add up."""

    provider: str
    name: str
    covers: str
    """It completes "It covers ..."."""
    scope: Literal["processor", "gpu", "rails", "device"]
    channels: tuple[EnergyChannel, ...]
    period_secs: float = 0.0
    """How long it takes over a new value, if it tells that."""
    least_watts: float = 0.0
    """Under load, a reading below this shows that its driver uses other units than the kernel documents."""

    def __str__(self) -> str:
        return f"{self.name}, which covers {self.covers}"


class EnergyProvider(ABC):
    """One kind of sensor."""

    name: ClassVar[str]
    only_gpus: ClassVar[bool] = False
    """If so, it is left alone for a case on the CPU, since asking may wake the GPU."""

    @abstractmethod
    def find(self, root: Path, env: Mapping[str, str]) -> Sequence[EnergySensor]:
        """Its sensors under `root`, best first. For one that cannot be used, it raises `Uncountable` or `OSError`."""

    def read(self, channel: EnergyChannel) -> float | None:
        """The channel's value now. None if it gives none this time, as a chip on a busy bus may."""
        with suppress(OSError, ValueError):
            return channel.scale * prod(int(system.text(Path(each))) for each in channel.sources)
        return None


def attribute(path: Path) -> str:
    """The content of a file that a driver need not offer, or else nothing."""
    with suppress(OSError):
        return system.text(path)
    return ""


def number(path: Path) -> int:
    """The whole number in such a file, or else 0."""
    with suppress(ValueError):
        return int(attribute(path))
    return 0
