"""Words a trial for the C program, and turns what that says into the events which a trial with Python gives."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import fields, replace
from pathlib import Path

from inferlap.backend import Backend, Profile, Ran
from inferlap.errors import Unsupported
from inferlap.graph import InputRequest, guesses
from inferlap.native_backend import NativeRuntime, Said
from inferlap.remote.native import lines, values
from inferlap.remote.native.libraries import Libraries
from inferlap.target.faults import Fault, explain
from inferlap.target.processes.process import death, timeout
from inferlap.target.rounds import (
    ReferenceReading,
    Reported,
    RoundEvent,
    TrialEnded,
    TrialRequest,
    TrialStarted,
    TurnTaken,
)
from inferlap.target.trial import model
from inferlap.target.trial.outputs import FirstOutputs
from inferlap.target.trial.reports import EndReport, LoadReport, TimedTurn, UnreadableOutputs, WarmUp
from inferlap.target.trial.routine import Routine, RoutineOutcome
from inferlap.target.trial.threads import Usage

NEEDS_PYTHON = "That needs an ssh target with Python, and no `target.library`."
_FOLLOWED = ("inputs", "dims", "batch", "signature", "outputs")
"""The parts of an `InputRequest` that the inputs' maker or a `NativeRuntime` sees to."""


def runtime_of(backend: type[Backend], name: str, libraries: Libraries) -> type[NativeRuntime]:
    """How the C program runs that backend. Raises `Unsupported` if it cannot, or lacks the library."""
    if "native" not in vars(backend):
        raise Unsupported(f"inferlap's C program measures this device, and cannot run {name}. {NEEDS_PYTHON}")
    runtime: type[NativeRuntime] = vars(backend)["native"]()
    if runtime.name not in libraries.runtimes:
        advice = f"There is no library for {name} there. Give `target.library` {runtime.library_hint}."
        raise Unsupported(" ".join([*libraries.problems, advice]))
    return runtime


def command(
    program: Path, cpus: Sequence[int], timeout_secs: float, env: Mapping[str, str], given: Iterable[tuple[str, object]]
) -> list[object]:
    """The words of the request that adds a trial to the next round."""
    cores = ",".join(map(str, cpus))
    settings = [f"{name}={value}" for name, value in given if value is not None and value is not False]
    variables = (f"{name}={value}" for name, value in env.items())
    return ["trial", _ns(1000 * timeout_secs), cores, *variables, program, "trial", f"cpus={cores}", *settings]


def turns_in(said: Said) -> list[TurnTaken]:
    """A trial's turns, as those of the first trial of a round. Each one's value is a `TimedTurn`."""
    before, after = ([ReferenceReading((*ns[::2],), ns[1]) for ns in said[each]] for each in ("before", "after"))
    turns = []
    for place, (rewarm_ns, turn, measured_ns) in enumerate(
        zip(said["rewarm"], said["turn"], said["measured"], strict=False)
    ):
        wall_ns, cpu_ns, lost_ns, began_ns, inferences, slowest_ns, *_ = turn
        usage = Usage(wall_ns, cpu_ns, min(1.0, max(0.0, lost_ns / wall_ns)))
        readings = (before[place], after[place]) if place < len(after) else ()
        turns.append(
            TurnTaken(0, TimedTurn(began_ns, rewarm_ns, measured_ns, inferences, slowest_ns, usage), *readings)
        )
    return turns


