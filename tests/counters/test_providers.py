"""The providers against what the kernel reports by other means. Each test counts in a fresh process."""

import json
import shutil
import subprocess
import sys

import pytest

from inferlap.counters import system
from inferlap.counters.meter import Meter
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


class Costly:
    """Each reading costs 7."""

    count = 0

    def read(self):
        self.count += 7
        return [self.count]

    def work(self, amount):
        self.count += amount


def test_meter_takes_off_the_cost_of_each_reading():
    counters = Costly()
    meter = Meter(counters)
    for place, amount in [(0, 100), (1, 0), (0, 20)]:
        meter.around(lambda amount=amount: counters.work(amount), place)
    assert {place: sums[0] for place, sums in meter.collect().items()} == {0: 120, 1: 0}
    assert meter.collect() == {}
