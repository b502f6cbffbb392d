"""Runs inside the emulated machine: counts a loop of known length with inferlap's code, and prints the findings."""

import ctypes
import json
import mmap
import os
import struct
import sys
import tempfile
import threading
import time
from contextlib import closing
from pathlib import Path

from inferlap.counters import system
from inferlap.counters.causes import Uncountable
from inferlap.counters.meter import SpanCounter
from inferlap.counters.probe import probe
from inferlap.counters.splitting import EventBatch
from inferlap.counters.trying import PROVIDERS

LONG, SHORT = 20_000_000, 1_000_000
NOBODY = 65534
PERF_EVENT_OPEN, PINNED = 241, 1 << 2

# subs x0, x0, #1; b.ne back; ret
code = mmap.mmap(-1, mmap.PAGESIZE, prot=mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC)
code.write(bytes.fromhex("000400f1 e1ffff54 c0035fd6"))
count_down = ctypes.CFUNCTYPE(None, ctypes.c_uint64)(ctypes.addressof(ctypes.c_char.from_buffer(code)))


def execute(instructions):
    count_down(instructions // 2)


def ask(*events):
    return probe([[event] for event in events], [], [0], {}).threaded


def counted(part, work):
    with closing(PROVIDERS[part.provider](part.events)) as counters:
        meter = SpanCounter(counters)
        meter.around(work)
        counts = meter.collect()[0]
        counters.verify()
    return dict(zip(part.events, counts, strict=False))


def on_two_threads(part):
    """As a runtime does it: the pool starts after the counters, and is still alive when they are read."""
    gate = threading.Barrier(2)

    def share():
        gate.wait()
        execute(LONG)
        gate.wait()

    with closing(PROVIDERS[part.provider](part.events)) as counters:
        meter = SpanCounter(counters)
        threading.Thread(target=lambda: (share(), gate.wait())).start()
        meter.around(share)
        counts = meter.collect()[0]
        gate.wait()
        counters.verify()
    return counts[0]


def step_counts(part):
    """A short step, and an empty one by itself and with the cost of reading left in."""
    with closing(PROVIDERS[part.provider](part.events)) as counters:
        meter = SpanCounter(counters)
        for _ in range(20):
            meter.around(lambda: execute(SHORT), place=0)
            meter.record(1, before := meter.mark(), after := meter.mark())
        sums = meter.collect()
    (_, _, start), (_, end, _) = before, after
    return {"short": sums[0][0] / 20, "empty": sums[1][0] / 20, "reading": end[0] - start[0]}


def instructions(provider, event):
    part = EventBatch(provider, (event,))
    one = counted(part, lambda: execute(LONG))[event]
    return {"one_thread": one, "two_threads": on_two_threads(part), **step_counts(part)}


def oversized():
    """QEMU has few events, so one of them is asked for under many names. IPC's two come first and last."""
    split = ask("perf::INSTRUCTIONS", *(f"perf_raw::r{8:0{digits}}" for digits in range(1, 11)), "perf::CYCLES")
    return [{"provider": part.provider, "counts": counted(part, lambda: execute(LONG))} for part in split.parts]


def take_every_counter():
    """Opens pinned system-wide events, which the kernel puts before any thread's: six of instructions, and cycles."""
    attrs = [struct.pack("IIQQQQQ16x", 4, 64, event, 0, 0, 0, PINNED) for event in (*[0x08] * 6, 0x11)]
    return [ctypes.CDLL(None).syscall(PERF_EVENT_OPEN, attr, -1, 0, -1, 0) for attr in attrs]


def evicted(provider, on_thread):
    """What a provider says when another profiler has had the PMU for one of two loops, on this thread or another."""

    def crowded():
        taken = take_every_counter()
        time.sleep(0.001)
        execute(LONG)
        for descriptor in taken:
            os.close(descriptor)

    with closing(PROVIDERS[provider](["perf::INSTRUCTIONS"])) as counters:
        execute(LONG)
        if on_thread:
            thread = threading.Thread(target=lambda: (time.sleep(0.1), crowded()))
            thread.start()
            thread.join()
        else:
            crowded()
        (count,) = counters.read()
        try:
            counters.verify()
        except Uncountable as error:
            return {"count": count, "reason": str(error)}
    return {"count": count, "reason": None}


def on_a_cluster():
    """Counts with the real PMU made to look like one of two, on a kernel that refuses a PMU in a generic event."""
    real, (pmu,) = system.DEVICES, system.core_pmus()
    system.DEVICES = Path(tempfile.mkdtemp())
    (system.DEVICES / pmu.name).symlink_to(pmu)
    (system.DEVICES / "other").mkdir()
    (system.DEVICES / "other/cpus").write_text("1")
    counts = counted(EventBatch("perf_event", ("perf::INSTRUCTIONS", "perf::CYCLES")), lambda: execute(LONG))
    system.DEVICES = real
    return counts


def verdicts(*events):
    return {event: vars(found) for event, found in ask(*events).support.items()}


def known_cpu():
    found = {
        "papi": instructions("papi", "PAPI_TOT_INS"),
        "perf_event": instructions("perf_event", "perf::INSTRUCTIONS"),
        "oversized": oversized(),
        "evicted": {
            f"{provider}, {where}": evicted(provider, where == "another thread")
            for provider in PROVIDERS
            for where in ("this thread", "another thread")
        },
        "cluster": on_a_cluster(),
        "root": verdicts("PAPI_TOT_INS", "INST_RETIRED", "PAPI_FP_OPS", "perf::NODE-LOADS", "L1D_CACHE_REFILL"),
    }
    os.seteuid(NOBODY)
    found["user"] = verdicts("perf::INSTRUCTIONS", "perf::INSTRUCTIONS:k")
    os.seteuid(0)
    Path("/proc/sys/kernel/perf_event_paranoid").write_text("3")
    found["paranoid_root"] = verdicts("PAPI_TOT_INS", "perf::INSTRUCTIONS")
    os.seteuid(NOBODY)
    found["paranoid_user"] = verdicts("perf::INSTRUCTIONS")
    return found


def unknown_cpu():
    return {
        "root": verdicts("PAPI_TOT_INS", "perf::INSTRUCTIONS"),
        "perf_event": instructions("perf_event", "perf::INSTRUCTIONS"),
        "oversized": oversized(),
    }


print("FINDINGS", json.dumps({"known": known_cpu, "unknown": unknown_cpu}[sys.argv[1]]()))
