"""The target that is this machine."""

import shutil
from collections.abc import Callable, Generator, Sequence
from contextlib import AbstractContextManager

from inferlap.job import Bundle
from inferlap.target import files
from inferlap.target.base import Answer, Target
from inferlap.target.machine import cgroups, facts, locks, sensors
from inferlap.target.machine.reference import Reference
from inferlap.target.processes.servers import Servers
from inferlap.target.rounds import Launch, Round, RoundEvent
from inferlap.target.running import RunningRound


class LocalTarget(Target):
    """Use it from one thread, and close it: it keeps fork servers between rounds."""

    def __init__(self) -> None:
        self._servers = Servers()
        self._reference = Reference()
        self._files = files.Verifier()

    def facts(self, runtimes: Sequence[str]) -> facts.Facts:
        return facts.describe(runtimes)

    def free_memory_bytes(self) -> int:
        return cgroups.free_memory_bytes()

    def take(self, bundle: Bundle) -> Bundle:
        return bundle

    def run(self, request: Round) -> Generator[RoundEvent, None, None]:
        return RunningRound(request, self._servers, self._reference, self._files).events()

    def climate(self, cpus: Sequence[int]) -> sensors.Climate:
        return sensors.climate(cpus)

    def lacks(self, launch: Launch) -> str | None:
        if launch.python is None:
            return facts.missing_package(launch.preload, launch.install_hint)
        return (
            None
            if shutil.which(launch.python)
            else f"backend.python={launch.python} is not an interpreter on this node."
        )

    def warm(self, launches: Sequence[Launch]) -> None:
        self._servers.warm(launches)

    def reserve(self, cpus: Sequence[int], waiting: Callable[[], object]) -> AbstractContextManager[None]:
        return locks.cores_held(cpus, waiting)

    def ask(self, function: Callable[..., Answer], *arguments: object) -> Answer:
        return function(*arguments)

    def close(self) -> None:
        self._servers.close()
        self._reference.close()
