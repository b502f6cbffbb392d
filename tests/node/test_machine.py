"""The choice of cores, their locks, the parts of a cohort, and the reference."""

import os
import threading
import time
from contextlib import closing
from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st

from inferlap.errors import Unsupported
from inferlap.node import crowding
from inferlap.target.machine import locks, topology
from inferlap.target.machine.reference import Reference
from inferlap.target.machine.topology import Core
from support import missing_hardware

PHONE = [Core(cpu, str(cpu), 0, speed) for cpu, speed in enumerate([400] * 4 + [850] * 3 + [1024])]
SERVER = [Core(cpu, str(cpu % 4), cpu % 4 // 2, 3000) for cpu in range(8)]


@pytest.mark.parametrize(
    ("cores", "wanted", "threads", "cpus"),
    [
        (PHONE, "auto", 2, (7, 6)),
        (PHONE, "big", -1, (7, 6, 5, 4)),
        (PHONE, "little", 2, (3, 2)),
        (PHONE, "0,4-5", 8, (5, 4, 0)),
        (SERVER, "auto", 2, (7, 6)),
        (SERVER, "auto", 5, (7, 6, 5, 4, 3)),
        ([Core(cpu, str(cpu // 2)) for cpu in range(4)], "big", 2, (3, 1)),
    ],
)
def test_cores_are_fast_distinct_and_near(cores, wanted, threads, cpus):
    assert topology.choose(cores, wanted, threads) == (cpus, len(cpus) if threads == -1 else threads)


@pytest.mark.parametrize("wanted", ["little", "6-9"])
def test_cores_that_are_not_there(wanted):
    with pytest.raises(Unsupported, match=f"cores={wanted}"):
        topology.choose(SERVER, wanted, 1)


def test_cores_that_share_a_physical_one_are_of_another_kind():
    assert topology.kinds(SERVER, (7, 6, 3)) == ["3000/2", "3000/1", "3000/2"]
    assert len(set(topology.kinds(PHONE, (7, 6, 5, 0)))) == 3


@given(st.lists(st.integers(1, 100), min_size=1, max_size=8), st.integers(1, 300))
def test_parts_fit_in_memory_and_lose_no_case(needs, free):
    parts = crowding.split(needs, free)
    assert parts[0][0] == 0
    assert sorted(place for part in parts for place in part if place) == list(range(1, len(needs)))
    assert all(len(part) == 1 or (part[0] == 0 and sum(needs[place] for place in part) <= free) for part in parts)


def test_a_second_sweep_waits_for_shared_cores_only():
    events = []

    def second():
        with locks.cores_held([1, 2], lambda: events.append("waits")):
            events.append("holds")

    with locks.cores_held([0, 1], pytest.fail):
        with locks.cores_held([3], pytest.fail):
            thread = threading.Thread(target=second)
            thread.start()
        while not events:
            time.sleep(0.01)
        events.append("released")
    thread.join()
    assert events == ["waits", "released", "holds"]


@pytest.mark.slow
def test_a_folder_that_cannot_hold_locks_is_named_with_the_way_out(inferlap):
    (inferlap.folder / "file").touch()
    assert "Set INFERLAP_LOCK_DIR" in inferlap("doctor", env={"INFERLAP_LOCK_DIR": "file"}, status=1).stderr


def test_the_reference_runs_on_all_cores_at_once(monkeypatch):
    if len(cpus := sorted(os.sched_getaffinity(0))[:2]) < 2:
        missing_hardware("two cores")
    together, places = threading.Barrier(2, timeout=60), []

    def timed(kernel):
        if isinstance(kernel, partial):  # The arithmetic.
            together.wait()
        places.append(os.sched_getaffinity(0))
        return min(places[-1]) + 1

    monkeypatch.setattr("inferlap.target.machine.reference._time_ns", timed)
    with closing(Reference()) as reference:
        reading = reference.read(cpus)
    assert reading.compute_ns == (reading.memory_ns, reading.handover_ns) == tuple(cpu + 1 for cpu in cpus)
    assert {len(each) for each in places} == {1}
