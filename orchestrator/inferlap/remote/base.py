"""What all targets at the end of a connection share."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace

from inferlap.job import Bundle, TargetSpec
from inferlap.remote.connection import Connection
from inferlap.remote.shell import Shell
from inferlap.remote.storage import Storage
from inferlap.target.base import Target
from inferlap.target.machine.facts import Facts


@dataclass(frozen=True)
class Visit:
    """A device that has just been reached, with the shell that is to become the program which runs the rounds."""

    spec: TargetSpec
    name: str
    shell: Shell
    storage: Storage


class RemoteTarget(Target):
    """A board or a phone. Any method raises `TargetLost` once the connection has broken."""

    is_remote = True

    def __init__(self, visit: Visit) -> None:
        self._visit = visit
        self._connection: Connection = visit.shell.connection

    @abstractmethod
    def own_facts(self, runtimes: Sequence[str]) -> Facts:
        """The facts as the device tells them, which knows nothing of its name in the results."""

    def facts(self, runtimes: Sequence[str]) -> Facts:
        facts = self.own_facts(runtimes)
        return replace(facts, host=replace(facts.host, host=self._visit.name, target=self._visit.spec.address))

    def take(self, bundle: Bundle) -> Bundle:
        return self._visit.storage.take(bundle)

    def close(self) -> None:
        self._connection.close()
