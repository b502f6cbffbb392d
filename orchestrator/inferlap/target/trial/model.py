"""The program that loads a model and warms it up. The loops and the passes build theirs on it."""

import gc
import os
import resource
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from time import perf_counter_ns
from typing import TYPE_CHECKING, Any

from inferlap.backend import Session
from inferlap.errors import ModelError, Unsupported
from inferlap.graph import InputSpec, Shape, guesses
from inferlap.target.faults import explain
from inferlap.target.trial import phases, threads, timers
from inferlap.target.trial.program import Program, TrialSetup
from inferlap.target.trial.reports import EndReport, LoadReport, UnreadableOutputs, WarmUp
from inferlap.target.trial.timers import Run

# The planner imports this module through the loops and passes, so whatever needs numpy is imported where it is used.
if TYPE_CHECKING:
    from numpy.typing import NDArray

UNCOUNTED_SAMPLES = 50
"""How many times are kept of a warm-up, or of one turn's re-warming."""

LONG_INFERENCE_NS = 50e6
"""Above this, refilling the caches is too small a part of an inference to be worth a run of its own."""


def _rss_bytes() -> int:
    return int(Path("/proc/self/statm").read_bytes().split()[1]) * resource.getpagesize()


class ModelProgram(Program):
    """Starts by loading the model and warming it up, and finishes by telling what ran. Subclasses add the turns."""

    session: Session
    loaded: LoadReport

    def __init__(self, setup: TrialSetup, checks_outputs: bool = False) -> None:
        super().__init__(setup)
        self.protocol = setup.protocol
        self.rewarms = True
        self._checks_outputs = checks_outputs
        self._arrays: Mapping[str, NDArray[Any]] = {}
        os.sched_setaffinity(0, setup.cpus)

    def start(self) -> Iterator[object]:
        self.loaded = self.load()
        yield self.loaded
        if self._checks_outputs:
            yield self._first_outputs()
        yield WarmUp(self.warm_up())

    def finish(self) -> Iterator[object]:
        # These come first, because asking the runtime what ran may take memory and threads.
        peak_rss_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        cpus, os_threads = threads.allowed_cpus(), len(threads.thread_ids())
        metrics = tuple({each.name: each for each in (*self._phase_metrics, *self.session.metrics())}.values())
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        ran = self.session.ran()
        ran = replace(ran, runtime_version=str(ran.runtime_version), ran_on=str(ran.ran_on))
        yield EndReport(ran, metrics, peak_rss_bytes, cpus, os_threads, os.nice(0), visible)

    def close(self) -> None:
        if hasattr(self, "session"):
            self.session.close()

    def load(self) -> LoadReport:
        """Opens the model, feeds it, and runs it once."""
        from inferlap.target.trial import inputs

        backend, request = self.setup.backend(), self.setup.backend_setup.request
        base_rss_bytes = _rss_bytes()
        began = perf_counter_ns()
        self.session = backend.open(self.setup.backend_setup)
        init_ns = perf_counter_ns() - began

        specs = self._specs()
        phases.check(request, specs)
        self._arrays = inputs.make(specs, request, self.setup.seed)
        shapes = {name: values.shape for name, values in self._arrays.items()}
        with self._advice(specs, shapes):
            began = perf_counter_ns()
            self.session.feed(self._arrays)
            init_ns += perf_counter_ns() - began
            init_rss_bytes = _rss_bytes()
            phases.check_cached(request, specs, self.session.context_tokens)
            first_ns = timers.once(self.session, self.session.run)
        self._phase_metrics = phases.metrics(request, specs, shapes)
        batch = request.batch_of(specs, shapes)
        return LoadReport(
            init_ns, first_ns, shapes, batch, base_rss_bytes, init_rss_bytes, guesses.warnings(specs, request)
        )

    def warm_up(self) -> list[int]:
        """Runs the model for `protocol.warmup_ms`, and returns the times that are to be stored."""
        times_ns = self._warm(self.session.run)
        self.rewarms = min(times_ns) <= LONG_INFERENCE_NS
        return timers.thinned(times_ns, UNCOUNTED_SAMPLES)

    def prepare(self, make: Callable[[], Run]) -> Run:
        """Makes and warms a second way to run the model. It may bring a pool of its own, which needs all the cores."""
        os.sched_setaffinity(0, self.setup.cpus)
        gc.set_threshold(50_000)  # Hooks and profiles are many small objects, which each collection would walk again.
        run = make()
        self._warm(run)
        return run

    def rewarm(self, run: Run) -> list[int]:
        """Refills the caches and wakes the pool after a stop. Every turn of every pass begins with it."""
        return timers.repeat(self.session, run, self.protocol.rewarm_ms * 1e6) if self.rewarms else []

    def measure(self, run: Run) -> list[int]:
        """The measured part of a turn. It returns each inference's time."""
        return timers.repeat(self.session, run, self.protocol.measure_ms * 1e6)

    def watch(self) -> threads.UsageWatch:
        """Starts to measure the CPU time and the preemption of what follows."""
        return threads.UsageWatch(len(self.setup.cpus))

    def _warm(self, run: Run) -> list[int]:
        since = threads.schedules()
        times_ns = timers.repeat(self.session, run, self.protocol.warmup_ms * 1e6)
        threads.pin_apart(self.setup.cpus, since)
        return times_ns

    def _first_outputs(self) -> object:
        """The outputs are read before the warm-up, so that a model with state has run just once."""
        from inferlap.target.trial.outputs import FirstOutputs

        try:
            return FirstOutputs.of(self._arrays, self.session.outputs(), self.session.context_tokens)
        except Exception as error:
            return UnreadableOutputs(explain(error))

    def _specs(self) -> Sequence[InputSpec]:
        reported = self.session.inputs()
        known = {spec.name: spec for spec in self.setup.specs}
        if known.keys() == {spec.name for spec in reported}:
            return self.setup.specs
        return [known.get(spec.name, spec) for spec in reported]

    @contextmanager
    def _advice(self, specs: Sequence[InputSpec], shapes: Mapping[str, Shape]) -> Iterator[None]:
        """Adds to a failure what was fed, and how to feed something else."""
        from inferlap.target.trial import inputs

        try:
            yield
        except Unsupported:
            raise
        except Exception as error:
            fed = ", ".join(f"{name} {list(shape)}" for name, shape in shapes.items())
            request = self.setup.backend_setup.request
            if warnings := guesses.warnings(specs, request):
                advice = ". ".join(warnings.values())
                if guessed := request.guessed(specs):
                    advice += f". In a sweep file, the shapes are {inputs.example(guessed, shapes)}"
            elif isinstance(error, ModelError):
                raise
            else:
                advice = "The model's `inputs` can set each one's shape, range, value or file."
            raise ModelError(f"{explain(error).rstrip('. ')}. It was fed {fed or 'nothing'}. {advice}") from error
