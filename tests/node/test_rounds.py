"""The stopping rules, the estimate and the warnings, on a target that replays invented turns."""

import numpy as np
import pytest

import inferlap
from inferlap.measuring import witness
from inferlap.measuring.events import CaseFailed
from inferlap.node.node import Node
from inferlap.sweep.pairing import pair
from inferlap.target.faults import Fault
from inferlap.target.rounds import Receipt
from node.replay import ReplayTarget, Turn, measure
from support import warning

SWEEP = ("model=mlp", "backend=litert", "profile=false")


@pytest.fixture(autouse=True)
def no_earlier_floors(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))


def turns(time_ns, count=16, **facts):
    return [Turn((time_ns - 1, time_ns, time_ns + 1), **facts)] * count


def calm(trial, number):
    return turns(1000 * batch(trial))


def busy(trial, number):
    """A sibling thread is always at work."""
    return turns(1500 * batch(trial), reference_ns=180)


def batch(trial):
    return trial.setup.backend_setup.request.batch or 1


def rows(script, *words, **target):
    (cohort,) = inferlap.plan(*SWEEP, *words).cohorts
    return measure(cohort, ReplayTarget(script, **target))["summary"]


def compared(script, *words):
    (cohort,) = pair([*SWEEP, "batch=1,2", *words]).plan.cohorts
    return measure(cohort, ReplayTarget(script))["summary"][1]


def test_a_quiet_run_stops_after_its_least_rounds():
    one, two = rows(calm, "batch=1,2")
    assert [(row["latency_us"], row["rounds"], row["warnings"]) for row in (one, two)] == [(1, 10, []), (2, 10, [])]
    assert (one["estimate"], one["stop_reason"], two["ratio"]) == ("fastest", "took its 10 rounds", 2)
    assert (one["latency_low_us"], one["latency_high_us"]) == pytest.approx((0.956, 1.046), abs=0.001)
    assert one["latency_low_projected"] is True


def test_only_the_case_that_has_not_settled_takes_more_rounds():
    def script(trial, number):
        return (calm if batch(trial) == 1 or number in (3, 11, 14) else busy)(trial, number)

    one, two = rows(script, "batch=1,2")
    assert (one["rounds"], two["rounds"], two["stop_reason"]) == (10, 15, "settled after 15 rounds")
    assert (two["latency_us"], two["p50_us"], two["estimate"]) == (2, 3, one["estimate"])
    assert warning(two, "noisy") is None and "Noise slows the two unequally" in warning(two, "quotient")


@pytest.mark.parametrize(
    ("words", "rounds", "reason"),
    [
        ("", 40, "reached protocol.max_rounds=40"),
        ("protocol.settle_secs=2", 12, "reached protocol.settle_secs=2"),
        ("protocol.rounds=4", 4, "reached protocol.rounds=4"),
        ("protocol.max_secs=1", 6, "reached protocol.max_secs=1"),
    ],
)
def test_a_run_that_never_settles_ends_at_a_bound_and_says_that_it_projects(words, rounds, reason):
    rows(calm)
    (row,) = rows(busy, *words.split())
    assert (row["rounds"], row["stop_reason"], row["latency_us"]) == (rounds, reason, 1.5)
    assert row["latency_low_us"] < 1 and "projection" in warning(row, "projected")
    assert "dedicated cores" in warning(row, "noisy")


def test_each_kind_of_noise_gets_its_own_advice():
    def advice(**facts):
        (row,) = rows(lambda trial, number: turns(1500, **facts), "protocol.rounds=5", l2_bytes=1)
        return warning(row, "noisy")

    assert advice() is None
    assert "Stop them" in advice(preempted_share=0.5)
    assert "stream through memory" in advice(memory_ns=200)
    (scattered,) = rows(lambda trial, number: turns(1000 + 200 * number), "protocol.rounds=5")
    assert "differ among themselves. To give it more tries, raise `protocol.rounds`" in warning(scattered, "noisy")


def test_slow_memory_does_not_concern_a_model_that_fits_in_a_cores_cache():
    rows(calm)
    (row,) = rows(lambda trial, number: turns(1000, memory_ns=500))
    assert row["warnings"] == []


def test_two_virtual_cores_on_one_physical_core_do_not_give_the_latency():
    """Each core alone looked quiet to version 0.2.0, which then took these, the slowest turns, for the undisturbed."""
    (row,) = rows(lambda trial, number: turns(11_700, 2) + turns(6_800, 14, reference_ns=130), "threads=2")
    assert row["latency_us"] == 6.8


def near(trial, number):
    return turns(7_500)


def apart(trial, number):
    return turns(11_000, handover_ns=260)


def test_cores_that_are_seldom_near_are_named_and_delay_nothing():
    assert [rows(apart, "threads=2")[0]["warnings"] for _ in range(5)] == [[]] * 5
    assert rows(near, "threads=2")[0]["warnings"] == []
    (row,) = rows(apart, "threads=2")
    assert "2.6× as long" in warning(row, "apart") and (row["rounds"], len(row["warnings"])) == (10, 1)
    (row,) = rows(lambda trial, number: turns(16_000, handover_ns=260, reference_ns=150), "threads=2")
    assert warning(row, "apart") is None


