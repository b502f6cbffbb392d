"""Ratios of stored latencies, and their widening for the number of verdicts."""

import math
from dataclasses import astuple

import pytest
from scipy import stats

import inferlap
from inferlap.analysis.latency import MARGIN
from inferlap.analysis.unpaired import unpaired
from report.invented import case, write


def reach(rounds, alpha):
    """Of a latency whose logarithm has a standard error of 2%."""
    fixed = MARGIN * stats.norm.isf(alpha / 2) / stats.norm.isf(0.025)
    return math.exp(math.hypot(0.02 * stats.t.isf(alpha / 2, rounds - 1), fixed))


def measured(latency_us, rounds):
    factor = reach(rounds, 0.05)
    return case("n", latency_us, rounds=rounds, latency_low_us=latency_us / factor, latency_high_us=latency_us * factor)


@pytest.mark.parametrize("comparisons", [1, 2, 50])
def test_each_latency_gets_the_interval_that_its_share_of_the_error_rate_would_have_given(comparisons):
    both = reach(3, 0.05 / comparisons) * reach(10, 0.05 / comparisons)
    ratio = unpaired(measured(100, 3), measured(150, 10), comparisons)
    assert astuple(ratio) == pytest.approx((1.5, 1.5 / both, 1.5 * both))


def test_a_latency_without_a_useful_interval_gives_a_ratio_without_one():
    bare = case(latency_us=600.0, latency_low_us=None, latency_high_us=None)
    assert astuple(unpaired(case(), bare)) == (2, None, None)
    assert astuple(unpaired(measured(100, 2), measured(200, 2), 10_000)) == (2, None, None)
    assert unpaired(case(), case(latency_us=None)) is None


@pytest.mark.slow
@pytest.mark.parametrize(("count", "verdict"), [(1, "regression"), (20, "inconclusive")])
def test_a_narrow_regression_is_not_called_among_many_stored_cases(tmp_path, count, verdict):
    others = [case(f"m{each}", rounds=10) for each in range(1, count)]
    before = write(tmp_path / "before", [case("m0", 300.0, rounds=10), *others])
    after = write(tmp_path / "after", [case("m0", 330.0, rounds=10), *others])
    assert inferlap.compare(before, after)[0].verdict == verdict


def test_an_interval_that_ends_at_the_fastest_sample_still_reaches_the_margin():
    cut = case(latency_low_us=300.0, latency_high_us=301.0)
    assert astuple(unpaired(cut, cut)) == pytest.approx((1, math.exp(-2 * MARGIN), math.exp(2 * MARGIN)))
