"""The interface of the two providers."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar


class Counters(ABC):
    """Events that count together from now on, in this thread and those that it starts later.

    The constructor raises `Uncountable` if they cannot.
    """

    name: ClassVar[str]
    follows_threads = True
    """If false, only this thread is counted."""

    @abstractmethod
    def __init__(self, events: Sequence[str]) -> None: ...

    @abstractmethod
    def read(self) -> Sequence[int]:
        """Each event's count so far. It runs inside runtimes' callbacks, so it leaves its faults to `verify`."""

    @abstractmethod
    def verify(self) -> None:
        """Raises `Uncountable` if a reading failed, or the events were off the PMU for part of the time."""

    @abstractmethod
    def close(self) -> None: ...
