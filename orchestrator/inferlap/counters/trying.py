"""Finds what counts by trying each event: PAPI lists many that it cannot add, and some that it adds read 0."""

import ctypes
import mmap
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cache

from inferlap.counters import causes, core_kinds, names
from inferlap.counters.causes import Uncountable
from inferlap.counters.papi import Papi
from inferlap.counters.perf_event import PerfEvent
from inferlap.counters.provider import CounterProvider
from inferlap.counters.splitting import CountingPlan, EventBatch, EventSupport, choose, split

PROVIDERS: dict[str, type[CounterProvider]] = {Papi.name: Papi, PerfEvent.name: PerfEvent}
"""The ways to count, by name, with the preferred one first."""

_WORKLOAD_BYTES = 4 << 20
_ODD_STRIDE_BYTES = 4096 + 64


@dataclass(frozen=True)
class _WorkloadOutcome:
    """What came of counting the known workload: the events that read 0, or the reason why none was counted."""

    zeros: frozenset[str] = frozenset()
    follows_threads: bool = False
    reason: str | None = None


def arrange(
    figures: Sequence[Sequence[str]],
    together: Sequence[Sequence[str]] = (),
    *,
    threaded: bool,
    providers: Sequence[str] = tuple(PROVIDERS),
) -> CountingPlan:
    """Finds how to count these figures on this thread's cores, in a process that has other threads or has none."""
    chosen = choose(figures, lambda event: _support(event, threaded, providers))

    def fits(part: EventBatch) -> bool:
        tried = _try(part)
        return not tried.reason and all(chosen[event].silent or names.is_software(event) for event in tried.zeros)

    return split(chosen, together, fits)


def _support(event: str, threaded: bool, providers: Sequence[str]) -> EventSupport:
    if not names.is_software(event):
        try:
            core_kinds.own_pmu()
        except Uncountable as error:
            return EventSupport(reason=str(error))
    reason = "libpapi crashed, and only PAPI knows this event. Check it with `papi_component_avail`."
    counting, silent = [], []
    for provider in providers:
        if provider == PerfEvent.name and names.encode(event) is None:
            continue
        tried = _try(EventBatch(provider, (event,)))
        if tried.reason or (threaded and not tried.follows_threads):
            reason = tried.reason or causes.THREADS
        elif tried.zeros and not names.may_be_zero(event):
            silent.append(provider)
        else:
            counting.append(provider)
    if counting or silent:
        return EventSupport(tuple(counting or silent), silent=not counting)
    return EventSupport(reason=reason)


@cache
def _try(part: EventBatch) -> _WorkloadOutcome:
    try:
        with closing(PROVIDERS[part.provider](part.events)) as counters:
            before = counters.read()
            _known_workload()
            after = counters.read()
            counters.verify()
    except Uncountable as error:
        return _WorkloadOutcome(reason=str(error))
    zeros = (event for event, start, end in zip(part.events, before, after, strict=True) if start == end)
    return _WorkloadOutcome(frozenset(zeros), counters.follows_threads)


def _known_workload() -> None:
    """Branches, faults pages in, misses caches and TLBs, and computes in both precisions."""
    single = ctypes.CDLL(None).fdimf
    single.argtypes, single.restype = (ctypes.c_float, ctypes.c_float), ctypes.c_float
    with mmap.mmap(-1, _WORKLOAD_BYTES) as memory:
        for place in range(0, _WORKLOAD_BYTES, _ODD_STRIDE_BYTES):
            memory[place] = int(single(memory[place] * 0.5 + 2.0, 1.0))
