"""The counter pass, through the command."""

import json
import os
import re

import pytest

from inferlap.counters import causes, system
from inferlap.passes.counters import counting as counters
from inferlap.passes.steps import NOT_RUN
from support import missing_hardware

pytestmark = pytest.mark.slow

CLOCK, FAULTS = "perf::TASK-CLOCK", "perf::PAGE-FAULTS"


def totals(swept, case=None):
    rows = [row for row in swept["counters"] if row["op_index"] is None and case in (None, row["case_id"])]
    return {row["event"]: row for row in rows}


def by_operator(swept, event, case=None):
    rows = [row for row in swept["counters"] if row["event"] == event and case in (None, row["case_id"])]
    return {row["op_index"]: row for row in rows if row["op_index"] is not None}


def metrics(swept, case=None):
    rows = [row for row in swept["metrics"] if row["kind"] == "counters" and case in (None, row["case_id"])]
    return {row["name"]: row for row in rows}


@pytest.fixture(scope="module")
def three_sets(module_inferlap, counting):
    return module_inferlap.sweep("model=mlp", "backend=litert", "counters=basic,flops,software", "profile=true")


def test_every_event_has_a_value_or_a_reason_and_the_timing_is_kept(three_sets):
    assert three_sets.row["status"] == "ok"
    assert three_sets.row["latency_us"] > 0
    assert len(totals(three_sets)) == 8
    assert all((row["value"] is None) != (row["reason"] is None) for row in three_sets["counters"])
    assert all(row["provider"] and row["wall_ns"] is not None for row in three_sets["counters"] if not row["reason"])


def test_each_operator_has_a_task_clock(three_sets):
    clocks = by_operator(three_sets, CLOCK)
    assert sorted(clocks) == sorted(op["op_index"] for op in three_sets["ops"])
    assert all(row["value"] is not None and row["unit"] == "ns" for row in clocks.values())
    assert clocks[0]["value"] > 0


def test_run_prints_a_summary_and_show_the_operators(three_sets, module_inferlap):
    assert re.search(rf"Counters of the whole model.*\nmodel .*{CLOCK}.*\nmlp ", three_sets.stdout)
    assert "FULLY_CONNECTED" not in three_sets.stdout and "show --ops" in three_sets.stdout
    printed = module_inferlap("show", three_sets.out, "--ops").stdout
    table = printed[printed.index("Counters of mlp") :]
    assert re.search(rf"{CLOCK} .* FLOPs +MACs", table)
    assert re.search(r"Sum .* 109,184\n +Total .* 109,184", table)
    assert "Event does not exist" not in printed + three_sets.stdout


def test_listed_events_that_cannot_be_used_each_get_their_own_reason(inferlap, no_pmu):
    swept = inferlap.sweep("model=mlp", "counters=PAPI_FP_OPS,perf::STALLED-CYCLES-FRONTEND,NO_SUCH_EVENT")
    found = totals(swept)
    assert swept.row["latency_us"] > 0
    assert [row["value"] for row in found.values()] == [None] * 3
    assert found["perf::STALLED-CYCLES-FRONTEND"]["reason"] == causes.NO_PMU
    assert causes.NO_PMU in found["PAPI_FP_OPS"]["reason"]
    assert found["NO_SUCH_EVENT"]["reason"] != causes.NO_PMU


def test_misspelt_event_is_a_config_error(inferlap):
    assert "Did you mean perf::CYCLES?" in inferlap("run", "model=mlp", "counters=perf::CYCELS", status=2).stderr


def test_task_clock_covers_the_worker_threads(inferlap, counting):
    if len(os.sched_getaffinity(0)) < 2:
        missing_hardware("two cores")
    words = ("model=mobilenet_v1", "backend=litert,onnxruntime", "threads=2", "counters=software")
    swept = inferlap.sweep(*words, "protocol.rounds=1", "protocol.turns=8")
    assert len(swept["summary"]) == 2
    for row in swept["summary"]:
        cpu_ns = metrics(swept, row["case_id"])["counters_cpu_ns"]["value"]
        total = totals(swept, row["case_id"])[CLOCK]
        # The counter runs on while a hypervisor has the core, which the scheduler's clocks leave out.
        assert 0.9 * cpu_ns < total["value"] < 1.05 * 2 * total["wall_ns"]


def test_backend_without_hooks_says_why(inferlap, counting):
    swept = inferlap.sweep("model=mlp", "backend=onnxruntime", "counters=software")
    assert totals(swept)[CLOCK]["value"] > 0
    (reason,) = {row["reason"] for row in by_operator(swept, CLOCK).values()}
    assert "callback" in reason
    assert "Only the whole model is counted" in inferlap("show", swept.out, "--ops").stdout


def test_without_libpapi_the_kernel_counts(inferlap, counting, without_libpapi):
    found = totals(inferlap.sweep("model=mlp", f"counters={CLOCK},PAPI_TOT_INS", env=without_libpapi))
    assert (found[CLOCK]["provider"], found[CLOCK]["value"] > 0) == ("perf_event", True)
    assert found["PAPI_TOT_INS"]["reason"].startswith(causes.NO_LIBPAPI)