def test_a_virtual_machines_first_runs_say_that_distant_cores_may_come_nearer():
    found = [warning(rows(apart, "threads=2", virtualisation="VM")[0], "apart") for _ in range(9)]
    assert all("4.0× as long to read each other's data" in each for each in found[:8]) and found[8] is None


def test_near_cores_need_no_earlier_run():
    assert rows(near, "threads=2", virtualisation="VM")[0]["warnings"] == []


def test_cores_that_are_often_near_are_waited_for():
    rows(near, "threads=2")
    target = ReplayTarget(lambda trial, number: (apart if number < 20 else near)(trial, number))
    (row,) = measure(inferlap.plan(*SWEEP, "threads=2").cohorts[0], target)["summary"]
    assert (row["latency_us"], row["p50_us"], row["stop_reason"]) == (7.5, 11, "settled after 23 rounds")
    assert target.rested_secs == pytest.approx(11 * 0.3) and warning(row, "apart") and not warning(row, "noisy")


def test_cores_that_stay_apart_give_an_interval_that_holds_their_time_when_near():
    rows(near, "threads=2")
    (row,) = rows(apart, "threads=2")
    assert (row["latency_us"], row["rounds"], row["stop_reason"]) == (11, 28, "reached protocol.settle_secs=10")
    assert row["latency_low_us"] < 7.5 and "kept the cores apart" in warning(row, "noisy") and warning(row, "projected")


def test_a_comparison_does_not_wait_for_near_cores():
    rows(near, "threads=2")
    target = ReplayTarget(apart)
    _, row = measure(pair([*SWEEP, "batch=1,2", "threads=2"]).plan.cohorts[0], target)["summary"]
    assert (row["verdict"], row["rounds"], target.rested_secs) == ("pass", 10, 0)


def test_a_clock_that_is_mostly_a_little_low_does_not_give_the_latency_and_delays_nothing():
    rows(calm)
    (row,) = rows(lambda trial, number: turns(1000) if number == 4 else turns(1035, reference_ns=103.5))
    assert (row["latency_us"], row["rounds"], row["warnings"]) == (1, 10, [])


def test_a_short_boost_of_the_clock_gives_neither_the_latency_nor_later_runs_floor():
    def boosted(factor):
        return lambda trial, number: turns(int(1000 * factor), reference_ns=100 * factor) if number < 2 else turns(1000)

    rows(calm), rows(calm)
    assert rows(boosted(0.96))[0]["latency_us"] == 1
    assert warning(rows(boosted(0.8))[0], "noisy")
    assert [(row["latency_us"], row["warnings"]) for row in rows(calm)] == [(1, [])]


def test_a_few_lucky_runs_are_outvoted():
    for _ in range(3):
        rows(lambda trial, number: turns(800, reference_ns=80), "protocol.rounds=1")
    assert [bool(rows(calm, "protocol.rounds=1")[0]["warnings"][1:]) for _ in range(15)] == [True] * 13 + [False] * 2


def test_processes_that_were_much_faster_than_the_rest_keep_a_latency_in_doubt():
    (row,) = rows(lambda trial, number: turns(1000 if number < 2 else 1300), "protocol.rounds=10")
    assert row["latency_low_us"] <= 1 and "differ among themselves" in warning(row, "noisy")


def test_a_floor_holds_for_one_clock_limit_and_for_a_day(monkeypatch):
    def is_noisy(limit_mhz):
        return bool(warning(rows(busy, "protocol.rounds=5", limit_mhz=limit_mhz)[0], "noisy"))

    for _ in range(3):
        rows(calm, limit_mhz=2400)
    assert [is_noisy(2400) for _ in range(10)] == [True] * 10, "noisy runs do not wear the floor away"
    assert not is_noisy(1500)
    tomorrow = witness.time.time() + witness.FLOOR_LIFETIME_SECS + 1
    monkeypatch.setattr(witness.time, "time", lambda: tomorrow)
    assert not is_noisy(2400)


@pytest.mark.slow
def test_a_quotient_is_checked_against_the_baselines_stored_row(tmp_path, monkeypatch):
    """The ninth case is in a second cohort, where everything is slower and the reference does not show it."""

    def script(trial, number):
        return turns(batch(trial) * (1300 if len(target.rounds) > 10 else 1000))

    target = ReplayTarget(script)
    monkeypatch.setattr("inferlap.executors.local.Node", lambda **_: Node(target=target))
    found = inferlap.run(*SWEEP, "batch=range(1,10)", f"out={tmp_path / 'out'}").summary.to_pylist()
    assert [warning(row, "quotient") is not None for row in found] == [False] * 8 + [True]
    assert "11.7× the baseline's, but the paired ratio is 9×" in warning(found[-1], "quotient")


