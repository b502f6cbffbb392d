"""The method, through the command."""

import itertools
import json
from collections import defaultdict

import numpy as np
import pytest
from scipy import stats

from support import warning

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def swept(module_inferlap):
    return module_inferlap.sweep("model=mlp", "backend=litert,onnxruntime", "protocol.rounds=4", "protocol.turns=5")


def turn_medians_us(swept, case_id):
    rounds = {trial["trial_id"]: trial["round"] for trial in swept["trials"]}
    turns = defaultdict(list)
    for sample in swept["samples"]:
        if sample["case_id"] == case_id and sample["phase"] == "measured":
            turns[rounds[sample["trial_id"]], sample["turn"]].append(sample["time_ns"] / 1000)
    return {key: np.median(times) for key, times in turns.items()}


def metric(swept, name):
    return [row["value"] for row in swept["metrics"] if row["name"] == name]


def test_each_round_is_a_fresh_process_per_case(swept):
    trials = swept["trials"]
    assert len({trial["pid"] for trial in trials}) == len(trials) == 8
    assert {(trial["kind"], trial["status"], trial["cuda_visible_devices"]) for trial in trials} == {
        ("timing", "ok", "")
    }
    assert len({tuple(trial["cpus"]) for trial in trials}) == 1


def test_turns_alternate_and_never_overlap(swept):
    turns = sorted(swept["turns"], key=lambda turn: turn["start_ns"])
    assert len(turns) == 40
    assert all(a["start_ns"] + a["wall_ns"] <= b["start_ns"] for a, b in itertools.pairwise(turns))
    pairs = list(zip(turns[::2], turns[1::2], strict=True))
    assert all(a["turn"] == b["turn"] and a["case_id"] != b["case_id"] for a, b in pairs)
    assert len({a["case_id"] for a, _ in pairs}) == 2, "the order is random"


def test_quiet_follows_from_the_reference_and_preemption_alone(swept):
    for turn in swept["turns"]:
        memory = turn["memory_ns"] is None or turn["memory_ns"] <= 1.3 * turn["memory_floor_ns"]
        core = turn["reference_ns"] <= 1.05 * turn["floor_ns"]
        assert turn["quiet"] == (core and memory and turn["preempted_share"] <= 0.02)


