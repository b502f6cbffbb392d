"""The providers against what the kernel reports by other means. Each test counts in a fresh process."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from inferlap.counters import causes, system
from support import missing, missing_hardware

COUNT = """
import json, mmap, resource, sys, threading, time
from inferlap.counters.trying import PROVIDERS

def work():
    with mmap.mmap(-1, 500 * mmap.PAGESIZE) as memory:
        memory[::mmap.PAGESIZE] = bytes(500)
    for _ in range(20):
        time.sleep(0.0005)

def usage():
    used = resource.getrusage(resource.RUSAGE_SELF)
    return used.ru_minflt + used.ru_majflt, used.ru_nvcsw + used.ru_nivcsw

counters = PROVIDERS[sys.argv[1]](sys.argv[3:])
start, before = usage(), counters.read()
threads = [threading.Thread(target=work) for _ in range(int(sys.argv[2]))]
[thread.start() for thread in threads], work(), [thread.join() for thread in threads]
after, end = counters.read(), usage()
counters.verify()
print(json.dumps([[b - a for a, b in zip(*pair)] for pair in ((before, after), (start, end))]))
"""


def count(provider, threads, *events):
    command = [sys.executable, "-c", COUNT, provider, str(threads), *events]
    done = subprocess.run(command, capture_output=True, text=True)
    if "perf_event_paranoid=1" in done.stderr:
        missing_hardware("the right to count in the kernel")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize(("provider", "threads"), [("papi", 0), ("perf_event", 0), ("perf_event", 2)])
def test_page_faults_agree_with_getrusage(provider, threads, libpapi):
    (_, counted), (faults, _) = count(provider, threads, "perf::TASK-CLOCK", "perf::PAGE-FAULTS")
    assert counted >= 500 * (1 + threads)
    assert counted == pytest.approx(faults, rel=0.05)


@pytest.mark.parametrize("provider", ["papi", "perf_event"])
def test_context_switches_are_not_a_false_zero(provider, libpapi):
    (counted,), (_, switches) = count(provider, 0, "perf::CONTEXT-SWITCHES")
    assert 0 < switches / 2 <= counted <= switches


LOOP = """
import mmap, sys
from inferlap.counters.trying import PROVIDERS

counters = PROVIDERS[sys.argv[1]]([sys.argv[2]])
for _ in range(int(sys.argv[3])):
    sum(range(50_000))
    with mmap.mmap(-1, 100 * mmap.PAGESIZE) as memory:
        memory[::mmap.PAGESIZE] = bytes(100)
print(counters.read()[0])
"""


@pytest.mark.slow
@pytest.mark.parametrize("provider", ["papi", "perf_event"])
@pytest.mark.parametrize("event", ["page-faults", "instructions"])
def test_counts_agree_with_perf_stat(provider, event, libpapi):
    if not shutil.which("perf"):
        missing("perf (linux-perf)")
    if event == "instructions" and len(system.core_pmus()) != 1:
        missing_hardware("a PMU, and cores of one kind")

    def both(rounds):
        loop = [sys.executable, "-c", LOOP, provider, f"perf::{event.upper()}", str(rounds)]
        done = subprocess.run(["perf", "stat", "-x,", "-e", f"{event}:u", *loop], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return int(done.stdout), int(done.stderr.splitlines()[-1].split(",")[0])

    (ours, theirs), (_, start_up) = both(200), both(0)
    assert ours == pytest.approx(theirs - start_up, rel=0.02)


EVICTED = """
import os, sys, threading
from inferlap.counters.causes import Uncountable
from inferlap.counters.papi import Papi

counters = Papi(sys.argv[1:])
thread = threading.Thread(target=sum, args=[range(500_000)])
thread.start(), sum(range(500_000)), thread.join()
counts = [counters.read() for _ in range(30)]
assert len(counts[-1]) == len(sys.argv[1:]) and all(counts[0])
try:
    counters.verify()
except Uncountable as error:
    print(error, end="")
"""


@pytest.mark.parametrize("events", [["perf::CYCLES"], ["perf::CYCLES", "perf::TASK-CLOCK", "perf::INSTRUCTIONS"]])
@pytest.mark.parametrize("eviction", [{}, {"PRETEND_EVICTED": "30"}, {"PRETEND_EVICTED_THREADS": "1"}], ids=str)
def test_papi_refuses_counts_that_an_eviction_froze(events, eviction, libpapi, pretend_pmu):
    command = [sys.executable, "-c", EVICTED, *events]
    done = subprocess.run(command, env=os.environ | pretend_pmu | eviction, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout == (causes.too_many() if eviction else "")
