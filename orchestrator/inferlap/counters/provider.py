"""The interface of a provider, which is a way to count events: PAPI or perf_event."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar


class CounterProvider(ABC):
    """Counts some events together from its creation on, in this thread and those that it starts later.

    The constructor raises `Uncountable` if they cannot be counted.
    """

    name: ClassVar[str]
    follows_threads = True
    """Whether later threads are counted. If not, only the thread that made the provider is."""

    @abstractmethod
    def __init__(self, events: Sequence[str]) -> None: ...

    @abstractmethod
    def read(self) -> Sequence[int]:
        """Returns each event's count so far. It runs inside runtimes' callbacks, so it leaves faults to `verify`."""

    @abstractmethod
    def verify(self) -> None:
        """Raises `Uncountable` if a reading failed, or the events were off the PMU for part of the time."""

    @abstractmethod
    def close(self) -> None:
        """Stops counting, and frees the counters."""
