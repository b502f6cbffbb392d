"""Cores, locks, memory and heat, on invented machines."""

import os
import threading
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from inferlap.errors import Unsupported
from inferlap.worker import crowding, locks, machine, reference, topology
from inferlap.worker.machine import Climate
from inferlap.worker.topology import Core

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


def test_sysfs_is_read(tmp_path):
    files = {"cpu_capacity": "512", "topology/thread_siblings_list": "2-3", "node1/x": ""}
    for index, facts in enumerate([(1, "Data", "32K"), (1, "Instruction", "64K"), (2, "Unified", "1024K")]):
        files |= {
            f"cache/index{index}/{name}": fact for name, fact in zip(("level", "type", "size"), facts, strict=True)
        }
    for name, text in files.items():
        (tmp_path / "cpu2" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "cpu2" / name).write_text(f"{text}\n")
    assert topology.usable_cores(tmp_path, [2]) == [Core(2, "2-3", 1, 512)]
    assert [(each.name, each.size_bytes) for each in topology.caches(2, tmp_path)] == [("L1", 2**15), ("L2", 2**20)]


@pytest.mark.parametrize(
    ("later", "sign"),
    [
        (Climate(limit_mhz=1500), "1500 MHz"),
        (Climate(limit_mhz=2400, throttle_events=3), "thermal throttling"),
        (Climate(limit_mhz=2400, temperature_c=86, too_hot=True), "86 °C"),
    ],
)
def test_throttling_is_noticed(later, sign):
    cool = Climate(cpu_mhz=600, limit_mhz=2400, temperature_c=50)
    assert sign in machine.throttling([cool, later])
    assert machine.throttling([cool, cool]) is None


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


def test_a_noisy_run_keeps_the_cached_floor_until_it_expires():
    def run(*readings):
        floor = reference.Floor("an invented CPU", [0])
        for reading in readings:
            floor.add(reading)
        floor.save()
        return floor.ns

    assert (run(100, 101), run(160, 170), run(160)) == (100, 100, 100)
    long_ago = time.time() - reference.FLOOR_LIFETIME_SECS - 1
    for path in reference.cache_folder("floors").iterdir():
        os.utime(path, (long_ago, long_ago))
    assert run(160, 170) == 160
