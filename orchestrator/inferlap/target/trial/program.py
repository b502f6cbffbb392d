"""The contract of what runs in a trial."""

from collections.abc import Iterable
from dataclasses import dataclass

from inferlap.backend import Backend, Setup
from inferlap.graph import InputSpec
from inferlap.job import Protocol


@dataclass(frozen=True)
class TrialSetup:
    """What every trial of a case is told."""

    backend: type[Backend]
    backend_setup: Setup
    protocol: Protocol
    """The case's own, but for a re-warming that the timing has found too short."""
    cpus: tuple[int, ...]
    seed: int = 0
    specs: tuple[InputSpec, ...] = ()
    """The inputs by the static graph, which knows more about them than a runtime tells."""
    further_cpus: tuple[tuple[int, ...], ...] = ()
    """The cores of each further session, for a loop that runs several. The other passes run only the first."""

    @property
    def sessions(self) -> int:
        return 1 + len(self.further_cpus)

    @property
    def all_cpus(self) -> tuple[int, ...]:
        return tuple(dict.fromkeys(cpu for cpus in (self.cpus, *self.further_cpus) for cpu in cpus))

    @property
    def all_threads(self) -> int:
        return self.backend_setup.threads * self.sessions

    @property
    def is_oversubscribed(self) -> bool:
        return self.all_threads > len(self.all_cpus)


class Program:
    """What a trial does, in three stages. It is made in the trial's process, before the runtime has a thread.

    Each stage yields plain data, usually dataclasses, which reach the node as events. The process is stopped at each
    `yield`, and other trials may run meanwhile.
    """

    def __init__(self, setup: TrialSetup) -> None:
        self.setup = setup

    def start(self) -> Iterable[object]:
        """Gets ready, and yields what it has to report of that."""
        return ()

    def turns(self) -> Iterable[object]:
        """Yields the result of each turn. The target reads the reference between them."""
        return ()

    def finish(self) -> Iterable[object]:
        """Yields what it has to report after the last turn of the round."""
        return ()

    def close(self) -> None:
        """Gives back what the end of the process would not. It is called last, also after a fault."""
