"""Inside a trial: loads the model and takes turns. A pass that needs more subclasses `Runner`."""

import os
import resource
import zlib
from array import array
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from time import perf_counter_ns
from typing import Any

from numpy.typing import NDArray

from inferlap.backend import Backend, Metric, Ran, Session, Setup
from inferlap.errors import ModelError, Unsupported
from inferlap.graph import InputSpec, Shape
from inferlap.graph.guesses import shape_keys
from inferlap.job import Protocol
from inferlap.worker.trial import inputs, loops, outputs, threads
from inferlap.worker.trial.channel import explain
from inferlap.worker.trial.loops import Run
from inferlap.worker.trial.threads import Usage, Watch

LONG_INFERENCE_NS = 50e6
"""Above this, refilling the caches is too small a part of an inference to be worth a run of its own."""

_UNCOUNTED_SAMPLES = 50
"""Stored of a warm-up, or of one turn's re-warming."""


@dataclass(frozen=True)
class Order:
    """All that a trial is told."""

    backend: Backend
    setup: Setup
    protocol: Protocol
    cpus: tuple[int, ...]
    seed: int = 0
    specs: tuple[InputSpec, ...] = ()
    """From the static graph, which knows more about the inputs than a runtime tells."""


@dataclass(frozen=True)
class Loaded:
    init_ns: int
    first_ns: int
    shapes: Mapping[str, Shape]
    batch: int | None
    base_rss_bytes: int
    init_rss_bytes: int
    warnings: Mapping[str, str]


@dataclass(frozen=True)
class Timed:
    """One turn."""

    began_ns: int
    rewarm_ns: Sequence[int]
    measured_ns: Sequence[int]
    inferences: int
    """In the measured part. A sustained run may store fewer."""
    slowest_ns: int
    usage: Usage


@dataclass(frozen=True)
class Finished:
    ran: Ran
    metrics: Sequence[Metric]
    peak_rss_bytes: int
    cpus: list[int]
    os_threads: int
    nice: int
    cuda_visible_devices: str | None


