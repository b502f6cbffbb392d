import pytest

from inferlap.counters import causes
from inferlap.target.machine.sysfs import CPUS, ROOT

pytestmark = pytest.mark.slow
SYSFS = ROOT / CPUS


def findings(inferlap, **options):
    topics = inferlap.json("doctor", **options)
    assert list(topics) == ["machine", "noise", "runtimes", "devices", "counters"]
    found = {each["name"]: each for topic in topics.values() for each in topic}
    assert all(each["ok"] == (each["advice"] is None) for each in found.values())
    return found


def test_it_tells_what_counts_and_what_runs(inferlap, counting):
    found = findings(inferlap)
    assert all(found[name]["ok"] for name in ("perf::TASK-CLOCK", "litert", "onnxruntime", "cpu"))
    assert all(0 <= each["value"] <= 1 for name, each in found.items() if name.startswith("core "))
    assert found["PMU"]["ok"] or found["perf::CYCLES"]["advice"] == causes.NO_PMU


def test_it_advises_on_a_container_without_libpapi(inferlap, counting, compiled, without_libpapi):
    printed = inferlap(
        "doctor", prefix=["nice", compiled("confined")], env=without_libpapi | {"COLUMNS": "9999"}
    ).stdout
    assert printed.count(causes.SECCOMP) == 1
    assert "apt install libpapi-dev" in printed
    assert "without `nice`" in printed


def test_it_advises_on_the_governor_and_leaves_it(inferlap, mounted, tmp_path):
    cores = tmp_path / "cores"
    governors = [cores / core.name / "cpufreq/scaling_governor" for core in SYSFS.glob("cpu[0-9]*")]
    for governor in governors:
        governor.parent.mkdir(parents=True)
        governor.write_text("powersave\n")
        for name in ("scaling_cur_freq", "scaling_min_freq", "scaling_max_freq"):
            governor.with_name(name).write_text("1000000\n")
    found = findings(inferlap, prefix=mounted(cores, SYSFS))["governor"]
    assert found["detail"] == "powersave"
    assert "performance" in found["advice"]
    assert {governor.read_text() for governor in governors} == {"powersave\n"}
