"""Makes a case ready on this node: its cores, its fork server, its graph and its build. None of this is timed."""

import hashlib
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from inferlap import plugins
from inferlap.backend import Backend
from inferlap.cache import cache_folder
from inferlap.errors import ModelError, Unsupported
from inferlap.graph import Graph
from inferlap.job import Case
from inferlap.store.tables import HostRow
from inferlap.worker import fitting
from inferlap.worker.bench import Bench
from inferlap.worker.events import Notify, Progress
from inferlap.worker.process import Process, Server
from inferlap.worker.reference import Floor
from inferlap.worker.servers import Servers
from inferlap.worker.topology import Core
from inferlap.worker.trial import inputs
from inferlap.worker.trial.channel import Fault
from inferlap.worker.trial.runner import Order

_KEPT_GRAPHS = 32


class Preparer:
    def __init__(self, host: HostRow, cores: Sequence[Core], servers: Servers) -> None:
        self.servers = servers
        self._host = host
        self._cores = cores
        self._graphs: dict[str, Graph | Fault | None] = {}

    def bench(self, case: Case, floors: dict[tuple[int, ...], Floor], notify: Notify) -> Bench:
        """Raises `Unsupported`, `ModelError` or `Fault`."""
        setup, cpus = fitting.fit(case, self._cores)
        order = Order(plugins.backend(case.backend), setup, case.protocol, cpus, case.seed)
        server = self.servers.for_trials(case, order.setup)
        if problem := server.problem():
            where = f"in {case.python}" if case.python else "here"
            raise Unsupported(f"{case.backend} does not import {where}: {problem} {order.backend.install_hint}".strip())
        graph, warnings = self._graph(case, order)
        if graph and graph.empty_outputs and (guessed := order.setup.request.guessed(graph.input_specs)):
            example = inputs.example(guessed, order.setup.request.shapes(graph.input_specs))
            raise ModelError(f"At the guessed input sizes every output is empty. Add the true ones: {example}")
        if order.backend.builds:
            order = replace(order, setup=replace(order.setup, built=_build(case, order, server, notify)))
        if order.cpus not in floors:
            floors[order.cpus] = Floor(self._host.cpu_model, order.cpus)
        order = replace(order, specs=graph.input_specs if graph else ())
        return Bench(case, self._host, order, server, floors[order.cpus], graph, warnings)

    def _graph(self, case: Case, order: Order) -> tuple[Graph | None, dict[str, str]]:
        """A runtime may well run a file that no reader here understands, so that is only a warning."""
        key = repr((case.model.bundle.sha256, case.backend, order.setup.request, case.options))
        if key not in self._graphs:
            if len(self._graphs) == _KEPT_GRAPHS:
                del self._graphs[next(iter(self._graphs))]
            server = self.servers.for_graph(case, order.setup)
            try:
                if problem := server.problem():
                    raise Fault("failed", problem)
                with _backend_in(server, case, order) as process:
                    self._graphs[key] = process.call(Backend.graph, order.setup)
            except Fault as fault:
                if fault.killed or fault.damaged:
                    raise
                self._graphs[key] = fault
        found = self._graphs[key]
        if isinstance(found, Fault):
            return None, {"graph": f"There are no MACs, because the graph could not be read: {found}"}
        return found, {}


@contextmanager
def _backend_in(server: Server, case: Case, order: Order) -> Iterator[Process[Backend]]:
    process: Process[Backend] = Process(server, case.protocol.build_timeout_secs, "protocol.build_timeout_secs")
    try:
        process.make(type(order.backend))
        yield process
    except Fault as fault:
        process.end()
        fault.output = process.output
        raise
    finally:
        process.end()


def _build(case: Case, order: Order, server: Server, notify: Notify) -> Path:
    from filelock import FileLock  # It imports asyncio, which most runs can do without.

    with _backend_in(server, case, order) as process:
        depends_on = process.call(Backend.build_key, order.setup)
        key = (case.model.bundle.sha256, case.python, sorted(case.env.items()), depends_on)
        folder = cache_folder("builds") / f"{case.backend}-{hashlib.sha256(repr(key).encode()).hexdigest()[:24]}"
        done = folder / ".built"
        with FileLock(f"{folder}.lock"):
            if not done.exists():
                notify(Progress(0.0, f"building {case.model.name} for {case.backend}"))
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
                process.call(Backend.build, order.setup, folder)
                done.touch()
    return folder
