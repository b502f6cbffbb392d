"""Each cause of a missing count has its own reason. tests/pmu makes the ones that need a PMU on an emulated one."""

import errno
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from inferlap.counters import causes, system
from support import missing, missing_hardware

ASK = """
import json, os, sys
from inferlap.counters.probe import probe
probed = probe([word.split(",") for word in sys.argv[1:]], [], [min(os.sched_getaffinity(0))], {})
print(json.dumps(probed, default=vars))
"""
CLOCK, PRESET, CYCLES = "perf::TASK-CLOCK", "PAPI_TOT_INS", "perf::CYCLES"
BASIC = ("perf::CACHE-MISSES", CYCLES, "perf::STALLED-CYCLES-BACKEND", "perf::INSTRUCTIONS", "perf::BRANCHES")


def ask(*figures, env=None, prefix=(), threads="single"):
    command = [*prefix, sys.executable, "-c", ASK, *figures]
    done = subprocess.run(command, env=os.environ | (env or {}), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Event does not exist" not in done.stdout
    return json.loads(done.stdout)[threads]


def reasons(*figures, **options):
    return {event: found["reason"] for event, found in ask(*figures, **options)["support"].items()}


@pytest.fixture
def plain_user():
    """Another user id, which keeps only the right to read a checkout under root's home."""
    if os.geteuid() == 0 and shutil.which("setpriv"):
        rights = ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
        return ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", *rights]
    return [] if os.geteuid() else missing_hardware("setpriv")


@pytest.fixture
def defined_preset(tmp_path):
    """The environment in which PAPI_SP_OPS is defined for this CPU and PAPI_FP_OPS is not."""
    (tmp_path / "presets.csv").write_text(f"CPU,{default_pmu()}\nPRESET,PAPI_SP_OPS,NOT_DERIVED,perf::INSTRUCTIONS\n")
    return {"PAPI_CSV_EVENT_FILE": str(tmp_path / "presets.csv")}


def default_pmu():
    if not shutil.which("papi_component_avail"):
        missing("papi-tools")
    listed = subprocess.run(["papi_component_avail"], capture_output=True, text=True).stdout
    names = listed.partition("PMUs supported:")[2].partition("\n\n")[0].replace(",", " ").split()
    return next(name for name in names if name not in ("perf", "perf_raw", "ix86arch"))


def test_papi_is_preferred_until_there_are_threads_that_it_cannot_follow(libpapi, no_pmu):
    assert ask(CLOCK)["parts"] == [{"provider": "papi", "events": [CLOCK]}]
    assert ask(CLOCK, threads="threaded")["parts"] == [{"provider": "perf_event", "events": [CLOCK]}]


def test_papi_follows_threads_where_there_is_a_pmu(libpapi, pretend_pmu):
    assert ask(CYCLES, env=pretend_pmu, threads="threaded")["parts"] == [{"provider": "papi", "events": [CYCLES]}]


def test_event_that_only_papi_knows_is_refused_with_threads_that_it_cannot_follow(libpapi, no_pmu):
    event = f"{CLOCK}:mh=1"
    assert reasons(event) == {event: None}
    assert reasons(event, threads="threaded") == {event: causes.THREADS}


def test_misspelt_native_event_gets_the_nearest_name(libpapi):
    assert reasons("PAPX_TOT_INS")["PAPX_TOT_INS"] == causes.misspelt("Did you mean PAPI_TOT_INS?")


def test_preset_that_this_cpu_lacks(libpapi, defined_preset):
    assert reasons("PAPI_FP_OPS", env=defined_preset)["PAPI_FP_OPS"].startswith(causes.NO_PRESET)


def test_the_preset_that_this_cpu_has_is_picked(libpapi, defined_preset, pretend_pmu):
    parts = ask("PAPI_FP_OPS,PAPI_SP_OPS", env=defined_preset | pretend_pmu)["parts"]
    assert parts == [{"provider": "papi", "events": ["PAPI_SP_OPS"]}]


def test_no_pmu(libpapi, no_pmu, defined_preset):
    assert reasons(CYCLES, "PAPI_SP_OPS", env=defined_preset) == {CYCLES: causes.NO_PMU, "PAPI_SP_OPS": causes.NO_PMU}


def test_pmu_that_lacks_the_event(no_pmu, mounted, sysfs):
    prefix = mounted(sysfs({"cpu/type": 4}), system.DEVICES)
    assert reasons(CYCLES, prefix=prefix) == {CYCLES: causes.NOT_ON_PMU}


def test_cpu_that_libpfm_does_not_know(libpapi):
    found = ask(PRESET, CLOCK, env={"LIBPFM_FORCE_PMU": "perf"})
    assert found["support"][PRESET]["reason"].startswith("PAPI does not know this CPU")
    assert found["parts"] == [{"provider": "perf_event", "events": [CLOCK]}]


def test_no_libpapi(counting, without_libpapi):
    found = ask(PRESET, CLOCK, env=without_libpapi)
    assert found["support"][PRESET]["reason"].startswith(causes.NO_LIBPAPI)
    assert found["parts"] == [{"provider": "perf_event", "events": [CLOCK]}]


def test_libpapi_that_crashes_leaves_the_kernels_events(counting, compiled):
    library = Path(compiled("libpapi", "-shared", "-fPIC"))
    library.rename(library.with_suffix(".so"))
    found = ask(PRESET, CLOCK, env={"LD_LIBRARY_PATH": str(library.parent)})
    assert "libpapi crashed" in found["support"][PRESET]["reason"]
    assert found["parts"] == [{"provider": "perf_event", "events": [CLOCK]}]


def test_kernel_counting_as_a_plain_user(counting, plain_user):
    if system.setting("perf_event_paranoid") != 2:
        missing_hardware("perf_event_paranoid at 2")
    inside = ("perf::CONTEXT-SWITCHES", "perf::CPU-MIGRATIONS", "perf::PAGE-FAULTS:k")
    assert reasons(CLOCK, *inside, prefix=plain_user) == {CLOCK: None} | dict.fromkeys(inside, causes.KERNEL_COUNTING)


def test_paranoid_3_stops_papi_even_for_root(libpapi, mounted, pretend_pmu, tmp_path):
    (tmp_path / "level").write_text("3\n")
    prefix = mounted(tmp_path / "level", "/proc/sys/kernel/perf_event_paranoid")
    assert reasons(PRESET, CLOCK, prefix=prefix) == {PRESET: causes.PARANOID, CLOCK: None}
    denied = pretend_pmu | {"PRETEND_ERRNO": str(errno.EACCES)}
    assert reasons(CLOCK, prefix=prefix, env=denied) == {CLOCK: causes.PARANOID}


def test_seccomp(libpapi, compiled, defined_preset):
    found = reasons(CLOCK, CYCLES, "PAPI_SP_OPS", prefix=[compiled("confined")], env=defined_preset)
    assert set(found.values()) == {causes.SECCOMP}


def test_kernel_without_perf_events(pretend_pmu):
    assert reasons(CLOCK, env=pretend_pmu | {"PRETEND_ERRNO": str(errno.ENOSYS)}) == {CLOCK: causes.NO_PERF_EVENTS}


@pytest.mark.parametrize("provider", ["papi", "perf_event"])
def test_too_many_are_split_with_ratios_together(provider, libpapi, pretend_pmu, without_libpapi):
    env = pretend_pmu | {"PRETEND_COUNTERS": "3"} | ({} if provider == "papi" else without_libpapi)
    parts = ask(*BASIC, env=env)["parts"]
    assert {part["provider"] for part in parts} == {provider}
    assert sorted(sorted(part["events"]) for part in parts) == [
        ["perf::BRANCHES", "perf::CACHE-MISSES"],
        [CYCLES, "perf::INSTRUCTIONS", "perf::STALLED-CYCLES-BACKEND"],
    ]


def test_multiplexed_count_is_refused(pretend_pmu, without_libpapi):
    assert reasons(CYCLES, env=pretend_pmu | without_libpapi | {"PRETEND_SHARED": "1"}) == {CYCLES: causes.too_many()}


def test_dead_event_gives_way_to_a_live_one(pretend_pmu):
    env = pretend_pmu | {"PRETEND_DEAD": "0"}
    assert ask(CYCLES, env=env)["support"][CYCLES]["silent"]
    assert list(ask(f"{CYCLES},perf::REF-CYCLES", env=env)["support"]) == ["perf::REF-CYCLES"]


def test_cores_of_two_kinds(counting, mounted, sysfs):
    first = min(os.sched_getaffinity(0))
    devices = sysfs({"cpu_core/cpus": first, "cpu_core/type": 4, "cpu_atom/cpus": f"{first}-63", "cpu_atom/type": 8})
    assert reasons(CYCLES, CLOCK, prefix=mounted(devices, system.DEVICES)) == {CYCLES: causes.MIXED_CORES, CLOCK: None}
