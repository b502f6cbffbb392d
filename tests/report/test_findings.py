"""The report's words claim no more than the intervals hold, and its thinned samples are real ones."""

from datetime import timedelta

import pytest

from inferlap import load
from inferlap.report.page.findings import findings
from inferlap.report.page.history import BY_TIME, histories
from inferlap.report.page.timeline import read_timelines
from inferlap.report.reading.cases import read_cases
from inferlap.report.reading.profiles import read_profiles
from inferlap.store.tables import OpRow
from report.invented import against, case, ids, write


def said(folder):
    results = load(folder)
    cases = read_cases(results)
    groups = findings(cases, read_profiles(results, cases.shown), histories(cases, BY_TIME))
    return " ".join(finding for group in groups for finding in group)


@pytest.mark.parametrize(
    ("latency_us", "low", "high", "more", "claim"),
    [
        (150.0, 0.98, 1.02, {}, "is faster than net.tflite threads=1: it takes 0.50× the time"),
        (330.0, 0.98, 1.02, {}, "is slower than net.tflite threads=1: it takes 1.10× the time"),
        (150.0, 0.4, 2.5, {}, "do not show any case to differ"),
        (303.0, 0.999, 1.001, {}, "do not show any case to differ from its baseline by more than 2%"),
        (150.0, 0.98, 1.02, {"outputs_match": False}, "Wrong outputs"),
    ],
)
def test_a_difference_needs_its_interval_and_the_right_outputs(tmp_path, latency_us, low, high, more, claim):
    first = case()
    words = said(
        write(tmp_path / "pair", [first, against(first, case(latency_us=latency_us, threads=2, **more), low, high)])
    )
    assert claim in words
    assert all(way in claim for way in ("faster", "slower") if way in words)


@pytest.mark.parametrize(
    ("later", "moved"),
    [
        ({"latency_us": 400.0}, True),
        ({"latency_us": 200.0}, True),
        ({"latency_us": 310.0}, False),
        ({"latency_us": 400.0, "latency_low_us": None, "latency_high_us": None}, False),
        ({"latency_us": 400.0, "host_kind": "another"}, False),
        ({"latency_us": 400.0, "threads": 2}, False),
        ({"latency_us": 400.0, "settings": '{"backend": {"xnnpack": false}}'}, False),
    ],
)
def test_a_change_over_time_needs_the_same_case_and_hardware_and_intervals_apart(tmp_path, later, moved):
    write(tmp_path / "b", [case()])
    write(tmp_path / "a", [case(started_at=case().started_at + timedelta(days=1), **later)])
    assert (f"went from 300 µs to {later['latency_us']:.0f} µs" in said(tmp_path)) == moved


def test_every_model_is_told_and_one_that_failed_missed_no_budget(tmp_path):
    limited = {"budget": '{"latency_us": 100}', "within_budget": False}
    cases = [case(name, input_shapes=f'{{"x": [1, {size}]}}', **limited) for size, name in enumerate("abcde", 2)]
    cases.append(case("cut", None, status="failed", error="Too short.", **limited))
    words = said(write(tmp_path / "all", cases, ops=3))
    assert words.startswith("No setting of a fits the budget")
    for name in "abcde":
        assert f"No setting of {name} fits the budget" in words and f"{name} takes 300 µs" in words
    assert words.count("The slowest operator") == 5
    assert "cut failed: Too short." in words
    assert words.count("cut") == 1


def test_a_partitions_time_is_not_laid_to_one_operator(tmp_path):
    holder = OpRow(**ids(case()), op_index=0, op_type="CONV_2D", time_us=300.0)
    fused = [OpRow(**ids(case()), op_index=index, op_type="ADD", fused_into=0) for index in (1, 2)]
    words = said(write(tmp_path / "partition", [case()], holder, *fused))
    assert words.count("with 2 operators fused into it, takes 100%") == 2


def test_thinning_spans_the_run_and_keeps_each_samples_mark(tmp_path):
    cases = [case("a", count=96_000), case("b", 900.0, count=96_000)]
    results = load(write(tmp_path / "long", cases, rounds=3, per_turn=2000))
    _, second = read_cases(results).shown
    line = read_timelines(results, [second], 480)[second.key]
    assert (line.stride, len(line.time_us)) == (200, pytest.approx(480, rel=0.15))
    assert (min(line.at_s), max(line.at_s)) == (0, pytest.approx(47 * 0.02))
    assert all(
        (time_us < 1150) == quiet and time_us > 700 for time_us, quiet in zip(line.time_us, line.quiet, strict=True)
    )


def test_noise_is_told_by_its_warning_and_the_estimate_is_explained(tmp_path):
    calm = said(write(tmp_path / "calm", [case(estimate="all", warnings=["slowed: It is not noisy: it is hot."])]))
    busy = said(write(tmp_path / "busy", [case("a"), case("b", warnings=["noisy: The machine was busy."])]))
    assert "noise" not in calm
    assert "In 1 case the machine's noise makes the latency doubtful: b." in busy
    assert "the time on an undisturbed machine" in busy


@pytest.mark.parametrize(("latency_us", "moved"), [(250.0, False), (150.0, True), (400.0, True)])
def test_a_new_kind_of_estimate_is_no_change_over_time(tmp_path, latency_us, moved):
    write(tmp_path / "old", [case(estimate="quiet", min_us=245.0)])
    write(tmp_path / "new", [case(latency_us=latency_us, started_at=case().started_at + timedelta(days=1))])
    words = said(tmp_path)
    assert ("went from" in words, "of different kinds" in words) == (moved, True)