def test_the_summary_can_be_computed_again(swept):
    for row in swept["summary"]:
        phases = defaultdict(list)
        for sample in swept["samples"]:
            if sample["case_id"] == row["case_id"]:
                phases[sample["phase"]].append(sample["time_ns"] / 1000)
        measured = np.array(phases["measured"])
        turns = [turn for turn in swept["turns"] if turn["case_id"] == row["case_id"]]
        unslowed = {turn["trial_id"] for turn in turns if turn["quiet"] and turn["at_full_clock"]}
        medians_us = turn_medians_us(swept, row["case_id"])
        bests = sorted(min(medians_us[number, turn] for turn in range(5)) for number in range(4))
        believed = min(len(unslowed), sum(bests <= np.median(measured)))
        expected = {
            "count": len(measured),
            "min_us": measured.min(),
            "max_us": measured.max(),
            "mean_us": measured.mean(),
            "std_us": measured.std(),
            "p50_us": np.percentile(measured, 50),
            "p99_us": np.percentile(measured, 99),
            "first_us": np.median(phases["first"]),
            "warmup_us": np.mean(phases["warmup"]),
            "latency_us": bests[max(0, believed - 1) // 3],
            "quiet_share": np.mean([turn["quiet"] for turn in turns]),
        }
        assert {name: row[name] for name in expected} == pytest.approx(expected)
        assert len(phases["first"]) == 4 and phases["rewarm"]
        assert row["latency_low_us"] <= row["latency_us"] / 1.045
        assert row["latency_high_us"] >= row["latency_us"] * 1.045
        assert row["latency_low_projected"] == (row["latency_low_us"] < row["min_us"])
        assert bool(warning(row, "projected")) == bool(row["latency_low_projected"] and warning(row, "noisy"))


def test_the_ratio_can_be_computed_again(swept):
    base, other = swept["summary"]
    a, b = turn_medians_us(swept, base["case_id"]), turn_medians_us(swept, other["case_id"])
    logs = [np.median([np.log(b[number, turn] / a[number, turn]) for turn in range(5)]) for number in range(4)]
    low, high = stats.ttest_1samp(logs, 0).confidence_interval()
    assert other["baseline_id"] == base["case_id"]
    assert [other["ratio"], other["ratio_low"], other["ratio_high"]] == pytest.approx(
        np.exp([np.mean(logs), low, high])
    )


def test_one_model_in_two_formats_passes_the_output_check(swept):
    assert swept["summary"][1]["outputs_match"] is True
    assert swept["summary"][1]["output_error"] < 1e-5


def test_waiting_trials_are_stopped_and_import_nothing_heavy(affine):
    swept = affine("backend.quirk=spies", "batch=1,2")
    assert metric(swept, "siblings") == [1, 1]
    assert metric(swept, "awake_siblings") == metric(swept, "heavy_modules") == [0, 0]
    assert metric(swept, "rows_per_s") == [pytest.approx(r["batch"] / r["latency_us"] * 1e6) for r in swept["summary"]]


def test_a_fast_but_wrong_case_is_flagged(affine):
    swept = affine("backend.quirk=none,harmless,wrong")
    assert [row["outputs_match"] for row in swept["summary"]] == [None, True, False]
    assert [warning(row, "outputs") is not None for row in swept["summary"]] == [False, False, True]
    assert "outputs" in swept.stdout


def test_a_reset_is_outside_the_timed_region(affine):
    swept = affine("backend.quirk=slow_reset")
    assert swept.row["min_us"] < 20_000 <= min(turn["wall_ns"] for turn in swept["turns"]) / 1000


def test_max_secs_cuts_turns_then_rounds(affine):
    swept = affine("backend.nap_us=0,60000", "protocol.max_secs=1.2", "protocol.rounds=10", "protocol.turns=2")
    slow = swept["summary"][1]
    assert 1 <= slow["rounds"] < 10 and "max_secs" in slow["stop_reason"]
    assert slow["count"] == slow["rounds"], "one turn a round, of one inference"
    assert not [s for s in swept["samples"] if s["case_id"] == slow["case_id"] and s["phase"] == "rewarm"]
    assert slow["ratio"] > 10


def test_stored_samples_are_capped(affine):
    swept = affine("protocol.max_samples=4", "protocol.measure_ms=50")
    assert [trial["count"] for trial in swept["trials"]] == [4, 4]
    assert all("cap of 2 samples" in trial["stop_reason"] for trial in swept["trials"])


def test_a_timeout_counts_a_trials_own_time_and_not_its_waiting(affine):
    naps = ",".join(str(100_000 + n) for n in range(6))
    swept = affine(f"backend.nap_us={naps}", "protocol.timeout_secs=2", "protocol.rounds=1", "protocol.turns=3")
    assert sum(trial["wall_ns"] for trial in swept["trials"]) > 2e9
    assert {row["status"] for row in swept["summary"]} == {"ok"}


def test_sustained_is_one_process_and_shows_a_slowdown(affine):
    swept = affine("protocol=sustained", "protocol.duration_secs=1.5", "backend.nap_us=10000", "backend.quirk=heats")
    (trial,) = swept["trials"]
    assert trial["wall_ns"] > 1.5e9 and "duration_secs" in trial["stop_reason"]
    assert "slower than the first" in warning(swept.row, "slowed")


@pytest.mark.parametrize(
    ("words", "count", "reason"),
    [
        ("protocol=tflite protocol.num_runs=7 protocol.min_secs=0", range(7, 8), "reached num_runs=7"),
        ("protocol=tflite protocol.num_runs=1 protocol.min_secs=0.5", range(3, 51), "min_secs=0.5"),
        ("protocol=tflite protocol.num_runs=1000 protocol.max_secs=0.1", range(1, 11), "max_secs=0.1"),
        ("protocol=tensorflow protocol.num_runs=5", range(5, 6), "max_num_runs=5"),
        ("protocol=tensorflow protocol.max_secs=0.1", range(1, 11), "max_time=0.1"),
    ],
)
def test_the_benchmark_model_stopping_rules(affine, words, count, reason):
    row = affine(*words.split(), "backend.nap_us=10000", "protocol.warmup_min_secs=0").row
    assert row["count"] in count and reason in row["stop_reason"]
    assert row["latency_us"] == pytest.approx(row["mean_us"])


def test_cases_on_an_exclusive_device_run_alone_and_say_so(affine):
    rows = affine("backend.quirk=exclusive", "batch=1,2")["summary"]
    assert len({row["cohort_id"] for row in rows}) == 2
    assert all(warning(row, "unpaired") and row["baseline_id"] in (None, row["case_id"]) for row in rows)


def test_hooks_without_a_graph_give_operator_rows(affine):
    swept = affine("profile=true", "backend.nap_us=2000")
    product, nap = swept["ops"]
    assert (product["op_index"], product["macs"], nap["op_index"], nap["op_type"]) == (0, 4, 1, "Sleep")
    assert product["time_us"] < 2000 <= nap["time_us"]
    assert metric(swept, "ops_sum_us") == [pytest.approx(product["time_us"] + nap["time_us"])]
    assert metric(swept, "ops_plain_us")[0] >= 2000
    assert {sample["trial_id"] for sample in swept["samples"]} == {
        trial["trial_id"] for trial in swept["trials"] if trial["kind"] == "timing"
    }
    assert json.loads(swept.row["input_shapes"]) == {"x": [1, 2]}


def test_a_step_that_never_ran_has_no_time(affine):
    product, fused, removed, untaken, _ = affine("profile=true", "backend.graph=true")["ops"]
    assert product["time_us"] > 0 and fused["fused_into"] == 0
    assert all(row["time_us"] is None and "did not run" in row["reason"] for row in (removed, untaken))


def test_a_boards_clock_is_not_taken_for_the_profiled_time(affine):
    swept = affine("profile=true", "backend.quirk=remote")
    assert (metric(swept, "ops_plain_us"), metric(swept, "ops_hooked_us")) == ([7], [None])


def test_a_stall_is_the_maximum_even_where_samples_are_thinned(affine):
    words = ("protocol=sustained", "protocol.duration_secs=1", "protocol.max_samples=100", "protocol.warmup_ms=0")
    row = affine(*words, "backend.quirk=stalls").row
    assert row["count"] <= 100 and "thinned" in row["stop_reason"]
    assert row["max_us"] >= 400_000 and row["ratio"] is None


def test_sleeping_is_no_preemption(affine):
    swept = affine("backend.nap_us=20000", "protocol.turns=5")
    assert min(turn["preempted_share"] for turn in swept["turns"]) < 0.5
