from statistics import median

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from inferlap.analysis import latency, ratio, rewarming, steps, student, verdict
from inferlap.analysis.latency import JudgedTurn

TIMES = st.floats(10, 1e10)
TURNS = st.lists(
    st.tuples(st.lists(TIMES, min_size=1, max_size=5), st.integers(0, 11), st.booleans(), st.floats(1, 3)),
    min_size=1,
    max_size=60,
)
ROUNDS = st.lists(st.lists(st.tuples(TIMES, TIMES), min_size=1, max_size=4), min_size=2, max_size=6)


def estimate(entries, scale=1.0):
    """From each turn's samples, its process, whether it was quiet, and the reference's slowdown."""
    samples = [scale * ns for times, *_ in entries for ns in times]
    turns = [JudgedTurn(scale * median(times), *rest) for times, *rest in entries]
    return latency.undisturbed(turns, median(samples)), samples


def noisy_machine(rng, noisy_share, rounds=10):
    """The quiet time is 300; each process has a speed of its own; noise comes in stretches and costs 60%."""
    noisy = np.repeat(rng.random(rounds * 2) < noisy_share, 8)
    process = np.repeat(np.arange(rounds), 16)
    slowdown = np.where(noisy, 1.6, 1.0)
    times = 300 * slowdown * np.exp(rng.normal(0, 0.01, rounds)[process] + rng.normal(0, 0.005, len(process)))
    return list(zip(np.outer(times, [0.98, 1, 1.1]).tolist(), process, ~noisy, slowdown, strict=True))


@given(st.integers(1, 500), st.floats(1e-7, 0.5))
def test_students_quantile_is_scipys(freedom, alpha):
    assert student.critical_value(freedom, alpha) == pytest.approx(stats.t.isf(alpha / 2, freedom), rel=1e-6)


@given(TURNS)
def test_a_latency_is_a_turns_own_time_under_the_median_and_scales_with_the_clock(entries):
    (found, samples), (doubled, _) = estimate(entries), estimate(entries, 2)
    assert found.ns in [median(times) for times, *_ in entries] and found.ns <= median(samples)
    assert doubled.ns == pytest.approx(2 * found.ns)
    assert (found.low_ns is None) == (len(entries) == 1)
    if found.low_ns is not None:
        assert found.low_ns <= found.ns < found.high_ns
        assert found.low_ns >= min(samples) / 1.12 or not found.settled
        assert (doubled.low_ns, doubled.high_ns) == pytest.approx((2 * found.low_ns, 2 * found.high_ns))


@given(st.lists(TIMES, min_size=2, max_size=100))
def test_a_sustained_runs_interval_holds_its_median_and_no_unseen_time(turns_ns):
    found = latency.typical(turns_ns, min(turns_ns))
    assert min(turns_ns) <= found.low_ns <= found.ns == median(turns_ns) < found.high_ns


@pytest.mark.parametrize(("noisy_share", "settled"), [(0.0, True), (0.4, True), (1.0, False)])
def test_intervals_hold_the_quiet_time_however_noisy_the_run(noisy_share, settled):
    rng = np.random.default_rng(1)
    found = [estimate(noisy_machine(rng, noisy_share))[0] for _ in range(100)]
    assert sum(each.low_ns <= 300 <= each.high_ns for each in found) >= 95
    assert sum(each.settled == settled for each in found) >= 95


def test_the_latency_does_not_fall_as_a_run_gets_longer():
    rng = np.random.default_rng(4)
    short, long = (np.mean([estimate(noisy_machine(rng, 0, n))[0].ns for _ in range(20)]) for n in (10, 40))
    assert long == pytest.approx(short, rel=0.005)


