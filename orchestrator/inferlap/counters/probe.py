"""Finds out what counts on this machine. It asks a new process, so that no driver or node ever loads libpapi."""

import os
import pickle
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from inferlap.counters.splitting import CountingPlan, EventSupport

_TIMEOUT_SECS = 60

# With this process's import path, no file in the working folder can stand in for a module.
_ANSWERING = f"import sys; sys.path[:] = sys.argv[1:]; import {__name__} as probe; probe.answer()"


@dataclass(frozen=True)
class ProbeAnswer:
    """How a set of events can be counted on some cores."""

    single: CountingPlan
    """How to count in a process with one thread."""
    threaded: CountingPlan
    """How to count in a process with several."""
    papi_version: str | None = None


@dataclass(frozen=True)
class _ProbeQuestion:
    figures: tuple[tuple[str, ...], ...]
    together: tuple[tuple[str, ...], ...]
    cpus: frozenset[int]
    env: tuple[tuple[str, str], ...]


def probe(
    figures: Sequence[Sequence[str]], together: Sequence[Sequence[str]], cpus: Sequence[int], env: Mapping[str, str]
) -> ProbeAnswer:
    """Finds how to count these figures on these cores. The answer is kept for as long as this process lives.

    A figure is a list of events, of which the first that counts is taken. Each list in `together` names events that
    should be counted in one trial. `env` is added to the environment in which they are tried.
    """
    frozen = tuple(map(tuple, figures)), tuple(map(tuple, together))
    return _ask(_ProbeQuestion(*frozen, frozenset(cpus), tuple(sorted(env.items()))))


@cache
def _ask(question: _ProbeQuestion) -> ProbeAnswer:
    # A libpapi that crashes or hangs must not take the kernel's own events with it.
    for with_papi in (True, False):
        try:
            done = subprocess.run(
                [sys.executable, "-c", _ANSWERING, *sys.path],
                input=pickle.dumps((question, with_papi)),
                env=os.environ | dict(question.env),
                capture_output=True,
                timeout=_TIMEOUT_SECS,
            )
        except (subprocess.TimeoutExpired, OSError) as error:
            fault = str(error)
            continue
        if done.returncode == 0:
            probed: ProbeAnswer = pickle.loads(done.stdout)
            return probed
        fault = done.stderr.decode(errors="replace").strip().rpartition("\n")[2] or f"status {done.returncode}"
    failed = EventSupport(reason=f"The process that tries the counters failed ({fault}). Run `inferlap doctor`.")
    nothing = CountingPlan({events[0]: failed for events in question.figures}, ())
    return ProbeAnswer(nothing, nothing)


def answer() -> None:
    """Runs in the new process: reads a question from standard input, and writes the answer to standard output."""
    from inferlap.counters import papi, trying

    question, with_papi = pickle.load(sys.stdin.buffer)
    providers = [name for name in trying.PROVIDERS if with_papi or name != papi.Papi.name]
    os.sched_setaffinity(0, question.cpus)
    with os.fdopen(os.dup(1), "wb") as reply:
        os.dup2(2, 1)  # libpapi prints.
        single, threaded = (
            trying.arrange(question.figures, question.together, threaded=threaded, providers=providers)
            for threaded in (False, True)
        )
        pickle.dump(ProbeAnswer(single, threaded, papi.version() if with_papi else None), reply)