class NativeTrial:
    """One trial of a round. Making it raises an `InferlapError` if the C program cannot run it."""

    def __init__(self, request: TrialRequest, libraries: Libraries, sender: values.InputSender) -> None:
        setup = sender.on_node(request.setup)
        self._request, self._libraries = replace(request, setup=setup), libraries
        if "routine" not in vars(request.program):
            raise Unsupported(
                "inferlap's C program measures this device. It takes turns, runs back to back, times operators and "
                f"runs examples, but cannot follow {request.program.__name__}, which this protocol or pass needs. "
                + NEEDS_PYTHON
            )
        runtime = runtime_of(setup.backend, request.launch.backend, libraries)
        _refuse_what_it_would_ignore(request, runtime)
        self._routine: Routine = vars(request.program)["routine"](setup, *request.arguments)
        self._library = libraries.runtimes[runtime.name]
        self._runtime = runtime(setup.backend_setup, self._library.version, libraries, self._routine.profiled)
        self._of_runtime = list(self._runtime.settings())
        self._inputs = sender.send(setup, self._routine.examples)

    def command(self, program: Path) -> list[object]:
        """The words of its request."""
        setup, routine, protocol = self._request.setup, self._routine, self._request.setup.protocol
        settings = {
            "runtime": self._runtime.name,
            "library": self._library.path,
            "model": setup.backend_setup.path,
            "threads": setup.backend_setup.threads,
            "values": self._inputs.path,
            "inputs": len(self._inputs.arrays),
            "examples": len(routine.examples),
            "warmup_ns": _ns(protocol.warmup_ms),
            "rewarm_ns": _ns(protocol.rewarm_ms),
            "long_inference_ns": round(model.LONG_INFERENCE_NS),
            "uncounted_samples": model.UNCOUNTED_SAMPLES,
            "max_samples": protocol.max_samples,
            "measure_ns": _ns(routine.measure_ms),
            "budget_ns": None if routine.budget_secs is None else _ns(1000 * routine.budget_secs),
            "turns": routine.turns,
            "turn_samples": routine.turn_samples,
            "checks_outputs": routine.checks_outputs,
            "back_to_back": routine.back_to_back,
            "profiled": routine.profiled,
        }
        env = {**self._request.launch.env, **self._runtime.environment}
        env["LD_LIBRARY_PATH"] = ":".join(filter(None, [env.get("LD_LIBRARY_PATH"), self._libraries.search_path]))
        return command(program, setup.cpus, self._request.timeout_secs, env, [*settings.items(), *self._of_runtime])

    def events(self, place: int, told: Sequence[lines.Line]) -> Iterator[RoundEvent]:
        """The events of the trial at that place of its round, from all the lines about it."""
        said = lines.by_name(told)
        yield TrialStarted(place, *said["started"][0])
        ran_ns, timed_out, status, log = said["ended"][0]
        try:
            self._raise_its_fault(said, timed_out, status)
            ran = self._runtime.ran(said)
            if self._routine.turns:
                yield from list(self._measured(place, told, said, ran))
            else:
                outcome = RoutineOutcome((), None, values.outputs_after("example", told))
                yield from [Reported(place, each) for each in self._routine.reports(outcome)]
        except Exception as error:  # Even a profile that cannot be read costs only this trial.
            yield TrialEnded(place, ran_ns, replace(Fault.of(error), output=log))
        else:
            yield TrialEnded(place, ran_ns, closed=status == 0)

    def _raise_its_fault(self, said: Said, timed_out: bool, status: int) -> None:
        if timed_out:
            raise timeout(self._request.timeout_key, self._request.timeout_secs)
        if said["lacking"]:
            raise Unsupported(" ".join(lines.text(said["lacking"][0][0]).split()))
        if said["refused"]:
            error, setup = self._runtime.failure(lines.text(said["refused"][0][0])), self._request.setup
            raise type(error)(
                " ".join([str(error), *guesses.warnings(setup.specs, setup.backend_setup.request).values()])
            )
        # It pauses after its start, after each turn or run of turns, and once more after its last report.
        if list(said["pause"]).count([0]) < 2:
            raise death(os.waitstatus_to_exitcode(status))

    def _measured(self, place: int, told: Sequence[lines.Line], said: Said, ran: Ran) -> Iterator[RoundEvent]:
        specs, request = self._request.setup.specs, self._request.setup.backend_setup.request
        shapes = {name: array.shape for name, array in self._inputs.arrays.items()}
        init_ns, first_ns, base_bytes, init_bytes = said["load"][0]
        batch, warnings = request.batch_of(specs, shapes), guesses.warnings(specs, request)
        yield Reported(place, LoadReport(init_ns, first_ns, shapes, batch, base_bytes, init_bytes, warnings))
        if self._routine.checks_outputs:
            yield Reported(place, self._first_outputs(told))
        yield from (Reported(place, WarmUp(times_ns)) for times_ns in said["warmup"])
        turns = turns_in(said)
        timed = [turn.value for turn in turns]
        for turn, value in zip(turns, self._routine.turn_values(timed), strict=True):
            yield replace(turn, trial=place, value=value)
        outcome = RoutineOutcome(timed, self._profile(said), values.outputs_after("example", told))
        yield from (Reported(place, each) for each in self._routine.reports(outcome))
        peak_rss_bytes, nice = said["end"][0]
        cpus = sorted({cpu for thread in said["thread"] for cpu in thread})
        yield Reported(place, EndReport(ran, (), peak_rss_bytes, cpus, len(said["thread"]), nice, None))

    def _first_outputs(self, told: Sequence[lines.Line]) -> object:
        try:
            return FirstOutputs.of(self._inputs.arrays, values.outputs_after("first_outputs", told)[0])
        except Unsupported as error:
            return UnreadableOutputs(explain(error))

    def _profile(self, said: Said) -> Profile | None:
        """A turn's line ends with the range of the profiled inferences that it measured."""
        if not self._routine.profiled:
            return None
        profile = self._runtime.profile(said, self._routine.graph, said["turn"][-1][-1])
        return replace(profile, times_ns=[ns for *_, start, end in said["turn"] for ns in profile.times_ns[start:end]])


def _refuse_what_it_would_ignore(request: TrialRequest, runtime: type[NativeRuntime]) -> None:
    setup, plain = request.setup.backend_setup, InputRequest()
    options = request.setup.backend.options.items()
    keys = [
        f"backend.{name}"
        for name, each in options
        if name not in runtime.options and setup.options[name] != each.default
    ]
    unknown = (each.name for each in fields(plain) if each.name not in _FOLLOWED)
    keys += [f"model.{name}" for name in unknown if getattr(setup.request, name) != getattr(plain, name)]
    if keys := keys + ["backend.python"] * bool(request.launch.python):
        raise Unsupported(f"inferlap's C program measures this device, and cannot follow {keys[0]}. {NEEDS_PYTHON}")


def _ns(ms: float) -> int:
    return round(min(ms * 1e6, 2.0**62))
