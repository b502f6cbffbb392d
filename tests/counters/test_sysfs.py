"""CPUs with several kinds of core, and files that cannot be read, on invented sysfs trees."""

import errno
import os
from pathlib import Path

import pytest

from inferlap.counters import causes, core_kinds, dram, names, system
from inferlap.counters.causes import Uncountable


def pmu(name, number, cpus, **events):
    files = {"type": number, "cpus": cpus, "format/event": "config:0-15"}
    files |= {f"events/{event}": f"event={code:#06x}" for event, code in events.items()}
    return {f"{name}/{file}": text for file, text in files.items()}


COMMON = {"cpu_cycles": 0x11, "inst_retired": 0x08, "l1d_cache_refill": 0x03, "pc_write_retired": 0x0C}
PHONE = (
    pmu("armv8_cortex_a55", 8, "0-3", **COMMON)
    | pmu("armv8_cortex_a78", 9, "4-6", **COMMON, br_retired=0x21, ll_cache_miss_rd=0x37)
    | pmu("armv8_cortex_x1", 10, "7", **COMMON)
)
INTEL = pmu("cpu_core", 4, "0-3", **{"cpu-cycles": 0x3C}) | pmu("cpu_atom", 10, "4-7", **{"cpu-cycles": 0x3C})
CONTROLLERS = {
    f"uncore_imc_{number}/{file}": text
    for number in (0, 1)
    for file, text in {
        "type": 20 + number,
        "cpumask": 0,
        "format/event": "config:0-7",
        **{f"events/cas_count_{way}": "event=4" for way in ("read", "write")},
        **{f"events/cas_count_{way}.scale": 64 for way in ("read", "write")},
        **{f"events/cas_count_{way}.unit": "Bytes" for way in ("read", "write")},
    }.items()
}
FAILURES = (errno.EAGAIN, errno.EBUSY, errno.EACCES)


@pytest.fixture
def machine(sysfs, monkeypatch):
    def become(tree, cpus):
        monkeypatch.setattr(system, "DEVICES", sysfs(tree))
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(cpus))
        return system.DEVICES

    return become


def opened(event):
    encoding = core_kinds.on_own_pmu(names.encode(names.check(event)))
    return encoding.type, encoding.config


@pytest.mark.parametrize(
    ("tree", "cpus", "event", "expected"),
    [
        (PHONE, [0, 1], "cycles", (8, 0x11)),
        (PHONE, [4, 5], "cpu-cycles:k", (9, 0x11)),
        (PHONE, [7], "instructions", (10, 0x08)),
        (PHONE, [0], "branches", (8, 0x0C)),
        (PHONE, [4], "branches", (9, 0x21)),
        (PHONE, [4], "LLC-load-misses", (9, 0x37)),
        (PHONE, [4], "r1b", (9, 0x1B)),
        (PHONE, [4], "node-loads", (names.CACHE, 9 << 32 | 6)),
        (PHONE, [0, 7], "task-clock", (names.SOFTWARE, 1)),
        (INTEL, [0], "cycles", (names.HARDWARE, 4 << 32)),
        (INTEL, [4], "instructions", (names.HARDWARE, 10 << 32 | 1)),
        (INTEL, [4], "r01c2", (10, 0x1C2)),
        (pmu("armv8_cortex_a72", 8, "0-3", **COMMON), [0], "instructions", (names.HARDWARE, 1)),
    ],
)
def test_an_event_goes_to_the_pmu_of_its_cores(machine, tree, cpus, event, expected):
    machine(tree, cpus)
    assert opened(event) == expected


def test_cores_of_two_tiers_are_refused(machine):
    machine(PHONE, [6, 7])
    with pytest.raises(Uncountable, match="several kinds"):
        opened("cycles")


def break_only(patch, broken, code):
    """Makes reading one file, or listing one folder, fail."""

    def failing(real, path_of):
        def call(first, *rest):
            if path_of(first) == broken:
                raise OSError(code, os.strerror(code), str(broken))
            return real(first, *rest)

        return call

    patch.setattr(os, "read", failing(os.read, lambda descriptor: Path(f"/proc/self/fd/{descriptor}").readlink()))
    patch.setattr(Path, "iterdir", failing(Path.iterdir, Path))


