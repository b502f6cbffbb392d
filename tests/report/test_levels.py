"""The step finder and the gate on seeded histories: how often they raise a false alarm, and what they find."""

from datetime import timedelta

import numpy as np
import pytest

from inferlap.analysis.history import standing, steps_in
from inferlap.analysis.history.levels import levels_of
from inferlap.store.tables import SummaryRow
from report.invented import case

MARGIN = 0.02
START = case().started_at


def history(factors, scatter=0.0, rng=None):
    noise = rng.normal(0, scatter, len(factors)) if rng else 0
    return [
        SummaryRow(sweep_id=str(at), status="ok", latency_us=time_us, started_at=START + timedelta(days=at))
        for at, time_us in enumerate((300 * np.array(factors) * np.exp(noise)).tolist())
    ]


def verdicts(factors, scatter, tries):
    rng = np.random.default_rng(len(factors))
    found = (standing(history(factors, scatter, rng), MARGIN) for _ in range(tries))
    return [each.verdict(MARGIN)[0] if each else "inconclusive" for each in found]


@pytest.mark.parametrize("count", [6, 10, 30, 200])
@pytest.mark.parametrize("scatter", [0.01, 0.08])
def test_a_steady_series_is_seldom_split(count, scatter):
    rng = np.random.default_rng(count)
    assert np.mean([len(levels_of(rng.normal(5, scatter, count).tolist())) > 1 for _ in range(150)]) <= 0.07


@pytest.mark.slow
@pytest.mark.parametrize("count", [6, 12, 60])
@pytest.mark.parametrize("scatter", [0.01, 0.08])
def test_the_gate_seldom_fails_a_steady_case_or_passes_a_slowdown_of_the_margin(count, scatter):
    assert verdicts([1] * count, scatter, 200).count("regression") <= 10
    assert verdicts([1] * (count - 1) + [1 + MARGIN], scatter, 200).count("pass") <= 12


def test_the_gate_finds_a_large_step_at_once_and_a_small_one_in_time():
    assert verdicts([1] * 20 + [1.08], 0.01, 100).count("regression") >= 95
    assert verdicts([1] * 20 + [1.04], 0.01, 100).count("regression") <= 60
    assert verdicts([1] * 20 + [1.04] * 10, 0.01, 100).count("regression") >= 85
    assert verdicts([1] * 21, 0.003, 100).count("pass") >= 95


def test_a_step_is_placed_anywhere_even_if_it_is_taken_back():
    rng, right = np.random.default_rng(1), 0
    for _ in range(100):
        first, after = sorted(rng.choice(np.arange(1, 40), 2, replace=False).tolist())
        factor = rng.choice([0.8, 1.2, 4.9])
        steps = steps_in(history([factor if first <= at < after else 1 for at in range(40)], 0.01, rng))
        right += [int(step.first.sweep_id) for step in steps if step.exceeds(MARGIN)] == [first, after]
    assert right >= 95


@pytest.mark.parametrize(
    ("factors", "verdict", "began"),
    [
        ([1] * 10 + [2] * 10 + [1.5] * 10, "regression", [10, 20]),
        ([1] * 10 + [2] * 10 + [1] * 10, "pass", []),
        ([1] * 10 + [2] * 10 + [1.01] * 10 + [1.2] * 2, "regression", [30]),
        ([1] * 10 + [0.5] * 10, "pass", []),
        ([1] * 10 + [0.5] * 10 + [1], "regression", [20]),
        ([1] * 10 + [0.5] * 2 + [1] * 3, "pass", []),
        ([1, 1, 1, 5, 1, 1, 1, 1.2, 1.2], "regression", [7]),
    ],
)
def test_the_baseline_is_the_fastest_level_that_lasted(factors, verdict, began):
    found = standing(history(factors), MARGIN)
    assert (found.verdict(MARGIN)[0], [int(step.first.sweep_id) for step in found.steps]) == (verdict, began)


def test_a_slow_creep_does_not_pass():
    assert set(verdicts([1.002**at for at in range(100)], 0.005, 10)) == {"regression"}
