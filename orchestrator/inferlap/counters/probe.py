"""Asks a process of its own what counts here, so that libpapi is never loaded in a driver or a node."""

import os
import pickle
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from inferlap.counters.splitting import Split, Support

_TIMEOUT_SECS = 60


@dataclass(frozen=True)
class Probed:
    single: Split
    """For a process with one thread."""
    threaded: Split
    papi_version: str | None = None


@dataclass(frozen=True)
class _Question:
    figures: tuple[tuple[str, ...], ...]
    together: tuple[tuple[str, ...], ...]
    cpus: frozenset[int]
    env: tuple[tuple[str, str], ...]


def probe(
    figures: Sequence[Sequence[str]], together: Sequence[Sequence[str]], cpus: Sequence[int], env: Mapping[str, str]
) -> Probed:
    """How to count these figures on these cores. The answer is kept for as long as this process lives."""
    frozen = tuple(map(tuple, figures)), tuple(map(tuple, together))
    return _ask(_Question(*frozen, frozenset(cpus), tuple(sorted(env.items()))))


@cache
def _ask(question: _Question) -> Probed:
    # A libpapi that crashes or hangs must not take the kernel's own events with it.
    for with_papi in (True, False):
        try:
            done = subprocess.run(
                [sys.executable, "-P", "-c", f"import {__name__} as probe; probe.answer()"],
                input=pickle.dumps((question, with_papi)),
                env=os.environ | dict(question.env),
                capture_output=True,
                timeout=_TIMEOUT_SECS,
            )
        except (subprocess.TimeoutExpired, OSError) as error:
            fault = str(error)
            continue
        if done.returncode == 0:
            probed: Probed = pickle.loads(done.stdout)
            return probed
        fault = done.stderr.decode(errors="replace").strip().rpartition("\n")[2] or f"status {done.returncode}"
    failed = Support(reason=f"The process that tries the counters failed ({fault}). Run `inferlap doctor`.")
    nothing = Split({events[0]: failed for events in question.figures}, ())
    return Probed(nothing, nothing)


def answer() -> None:
    """The other process's half."""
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
        pickle.dump(Probed(single, threaded, papi.version() if with_papi else None), reply)