@pytest.mark.parametrize("code", FAILURES)
def test_a_file_that_fails_costs_only_the_events_that_need_it_and_is_named(machine, code):
    devices = machine(PHONE | CONTROLLERS, [4])
    uses = {"cycles": lambda: opened("cycles"), "dram": lambda: dram.channels(devices)}
    sound, lost = {name: use() for name, use in uses.items()}, {name: set() for name in uses}
    for broken in devices.rglob("*"):
        with pytest.MonkeyPatch.context() as patch:
            break_only(patch, broken, code)
            for name, use in uses.items():
                try:
                    assert use() == sound[name]
                except Uncountable as error:
                    lost[name].add(str(error).partition(" cannot be read")[0].removeprefix(f"{devices}/"))
    own = ("cpus", "type", "events", "events/cpu_cycles", "format/event")
    assert lost["cycles"] == {f"armv8_cortex_a78/{file}" for file in own}
    assert lost["dram"] == {*CONTROLLERS, "uncore_imc_0/events", "uncore_imc_1/events"}


@pytest.mark.parametrize("code", FAILURES)
@pytest.mark.parametrize(
    "broken",
    [system.DEVICES, "/proc/sys/kernel/nmi_watchdog", "/proc/sys/kernel/perf_event_paranoid", "/proc/self/status"],
)
def test_a_reason_is_given_whatever_cannot_be_read(monkeypatch, broken, code):
    break_only(monkeypatch, Path(broken).resolve(), code)
    assert causes.refused(errno.ENOSPC).startswith("The PMU has too few")
    assert causes.refused(errno.ENOENT) in (causes.NO_PMU, causes.NOT_ON_PMU)
    assert causes.refused(errno.EPERM, kernel=True) in (causes.KERNEL_COUNTING, causes.SECCOMP)
    assert "perf_event" in causes.refused(errno.EACCES)


@pytest.fixture
def two_clusters(mounted, sysfs):
    """Gives the words that run a command on a machine whose real cores are all of its second kind."""
    tree = pmu("little", 8, "4096-4099", **COMMON) | pmu("big", 9, "0-4095", **COMMON) | CONTROLLERS
    return mounted(sysfs(tree), system.DEVICES)


@pytest.mark.slow
def test_a_cluster_counts_on_a_kernel_before_6_6(inferlap, two_clusters, pretend_pmu, without_libpapi):
    env = pretend_pmu | without_libpapi | {"PRETEND_OLD_ARM": "1"}
    swept = inferlap.sweep("model=mlp", "counters=cycles,ref-cycles", env=env, prefix=two_clusters)
    totals = {row["event"]: row for row in swept["counters"] if row["op_index"] is None}
    assert totals["perf::CYCLES"]["value"] > 0
    assert totals["perf::REF-CYCLES"]["reason"] == causes.NOT_ON_PMU


@pytest.mark.slow
def test_run_and_doctor_outlive_files_that_cannot_be_read(inferlap, counting, two_clusters, compiled):
    library = compiled("unreadable", "-shared", "-fPIC", "-ldl")
    env = {"LD_PRELOAD": library, "UNREADABLE": f"{system.DEVICES}/", "UNREADABLE_ERRNO": str(errno.EAGAIN)}
    swept = inferlap.sweep("model=mlp", "counters=memory", env=env, prefix=two_clusters)
    totals = {row["event"]: row for row in swept["counters"] if row["op_index"] is None}
    assert totals.pop("perf::PAGE-FAULTS")["value"] is not None
    assert totals
    assert all("/cpus cannot be read" in row["reason"] for row in totals.values())
    found = {each["name"]: each for each in inferlap.json("doctor", env=env, prefix=two_clusters)["counters"]}
    assert found["perf::TASK-CLOCK"]["ok"]
    assert all("cannot be read" in found[name]["advice"] for name in ("perf::CYCLES", "DRAM traffic"))
