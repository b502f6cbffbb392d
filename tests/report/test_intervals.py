"""Useless intervals and unlike estimates, on every surface, with results of version 0.2.0 among them."""

import json
import math
from dataclasses import replace
from pathlib import Path

import pytest

import inferlap as api
from inferlap.analysis.ratio import paired
from inferlap.analysis.unpaired import unpaired
from inferlap.analysis.verdict import judge
from report.invented import against, case, write

OLD_RESULTS = Path(__file__).parents[2] / "results/format-1"


def two_rounds(low, high):
    """The paired ratio of two rounds whose 95% interval would have these ends."""
    middle, step = math.sqrt(low * high), (high / low) ** (0.5 / 12.7062)
    return paired({0: [1.0], 1: [1.0]}, {0: [middle / step], 1: [middle * step]})


@pytest.mark.parametrize(
    ("low", "high", "verdict"),
    [(50, 400, "regression"), (2, 20_000, "regression"), (1e-4, 0.5, "pass"), (0.2, 5, "inconclusive")],
)
def test_a_certain_or_moderate_interval_is_kept(low, high, verdict):
    found = two_rounds(low, high)
    assert (found.low, found.high) == pytest.approx((low, high), rel=1e-3)
    assert judge(found.low, found.high, 0.02)[0] == verdict


@pytest.mark.parametrize(("low", "high"), [(0.05, 20), (0.5, 40_000), (1e-20, 1e20)])
def test_paired_and_unpaired_ratios_drop_the_same_intervals(low, high):
    middle = math.sqrt(low * high)
    vague = case(latency_us=300 * middle, latency_low_us=300 * low, latency_high_us=300 * high)
    for found in (two_rounds(low, high), unpaired(case(), vague)):
        assert (found.value, found.low, found.high) == (pytest.approx(middle), None, None)


@pytest.mark.slow
def test_an_absurd_stored_interval_is_too_few_rounds_everywhere(inferlap, tmp_path):
    judged = {"verdict": "inconclusive", "verdict_reason": "The interval, -100.0% to +4.6e22%, holds the margin."}
    absurd = against(case(), case(threads=2, **judged), 1 / 4.6e20, 4.6e20)
    certain = against(case(), case(latency_us=42_000.0, threads=4), 50 / 140, 400 / 140)
    folder = write(tmp_path / "old", [case(), absurd, certain])
    inferlap("report", folder, "-o", "page.html")
    page = (tmp_path / "page.html").read_text().partition("</main>")[0]
    for output in (inferlap("show", folder).stdout, inferlap("show", folder, "--markdown").stdout, page):
        assert "too few rounds" in output and "50.0–400" in output
        assert "e+20" not in output
    row = inferlap.json("show", folder)[1]
    assert (row["ratio"], row["ratio_low"], row["ratio_high"]) == (1, None, None)
    assert "too few rounds" in row["verdict_reason"]


@pytest.mark.slow
def test_compare_says_too_few_rounds_in_its_column_and_its_reason(inferlap, tmp_path):
    rows = [case(f"m{each}", rounds=2, latency_low_us=200.0, latency_high_us=450.0) for each in range(20)]
    words = ("compare", write(tmp_path / "before", rows), write(tmp_path / "after", rows))
    assert inferlap(*words, "--markdown", status=3).stdout.count("| too few rounds |") == 20
    first = inferlap.json(*words, status=3)[0]
    assert (first["ratio_low"], first["ratio_high"], "too few rounds" in first["reason"]) == (None, None, True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fastest_us", "verdict", "swapped"),
    [
        (245.0, "inconclusive", "inconclusive"),  # The same speed, read by another method.
        (275.0, "inconclusive", "inconclusive"),  # It may be 12% slower, though its figure is lower.
        (200.0, "pass", "regression"),
        (400.0, "regression", "pass"),
    ],
)
def test_a_difference_of_method_neither_makes_nor_hides_a_regression(tmp_path, fastest_us, verdict, swapped):
    median = case(estimate="quiet", min_us=240.0)
    old, new = write(tmp_path / "old", [median]), write(tmp_path / "new", [case(latency_us=fastest_us)])
    (there,), (back,) = api.compare(old, new), api.compare(new, old)
    assert (there.verdict, back.verdict) == (verdict, swapped)
    assert there.warnings[0].startswith("estimate: ") and "median of quiet turns" in there.warnings[0]
    (alike,) = api.compare(write(tmp_path / "alike", [replace(median, estimate="fastest")]), new)
    assert alike.verdict != "inconclusive"
    assert not any(each.startswith("estimate: ") for each in alike.warnings)


@pytest.mark.slow
def test_results_of_0_2_0_show_report_and_compare_with_a_new_run(inferlap):
    assert "the median of all turns" in inferlap("show", OLD_RESULTS).stdout
    inferlap("report", OLD_RESULTS, "-o", "page.html")
    assert "makes the latency doubtful" in (inferlap.folder / "page.html").read_text()

    new = inferlap.sweep("model=mlp", "backend=litert", "protocol.max_samples=20")
    words = ("compare", OLD_RESULTS, new.out, "--unlike-hosts")
    (only,) = json.loads(inferlap(*words, "--json", status=None).stdout)
    assert (only["baseline_latency_us"], only["latency_us"]) == (5.71875, new.row["latency_us"])
    unlike = new.row["estimate"] != "all"
    assert any(each.startswith("estimate: ") for each in only["warnings"]) == unlike
    assert ("differ in kind" in inferlap(*words, status=None).stdout) == unlike
