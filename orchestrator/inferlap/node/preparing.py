"""Makes a case ready to be measured: its files, its cores, its graph, its build and its floors. None of it is timed."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from inferlap.cache import cache_folder
from inferlap.errors import ModelError
from inferlap.graph import Graph, InputRequest, InputSpec
from inferlap.graph.guesses import shape_keys
from inferlap.job import Bundle, Case
from inferlap.measuring.cases import PreparedCase
from inferlap.measuring.events import Notify, Progress
from inferlap.measuring.trials import TrialRecord, run_round
from inferlap.measuring.witness import Floors, forget_old_floors
from inferlap.node import crowding, fitting
from inferlap.target.base import Target
from inferlap.target.faults import Fault
from inferlap.target.files import Verifier, digest
from inferlap.target.local import LocalTarget
from inferlap.target.machine.facts import Facts
from inferlap.target.rounds import Launch, Round, TrialRequest
from inferlap.target.trial.preparing import Build, Built, Compiling, ListInputs, ReadGraph
from inferlap.target.trial.program import Program, TrialSetup

_KEPT_GRAPHS = 32


class Preparer:
    """Prepares cases for one target. Graphs are read on the node's own machine, `local`, and the latest are kept."""

    def __init__(self, target: Target, facts: Facts, local: LocalTarget) -> None:
        self._target, self._facts, self._local = target, facts, local
        self._graphs: dict[str, Graph | Fault | None] = {}
        forget_old_floors()

    def floors(self) -> Floors:
        """New floors, for one cohort."""
        return Floors(self._target, self._facts)

    def warm(self, launches: Sequence[Launch]) -> None:
        """Has the runtimes for these launches imported meanwhile, and the readers of their graphs."""
        self._target.warm(launches)
        if self._target.is_remote:
            self._local.warm([self._for_graphs(each) for each in launches])

    def prepare(self, case: Case, floors: Floors, notify: Notify) -> PreparedCase:
        """Raises `Unsupported`, `ModelError` or `Fault`."""
        case = self._with_decoded_files(fitting.as_run(case, self._target, self._facts.cores), notify)
        there = case.with_files(self._target.take)
        launch, setup = fitting.fit(there, self._target, self._facts.cores)
        graph, warnings = self._graph(case, launch, setup)
        if graph:
            _refuse_empty_outputs(graph, case)
            backend_setup = replace(setup.backend_setup, stale_shapes=graph.stale_shapes)
            setup = replace(setup, specs=graph.input_specs, backend_setup=backend_setup)
        if setup.backend.builds:
            setup = self._built(there, launch, setup, notify)
        uses_memory = crowding.working_set_bytes(case, graph) > (self._facts.host.l2_bytes or 0)
        witness = floors.witness(setup.cpus, case.case_id if uses_memory else None)
        return PreparedCase(case, self._target, self._facts.host, launch, setup, there.files, witness, graph, warnings)

    def _with_decoded_files(self, case: Case, notify: Notify) -> Case:
        """The case with its input files as a target takes them: raw, or as .npy. That depends on the model's inputs."""
        if not case.input_files:
            return case
        from inferlap.examples import input_files

        def specs(request: InputRequest, needed: bool) -> Sequence[InputSpec]:
            return self._inputs(_with_request(case, request), needed, notify)

        Verifier().verify(list(case.input_files.values()))
        return _with_request(case, input_files.decoded(case.located_request, specs))

    def _inputs(self, case: Case, needed: bool, notify: Notify) -> Sequence[InputSpec]:
        """The model's inputs by its graph or, if there is none and they are `needed`, by the runtime."""
        there = case.with_files(self._target.take)
        launch, setup = fitting.fit(there, self._target, self._facts.cores)
        graph, _ = self._graph(case, launch, setup)
        if graph or not needed:
            return graph.input_specs if graph else ()
        if setup.backend.builds:
            setup = self._built(there, launch, setup, notify)
        run_round(self._target, _untimed(there, launch, setup, ListInputs), [trial := TrialRecord("inputs")])
        if trial.fault:
            raise trial.fault
        return trial.reports

    def _graph(self, case: Case, launch: Launch, setup: TrialSetup) -> tuple[Graph | None, dict[str, str]]:
        """A runtime may well run a file that no reader here understands, so that is only a warning."""
        key = repr((case.model.bundle.sha256, case.backend, case.located_request, case.options, case.env, case.python))
        if key not in self._graphs:
            if len(self._graphs) == _KEPT_GRAPHS:
                del self._graphs[next(iter(self._graphs))]
            here = replace(setup.backend_setup, path=case.model.bundle.path, request=case.located_request)
            trial = TrialRecord("graph")
            request = _untimed(case, self._for_graphs(launch), replace(setup, backend_setup=here), ReadGraph)
            run_round(self._local, request, [trial])
            if trial.fault and (trial.fault.killed or trial.fault.must_not_run):
                raise trial.fault
            self._graphs[key] = trial.fault or trial.report(Graph)
        found = self._graphs[key]
        if isinstance(found, Fault):
            return None, {"graph": f"There are no MACs, because the graph could not be read: {found}"}
        return found, {}

    def _for_graphs(self, launch: Launch) -> Launch:
        """Graph readers need inferlap's own dependencies, which another environment or machine may lack."""
        return replace(launch, python=None, preload=()) if launch.python or self._target.is_remote else launch

    def _built(self, case: Case, launch: Launch, setup: TrialSetup, notify: Notify) -> TrialSetup:
        def tell(trial: TrialRecord) -> None:
            if trial.reports == [Compiling()] and not trial.fault:
                notify(Progress(0.0, f"building {case.model.name} for {case.backend}"))

        prefix = self._target.ask(cache_folder, "builds") / case.backend
        environment = repr((case.python, sorted(case.env.items())))
        trial = TrialRecord("build")
        request = _untimed(case, launch, setup, Build, case.model.bundle, prefix, environment)
        run_round(self._target, request, [trial], tell)
        if trial.fault:
            raise trial.fault
        return replace(setup, backend_setup=replace(setup.backend_setup, built=trial.required(Built).folder))


def _with_request(case: Case, request: InputRequest) -> Case:
    """The case with another request, and a bundle for each file of that."""
    known = {each.path: each for each in case.input_files.values()}
    files = {name: known.get(each.file) or _bundle(each.file) for name, each in request.inputs.items() if each.file}
    return replace(case, request=request, input_files=files)


def _bundle(path: Path) -> Bundle:
    return Bundle(path.parent, path.name, (path.name,), digest(path.parent, [path.name]), path.stat().st_size)


def _untimed(case: Case, launch: Launch, setup: TrialSetup, program: type[Program], *arguments: object) -> Round:
    limit = case.protocol.build_timeout_secs, "protocol.build_timeout_secs"
    return Round((TrialRequest(launch, setup, program, arguments, case.files, *limit),), witnessed=False)


def _refuse_empty_outputs(graph: Graph, case: Case) -> None:
    request = case.located_request
    if graph.empty_outputs and (guessed := request.guessed(graph.input_specs)):
        from inferlap.target.trial import inputs

        example = inputs.example(guessed, request.shapes(graph.input_specs))
        keys = " ".join(shape_keys(graph.input_specs, request))
        raise ModelError(f"At the guessed input sizes every output is empty. Raise them in {keys}, or in {example}")
