"""A target's fork servers: one for each interpreter, backend and environment."""

import os
import sys
from collections.abc import Sequence
from contextlib import suppress

from inferlap.errors import Unsupported
from inferlap.target.processes.process import ForkServer
from inferlap.target.rounds import Launch

_IDLE_SERVERS = 3
"""How many are kept beside those of the latest cohort."""

_LAUNCHER_VARIABLES = (
    "OMP_NUM_THREADS",
    "OMP_THREAD_LIMIT",
    "OMP_PROC_BIND",
    "OMP_PLACES",
    "GOMP_CPU_AFFINITY",
    "KMP_AFFINITY",
    "MKL_NUM_THREADS",
    "TF_NUM_INTEROP_THREADS",
    "TF_NUM_INTRAOP_THREADS",
)
"""A shell or a launcher that sets these would overrule `threads`. A case can still set them, through `env`."""

_Key = tuple[str, tuple[str, ...], tuple[str, ...], tuple[tuple[str, str], ...]]


def _environment(launch: Launch) -> dict[str, str]:
    env = {name: value for name, value in os.environ.items() if name not in _LAUNCHER_VARIABLES}
    env["OPENBLAS_NUM_THREADS"] = "1"  # numpy would start a pool on import.
    env |= launch.env
    if launch.device in ("cpu", "gpu_hidden"):
        env["CUDA_VISIBLE_DEVICES"] = ""
    elif launch.device == "gpu":
        env["CUDA_VISIBLE_DEVICES"] = env.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0]
    return env


class Servers:
    """Starts fork servers when they are first wanted, and keeps those that were used last."""

    def __init__(self) -> None:
        self._servers: dict[_Key, ForkServer] = {}

    def warm(self, launches: Sequence[Launch]) -> None:
        """Starts the servers for these launches without waiting for them, and ends the longest unused of the rest."""
        needed = set()
        for launch in launches:
            with suppress(Unsupported):  # The trial meets the same error, and reports it.
                needed.add(self._start(launch))
        for key in [key for key, server in self._servers.items() if server not in needed][:-_IDLE_SERVERS]:
            self._servers.pop(key).close()

    def ready(self, launch: Launch) -> ForkServer:
        """The launch's server, once no server is importing, which would disturb a trial. Raises `Unsupported`."""
        server = self._start(launch)
        for each in self._servers.values():
            each.problem()
        if problem := server.problem():
            where = f"in {launch.python}" if launch.python else "here"
            raise Unsupported(f"{launch.backend} does not import {where}: {problem} {launch.install_hint}".strip())
        return server

    def close(self) -> None:
        while self._servers:
            self._servers.popitem()[1].close()

    def _start(self, launch: Launch) -> ForkServer:
        python, env = launch.python or sys.executable, _environment(launch)
        modules = (*launch.plugins, *launch.preload)
        key = (python, launch.packages, modules, tuple(sorted(env.items())))
        server = self._servers.pop(key, None)
        if server and not server.alive:
            server.close()
            server = None
        try:
            server = server or ForkServer(python, modules, launch.packages, env)
        except OSError as error:
            raise Unsupported(f"The interpreter {python} does not start: {error.strerror}.") from error
        self._servers[key] = server
        return server