def test_an_accelerator_gets_the_same_kind_of_estimate_without_the_reference():
    rows(calm)
    (row,) = rows(busy, accelerator=True)
    assert (row["estimate"], row["rounds"]) == ("fastest", 10)
    assert [each.partition(":")[0] for each in row["warnings"]] == ["accelerator"]


def test_a_model_that_warms_slowly_gets_a_longer_rewarming():
    def script(trial, number):
        """The first six inferences after a stop are slow, and 5 ms hold one."""
        times_ns = []
        while sum(times_ns[:-1]) < trial.setup.protocol.rewarm_ms * 1e6:
            times_ns.append(6_500_000 if len(times_ns) < 6 else 5_000_000)
        lengths.append(len(times_ns) - 1)
        return [Turn((times_ns[-1] - (times_ns[-1] > 5e6) * 400_000,), rewarm_ns=tuple(times_ns[:-1]))] * 16

    lengths = []
    (row,) = rows(script)
    assert lengths == [1, 4, 18] + [6] * 7
    assert row["latency_us"] == row["p50_us"] == 5000


def test_a_case_that_fails_in_round_three_leaves_and_the_others_go_on():
    def script(trial, number):
        return Fault("failed", "It broke.", output=b"its words") if (batch(trial), number) == (2, 2) else calm(trial, 0)

    told, target = [], ReplayTarget(script)
    tables = measure(inferlap.plan(*SWEEP, "batch=1,2,3").cohorts[0], target, told.append)
    one, two, three = tables["summary"]
    assert (two["status"], two["error"], two["latency_us"], two["ratio"]) == ("failed", "It broke.", None, None)
    assert (one["rounds"], three["rounds"], three["ratio"]) == (10, 10, pytest.approx(3))
    assert [len(each.trials) for each in target.rounds] == [3] * 3 + [2] * 7
    assert told[3] == CaseFailed(two["case_id"], "failed", "It broke."), "it is told before round four begins"
    assert [trial["status"] for trial in tables["trials"] if trial["case_id"] == two["case_id"]] == [
        "ok",
        "ok",
        "failed",
    ]


def test_without_its_baseline_a_case_has_no_ratio_and_says_why():
    _, row = rows(lambda trial, number: Fault("timeout", "No.") if batch(trial) == 1 else calm(trial, 0), "batch=1,2")
    assert (row["latency_us"], row["ratio"]) == (2, None) and "baseline" in warning(row, "unpaired")


def test_an_answer_without_a_receipt_gives_no_figure():
    class CutOff(ReplayTarget):
        def run(self, request):
            yield from (event for event in super().run(request) if not isinstance(event, Receipt))

    (row,) = measure(inferlap.plan(*SWEEP).cohorts[0], CutOff(calm))["summary"]
    assert (row["status"], row["latency_us"]) == ("failed", None) and "broke off" in row["error"]


@pytest.mark.parametrize(
    ("slowdown", "spread", "words", "verdict", "rounds"),
    [
        (1.00, 0.005, "", "pass", 10),
        (1.10, 0.005, "", "regression", 10),
        (1.05, 0.04, "", "regression", 15),
        (1.02, 0.04, "compare.max_secs=6", "inconclusive", 19),
    ],
)
def test_the_gate_stops_only_at_its_looks(slowdown, spread, words, verdict, rounds):
    def script(trial, number):
        return turns(int(1e6 * slowdown * np.exp(spread * (-1) ** number)) if batch(trial) == 2 else 10**6)

    row = compared(script, *words.split())
    assert (row["verdict"], row["rounds"]) == (verdict, rounds)


def test_a_percentile_of_few_samples_says_so_where_a_budget_rests_on_it():
    (thin,), (unlimited,) = (rows(calm, "protocol.rounds=1", *words) for words in (["budget.p99_us=0.5"], []))
    assert thin["within_budget"] is False and "slowest one of only 48 samples" in warning(thin, "few_samples")
    assert warning(unlimited, "few_samples") is None
    assert warning(rows(calm, "protocol.rounds=21", "budget.p99_us=0.5")[0], "few_samples") is None


def test_a_cpu_quota_below_the_cores_is_named():
    one, two = rows(calm, "threads=1,2", cpu_quota=1.5)
    assert warning(one, "quota") is None and "1.5 cores" in warning(two, "quota")


@pytest.mark.parametrize(("cores", "paired"), [("auto", True), ("4000,auto", False)])
def test_a_cohort_in_parts_gives_each_case_one_row(cores, paired):
    """Two cases fit in memory. On core 4000, the baseline cannot run."""
    found = [
        row for row in rows(calm, f"cores={cores}", "batch=1,2,3", free_bytes=150 * 2**20) if row["status"] == "ok"
    ]
    assert sorted(row["batch"] for row in found) == [1, 2, 3]
    assert len({row["cohort_id"] for row in found}) == 2
    assert {row["ratio"] is not None for row in found} == {paired}