def thinned(times_ns: list[int], most: int) -> list[int]:
    """At most that many, evenly spaced."""
    if len(times_ns) <= most:
        return times_ns
    return [times_ns[place * len(times_ns) // most] for place in range(most)]


def _rss_bytes() -> int:
    return int(Path("/proc/self/statm").read_bytes().split()[1]) * resource.getpagesize()


class Runner:
    """Made before the model is loaded, and so before the runtime has a thread."""

    session: Session

    def __init__(self, order: Order) -> None:
        self.order = order
        self.long = False
        self._arrays: Mapping[str, NDArray[Any]] = {}
        os.sched_setaffinity(0, order.cpus)

    def load(self) -> Loaded:
        """Opens the model, feeds it, and runs it once."""
        request = self.order.setup.request
        base_rss_bytes = _rss_bytes()
        began = perf_counter_ns()
        self.session = self.order.backend.open(self.order.setup)
        init_ns = perf_counter_ns() - began

        specs = self._specs()
        self._arrays = inputs.make(specs, request, self.order.seed)
        shapes = {name: values.shape for name, values in self._arrays.items()}
        with self._advice(specs, shapes):
            began = perf_counter_ns()
            self.session.feed(self._arrays)
            init_ns += perf_counter_ns() - began
            init_rss_bytes = _rss_bytes()
            first_ns = loops.once(self.session, self.session.run)
        self.long = first_ns > LONG_INFERENCE_NS
        batch = request.batch_of(specs, shapes)
        return Loaded(init_ns, first_ns, shapes, batch, base_rss_bytes, init_rss_bytes, self._guesses(specs))

    def answer(self) -> outputs.Answer | str:
        """The outputs, or why there are none. Asked before the warm-up, so that a model with state has run once."""
        digest = 0
        for values in self._arrays.values():
            data = repr(values.tolist()).encode() if values.dtype.kind == "O" else values.tobytes()
            digest = zlib.crc32(data, zlib.crc32(values.dtype.str.encode(), digest))
        try:
            return outputs.Answer.of(digest, self.session.outputs())
        except Exception as error:
            return explain(error)

    def warm_up(self) -> list[int]:
        times_ns = self._warm(self.session.run)
        self.long = min(times_ns) > LONG_INFERENCE_NS
        return thinned(times_ns, _UNCOUNTED_SAMPLES)

    def prepare(self, make: Callable[[], Run]) -> Run:
        """Makes and warms a second way to run the model. It may bring a pool of its own, which needs all the cores."""
        os.sched_setaffinity(0, self.order.cpus)
        run = make()
        self._warm(run)
        return run

    def _warm(self, run: Run) -> list[int]:
        since = threads.schedules()
        times_ns = loops.repeat(self.session, run, self.order.protocol.warmup_ms * 1e6)
        threads.pin_apart(self.order.cpus, since)
        return times_ns

    def rewarm(self, run: Run) -> list[int]:
        """Refills the caches and wakes the pool after a stop. Every turn of every pass begins with it."""
        return [] if self.long else loops.repeat(self.session, run, self.order.protocol.rewarm_ms * 1e6)

    def measure(self, run: Run) -> list[int]:
        """The measured part of a turn: each inference's time."""
        return loops.repeat(self.session, run, self.order.protocol.measure_ms * 1e6)

    def turn(self, most_samples: int) -> Timed:
        began_ns = perf_counter_ns()
        rewarm_ns = self.rewarm(self.session.run)
        watch = Watch(len(self.order.cpus))
        measured_ns = loops.repeat(self.session, self.session.run, self.order.protocol.measure_ms * 1e6, most_samples)
        usage = watch.stop()
        rewarm_ns = thinned(rewarm_ns, min(most_samples, _UNCOUNTED_SAMPLES))
        return Timed(began_ns, rewarm_ns, measured_ns, len(measured_ns), max(measured_ns), usage)

    def sustain(self, slices: int) -> list[Timed]:
        """Runs back to back for the protocol's duration, reported in slices."""
        protocol = self.order.protocol
        duration_ns = protocol.duration_secs * 1e9
        deadline = perf_counter_ns() + duration_ns
        timed: list[Timed] = []
        while (began_ns := perf_counter_ns()) < deadline or not timed:
            watch = Watch(len(self.order.cpus))
            times_ns = loops.repeat(self.session, self.session.run, duration_ns / slices)
            # An array takes a fifth of a list's memory, which would count towards the model's.
            kept_ns = array("q", thinned(times_ns, max(1, protocol.max_samples // slices)))
            timed.append(Timed(began_ns, (), kept_ns, len(times_ns), max(times_ns), watch.stop()))
        return timed

    def follow_rule(self, first_ns: int) -> tuple[list[int], Timed, str]:
        """A benchmark_model tool's warm-up after the first run, its measured loop, and why that ended."""
        protocol = self.order.protocol
        warmup_ns, _ = loops.by_rule(self.session, self.session.run, protocol, first_ns=first_ns)
        began_ns = perf_counter_ns()
        watch = Watch(len(self.order.cpus))
        times_ns, reason = loops.by_rule(self.session, self.session.run, protocol)
        return warmup_ns[1:], Timed(began_ns, (), times_ns, len(times_ns), max(times_ns), watch.stop()), reason

    def watched(self, method: str) -> tuple[Any, Usage]:
        watch = Watch(len(self.order.cpus))
        return getattr(self, method)(), watch.stop()

    def finish(self) -> Finished:
        # First, because asking the runtime what ran may take memory and threads.
        peak_rss_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        cpus, os_threads = threads.allowed_cpus(), len(threads.thread_ids())
        metrics = tuple(self.session.metrics())
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        ran = self.session.ran()
        ran = replace(ran, runtime_version=str(ran.runtime_version), ran_on=str(ran.ran_on))
        return Finished(ran, metrics, peak_rss_bytes, cpus, os_threads, os.nice(0), visible)

    def _specs(self) -> Sequence[InputSpec]:
        reported = self.session.inputs()
        known = {spec.name: spec for spec in self.order.specs}
        if known.keys() == {spec.name for spec in reported}:
            return self.order.specs
        return [known.get(spec.name, spec) for spec in reported]

    def _guesses(self, specs: Sequence[InputSpec]) -> dict[str, str]:
        request = self.order.setup.request
        warnings = {}
        if request.guessed(specs):
            warnings["shape"] = f"Free dimensions were guessed. Choose them: {' '.join(shape_keys(specs, request))}"
        if names := [spec.name for spec in specs if spec.use and spec.use.guessed and not request.fills(spec)]:
            warnings["value"] = f"The work depends on {', '.join(names)}, whose value was guessed. Give a `value`."
        return warnings

    @contextmanager
    def _advice(self, specs: Sequence[InputSpec], shapes: Mapping[str, Shape]) -> Iterator[None]:
        """Adds to a failure what was fed, and how to feed something else."""
        try:
            yield
        except Unsupported:
            raise
        except Exception as error:
            fed = ", ".join(f"{name} {list(shape)}" for name, shape in shapes.items())
            if guessed := self.order.setup.request.guessed(specs):
                advice = f"Free dimensions were guessed; add their true sizes: {inputs.example(guessed, shapes)}"
            elif isinstance(error, ModelError):
                raise
            else:
                advice = "The model's `inputs` can set each one's shape, range, value or file."
            raise ModelError(f"{explain(error).rstrip('. ')}. It was fed {fed or 'nothing'}. {advice}") from error