def test_split_set_with_a_dead_event(inferlap, pretend_pmu):
    env = pretend_pmu | {"PRETEND_COUNTERS": "3", "PRETEND_DEAD": "7"}
    swept = inferlap.sweep("model=mlp", "counters=basic", env=env)
    found = totals(swept)
    assert [trial["status"] for trial in swept["trials"] if trial["kind"] == "counters"] == ["ok", "ok"]
    assert found.pop("perf::STALLED-CYCLES-FRONTEND")["reason"] == causes.DEAD
    assert all(row["value"] > 0 for row in found.values())
    assert (
        found["perf::CYCLES"]["wall_ns"]
        == found["perf::INSTRUCTIONS"]["wall_ns"]
        != found["perf::CACHE-MISSES"]["wall_ns"]
    )
    assert "IPC" in swept.stdout
    assert "per 1000" not in swept.stdout, "its two events were counted in different trials"


def test_a_count_that_an_eviction_froze_is_null(inferlap, libpapi, pretend_pmu):
    swept = inferlap.sweep("model=mlp", "counters=perf::CYCLES", env=pretend_pmu | {"PRETEND_EVICTED": "100"})
    assert swept.row["status"] == "ok"
    assert [(row["value"], row["reason"]) for row in swept["counters"]] == [(None, causes.too_many())]


class TestDram:
    def test_without_any_counter_it_is_null(self, inferlap, no_pmu):
        found = metrics(inferlap.sweep("model=mlp", "counters=memory"))
        assert len(found) == 6
        assert all(row["value"] is None and "no memory controller" in row["note"] for row in found.values())

    def test_misses_give_a_labelled_lower_bound(self, inferlap, no_pmu, pretend_pmu):
        swept = inferlap.sweep("model=mlp", "counters=memory", env=pretend_pmu)
        found, misses = metrics(swept), totals(swept)["perf::LLC-LOAD-MISSES"]
        read_bytes = misses["value"] * swept["hosts"][0]["cache_line_bytes"]
        assert found["dram_read_bytes"]["value"] == pytest.approx(read_bytes)
        assert found["dram_read_bytes_per_s"]["value"] == pytest.approx(1e9 * read_bytes / misses["wall_ns"])
        assert found["dram_read_peak_bytes_per_s"]["value"] >= found["dram_read_bytes_per_s"]["value"]
        assert all(row["note"].startswith("A lower bound") for row in found.values())
        assert re.search(r"dram_read_bytes.*\nmlp .* at least", swept.stdout)

    def test_memory_controller(self, inferlap, counting, mounted, sysfs):
        """The invented controller is the kernel's CPU clock: it reads 64 bytes a nanosecond, and writes none."""
        files = {"type": 1, "cpumask": 0, "format/event": "config:0-7"}
        for name, number in (("cas_count_read", 0), ("cas_count_write", 9)):
            files |= {
                f"events/{name}": f"event={number}",
                f"events/{name}.scale": 64 / 2**20,
                f"events/{name}.unit": "MiB",
            }
        devices = sysfs({f"uncore_imc_0/{name}": text for name, text in files.items()})
        found = metrics(inferlap.sweep("model=mlp", "counters=memory", prefix=mounted(devices, system.DEVICES)))
        assert found["dram_read_bytes_per_s"]["value"] == pytest.approx(64e9, rel=0.5)
        assert found["dram_write_bytes_per_s"]["value"] == 0
        assert "lower bound" not in found["dram_read_bytes"]["note"]


@pytest.fixture(scope="module")
def toy(module_inferlap, plugin, counting):
    """A sweep whose two steps fault in 10 and 30 pages, and each quirk's case id."""
    (module_inferlap.folder / "m.affine").write_text("[[1]]")
    quirks = "backend.quirk=plain,slow_reset,passing_thread,crashing_hooks,remote"
    words = ("model=m.affine", "backend.pages=10", "backend.graph=true", quirks, "counters=software")
    swept = module_inferlap.sweep(*words, env=plugin)
    assert {row["status"] for row in swept["summary"]} == {"ok"}
    return swept, {json.loads(row["axes"])["backend.quirk"]: row["case_id"] for row in swept["summary"]}


@pytest.mark.parametrize("quirk", ["plain", "slow_reset", "passing_thread", "crashing_hooks"])
def test_known_work_is_counted_per_inference(toy, quirk):
    swept, ids = toy
    assert totals(swept, ids[quirk])[FAULTS]["value"] == pytest.approx(40, abs=6)


def test_steps_go_to_their_operators(toy):
    swept, ids = toy
    rows = by_operator(swept, FAULTS, ids["plain"])
    assert [rows[0]["value"], rows[max(rows)]["value"]] == pytest.approx([10, 30], abs=1)
    assert [rows[index]["reason"] for index in (1, 2, 3)] == [counters.FUSED, NOT_RUN, NOT_RUN]


def test_papi_gives_way_to_a_thread_that_it_missed(toy, libpapi, no_pmu):
    swept, ids = toy
    assert [totals(swept, ids[quirk])[CLOCK]["provider"] for quirk in ("plain", "passing_thread")] == [
        "papi",
        "perf_event",
    ]


def test_hooks_that_crash_cost_only_the_operators(toy):
    swept, ids = toy
    assert all(
        "hooked run failed" in row["reason"] for row in by_operator(swept, FAULTS, ids["crashing_hooks"]).values()
    )
    assert by_operator(swept, FAULTS, ids["crashing_hooks"])


def test_the_nodes_counts_are_not_given_for_a_board(toy):
    swept, ids = toy
    assert totals(swept, ids["remote"])[CLOCK]["reason"] == causes.REMOTE
