"""The seam between a node and the machine that it measures on."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import ClassVar, TypeVar

from inferlap.errors import Unsupported
from inferlap.job import Bundle
from inferlap.target.machine.facts import Facts
from inferlap.target.machine.sensors import Climate
from inferlap.target.rounds import Launch, Round, RoundEvent

Answer = TypeVar("Answer")


class Target(ABC):
    """A machine that tells its facts, takes files by their hash, and runs rounds. It decides nothing."""

    is_remote: ClassVar[bool] = False
    """Whether it is another machine than the node, and so has other runtimes."""

    @abstractmethod
    def facts(self, runtimes: Sequence[str]) -> Facts:
        """What lasts about the machine, with the versions of those of these packages that it has."""

    @abstractmethod
    def free_memory_bytes(self) -> int:
        """The memory that trials may take now."""

    @abstractmethod
    def take(self, bundle: Bundle) -> Bundle:
        """Makes sure that the machine has these files, and returns the bundle with its paths there."""

    @abstractmethod
    def run(self, request: Round) -> Generator[RoundEvent, None, None]:
        """Runs a whole round. A trial's failure is an event, and the others go on. Closing it ends the round."""

    def climate(self, cpus: Sequence[int]) -> Climate:
        """The clocks and temperatures of these cores now."""
        return Climate()

    def rest(self, secs: float) -> None:
        """Leaves the machine idle for that long."""
        time.sleep(secs)

    def lacks(self, launch: Launch) -> str | None:
        """Why trials cannot be launched in this way, as far as that is known without trying."""
        return None

    def warm(self, launches: Sequence[Launch]) -> None:  # noqa: B027
        """Tells which trials come next, so that their runtimes can be imported meanwhile, and others be let go."""

    def reserve(self, cpus: Sequence[int], waiting: Callable[[], object]) -> AbstractContextManager[None]:
        """Keeps other sweeps off these cores. `waiting` is called if one has them now."""
        return nullcontext()

    def ask(self, function: Callable[..., Answer], *arguments: object) -> Answer:
        """Calls a module's function on the machine, for a fact that only one pass needs. Both ways go plain data."""
        raise Unsupported("This target cannot tell that.")

    def close(self) -> None:  # noqa: B027
        """Ends whatever the target keeps between rounds."""
