"""A node's fork servers: one per interpreter, backend and environment."""

import os
import sys
from collections.abc import Iterable

from inferlap import plugins
from inferlap.backend import Setup
from inferlap.errors import Unsupported
from inferlap.job import Case
from inferlap.worker.process import Server

_IDLE_SERVERS = 3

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

_Key = tuple[str, str, tuple[str, ...], tuple[tuple[str, str], ...]]


def _environment(case: Case, setup: Setup) -> dict[str, str]:
    env = {name: value for name, value in os.environ.items() if name not in _LAUNCHER_VARIABLES}
    env["OPENBLAS_NUM_THREADS"] = "1"  # numpy would start a pool on import.
    env |= {**plugins.backend(case.backend).environment(setup), **case.env}
    if case.device in ("cpu", "gpu_hidden"):
        env["CUDA_VISIBLE_DEVICES"] = ""
    elif case.device == "gpu":
        env["CUDA_VISIBLE_DEVICES"] = env.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0]
    return env


class Servers:
    def __init__(self) -> None:
        self._servers: dict[_Key, Server] = {}

    def for_trials(self, case: Case, setup: Setup) -> Server:
        return self._get(case.python or sys.executable, plugins.backend(case.backend).preload, case, setup)

    def for_graph(self, case: Case, setup: Setup) -> Server:
        """Graph readers need inferlap's own dependencies, which another environment may lack."""
        return self._get(sys.executable, (), case, setup) if case.python else self.for_trials(case, setup)

    def settle(self, needed: Iterable[Server]) -> None:
        """Waits until none is importing, and ends the longest unused."""
        keep = set(needed)
        idle = [key for key, server in self._servers.items() if server not in keep]
        for key in idle[:-_IDLE_SERVERS]:
            self._servers.pop(key).close()
        for server in self._servers.values():
            server.problem()

    def close(self) -> None:
        while self._servers:
            self._servers.popitem()[1].close()

    def _get(self, python: str, preload: tuple[str, ...], case: Case, setup: Setup) -> Server:
        module = type(plugins.backend(case.backend)).__module__
        env = _environment(case, setup)
        key = (python, module, preload, tuple(sorted(env.items())))
        server = self._servers.pop(key, None)
        if server and not server.alive:
            server.close()
            server = None
        try:
            server = server or Server(python, (module, *preload), ("inferlap", module.partition(".")[0]), env)
        except OSError as error:
            raise Unsupported(f"The interpreter {python} does not start: {error.strerror}.") from error
        self._servers[key] = server
        return server