@pytest.mark.parametrize(("quiet_processes", "settled"), [(2, False), (3, True)])
def test_quiet_turns_from_few_processes_are_not_enough(quiet_processes, settled):
    entries = [([300], turn // 16, turn // 16 < quiet_processes, 1) for turn in range(160)]
    assert estimate(entries)[0].settled == settled


@given(st.lists(st.tuples(st.lists(TIMES, max_size=50), TIMES), max_size=40))
def test_rewarming_is_bounded(turns):
    assert 0 <= rewarming.needed_ns(turns) <= 200e6


def test_a_small_steady_gain_lengthens_the_rewarming():
    assert 3.03e7 < rewarming.needed_ns([([1.03e7], 1e7)] * 16) < 4.03e7


def test_noise_alone_does_not_lengthen_the_rewarming():
    rng = np.random.default_rng(5)
    rounds = rng.choice([1e7, 1.6e7], (50, 16, 1), p=[0.3, 0.7]) * rng.lognormal(0, 0.03, (50, 16, 2))
    assert sum(rewarming.needed_ns([([a], b) for a, b in turns]) < 1e7 for turns in rounds) >= 47


@given(ROUNDS)
def test_swapping_the_baseline_inverts_the_ratio(rounds):
    a, b = ({number: [pair[side] for pair in pairs] for number, pairs in enumerate(rounds)} for side in (0, 1))
    there, back = ratio.paired(a, b), ratio.paired(b, a)
    assert there.value * back.value == pytest.approx(1) and (there.low is None) == (back.high is None)
    if there.low is not None:
        assert there.low * back.high == pytest.approx(1) and there.low <= there.value <= there.high


def test_two_rounds_among_a_thousand_comparisons_give_no_interval():
    found = ratio.paired({0: [1.0], 1: [1.0]}, {0: [0.8], 1: [1.25]}, student.ALPHA / 1000)
    assert (found.value, found.low, found.high) == (pytest.approx(1), None, None)


def test_noise_that_both_share_leaves_the_ratio():
    noise = np.random.default_rng(2).uniform(1, 2, (10, 16))
    found = ratio.paired(dict(enumerate((300 * noise).tolist())), dict(enumerate((315 * noise).tolist())))
    assert (found.low, found.high) == pytest.approx((1.05, 1.05))


@pytest.mark.slow
def test_looking_again_and_again_keeps_the_error_rate():
    """The worst case: the truth is exactly the margin. A plain 95% interval, read after each round, errs far more."""
    rng = np.random.default_rng(3)
    looks = sorted({verdict.next_look(rounds, 10) for rounds in range(10, 80)})

    def false_alarms(schedule):
        alarms = 0
        for logs in rng.normal(np.log(1.02), 0.02, (300, schedule[-1][0])):
            for rounds, alpha in schedule:
                other = {number: [np.exp(log)] for number, log in enumerate(logs[:rounds])}
                found = ratio.paired({number: [1.0] for number in other}, other, alpha)
                if (said := verdict.judge(found.low, found.high, 0.02)[0]) != verdict.INCONCLUSIVE:
                    alarms += said == verdict.REGRESSION
                    break
        return alarms / 300

    assert sum(alpha for _, alpha in looks) < 0.05
    assert false_alarms(looks) <= 0.04 < false_alarms([(rounds, 0.05) for rounds in range(10, 80, 4)])


@given(st.lists(st.floats(0.5, 3), min_size=3, max_size=20), st.floats(0.5, 2))
def test_steps_follow_the_plain_time_through_the_machines_moods_and_keep_their_own_sum(slowdowns, sum_over_plain):
    work_ns = np.array([100.0, 300.0, 600.0]) * sum_over_plain
    turns_ns = [np.tile(work_ns * each, (4, 1)) for each in slowdowns]
    found_ns = steps.typical_ns(turns_ns, [1000 * each for each in slowdowns], 1000)
    assert found_ns == pytest.approx(work_ns)


def test_interruptions_that_fall_on_a_different_step_each_time_stay_in_the_sum():
    turns_ns = [100 + 50 * row[None] for row in np.eye(5)]
    assert steps.typical_ns(turns_ns, [550] * 5, 550) == pytest.approx([110] * 5)


@pytest.mark.parametrize("ratio", [1, 3])
def test_more_turns_are_taken_for_noise_and_not_for_the_ratio(ratio):
    noise = np.random.default_rng(0).lognormal(0, 0.1, 200)
    assert not steps.settled([ratio], [1])
    assert not steps.settled(ratio * noise[:16], [1] * 16)
    assert steps.settled(ratio * noise, [1] * 200)
