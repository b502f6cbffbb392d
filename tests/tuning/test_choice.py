"""The choice and the race's rules, on invented rows."""

import json
import random
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import inferlap
from inferlap.analysis.choosing.budget import held_to
from inferlap.analysis.choosing.choice import choices
from inferlap.job import STAGES
from inferlap.store.tables import SummaryRow
from inferlap.tuning.racing import CONFIRMATION, next_stage


def row(name, latency_us, shape=(1, 8), mebibytes=40, **columns):
    usual = {
        "status": "ok",
        "batch": shape[0],
        "input_shapes": json.dumps({name: shape}),
        "peak_rss_bytes": mebibytes << 20,
        "latency_low_us": latency_us * 0.97,
        "latency_high_us": latency_us * 1.03,
        "p50_us": latency_us,
        "p99_us": latency_us * 1.1,
    }
    return SummaryRow(case_id=name, model=name, latency_us=latency_us, **{**usual, **columns})


def paired(ratio, reach):
    return {"baseline_id": "a", "ratio": ratio, "ratio_low": ratio - reach, "ratio_high": ratio + reach}


def bests(rows):
    return [each.best and each.best.case_id for each in choices(rows)]


def test_a_workload_is_the_host_and_the_sizes_in_any_layout():
    rows = [row("nchw", 2, (1, 3, 32, 64)), row("nhwc", 1, (1, 32, 64, 3)), row("turned", 3, (1, 64, 32, 3))]
    assert bests([*rows, row("elsewhere", 9, (1, 32, 64, 3), host="pi")]) == ["nhwc", "turned", "elsewhere"]


def test_batches_compete_only_for_a_rate():
    rows = [row("one", 10), row("eight", 40, (8, 8))]
    assert bests(rows) == ["one", "eight"]
    (choice,) = choices(replace(each, objective="items_per_s") for each in rows)
    assert choice.best.case_id == "eight" and choice.is_separated


def test_a_workload_in_which_nothing_ran_has_no_winner():
    def asked(name, length, **columns):
        return row(name, 1, axes=json.dumps({"model.dims.length": length}), **columns)

    failed = {"status": "failed", "input_shapes": None}
    assert bests([asked("a", "8"), asked("b", "8", **failed), asked("c", "999", **failed)]) == ["a", None]


@pytest.mark.parametrize(("reach", "separated"), [(0.01, True), (0.1, False)])
def test_paired_ratios_outrank_latencies_and_decide_whether_two_differ(reach, separated):
    (choice,) = choices([row("a", 100, **paired(1, 0)), row("b", 103, **paired(0.95, reach))])
    assert (choice.best.case_id, choice.is_separated) == ("b", separated)


def test_a_lower_limit_rules_out_a_variant_and_the_reference_meets_any_on_its_error():
    rows = [
        row("float", 9, cosine=1.0, sqnr_db=float("inf")),
        row("int8", 3, cosine=0.99, sqnr_db=17.0),
        row("unscored", 1),
    ]
    for limit, winner in ((15, "int8"), (500, "float")):
        assert bests(held_to(each, {"at_least.sqnr_db": limit}) for each in rows) == [winner]


@given(st.lists(st.tuples(st.integers(1, 5), st.integers(1, 5), st.integers(1, 3), st.booleans()), min_size=1))
def test_the_front_is_what_nothing_beats(figures):
    rows = [
        row(str(place), time, mebibytes=size, cosine=1 / error, outputs_match=right)
        for place, (time, size, error, right) in enumerate(figures)
    ]
    sound = {str(place): each[:3] for place, each in enumerate(figures) if each[3]}
    unbeaten = {
        name
        for name, own in sound.items()
        if not any(o != own and all(map(int.__le__, o, own)) for o in sound.values())
    }
    (choice,) = choices(rows)
    assert {each.case_id for each in choice.front} == unbeaten | ({choice.best.case_id} if sound else set())


def raced(measure, names):
    """Returns the choice after a race in which `measure(name, stage)` gives the rows, and how many each stage timed."""
    rows, timed = {name: replace(measure(name, 0), stage=STAGES[0]) for name in names}, []
    while True:
        (choice,) = choices(rows.values())
        stage, field = next_stage(choice)
        if not field:
            return choice, timed
        timed.append(len(field))
        rows |= {each.case_id: replace(measure(each.case_id, stage), stage=STAGES[stage]) for each in field}


@pytest.mark.parametrize("seed", range(10))
def test_a_noisy_race_drops_most_cases_and_confirms_one_near_the_best(seed):
    rng = random.Random(seed)
    times = {str(place): 100 * 1.015**place for place in range(48)}
    noise = (0.04, 0.02, 0.008, 0.005)
    choice, timed = raced(lambda name, stage: row(name, times[name] * rng.lognormvariate(0, noise[stage])), times)
    assert choice.best.stage == "confirmation" and times[choice.best.case_id] <= 102
    assert sum(timed) <= 22


def test_one_disturbed_round_does_not_cost_the_fastest_case_its_heat():
    spoilt = [row("a", 100, **paired(1, 0)), row("b", 105, **paired(1.05, 0)), row("c", 90, **paired(6, 0))]
    (choice,) = choices([*spoilt, row("d", 200, **paired(2, 0))])
    assert {each.case_id for each in next_stage(choice)[1]} == set("abc")


def test_finalists_that_break_the_budget_make_way_and_one_bad_tail_in_a_heat_does_not_count():
    def measure(name, stage):
        breaks = (name in "ab" and stage == CONFIRMATION) or (name == "c" and stage == 0)
        return held_to(row(name, 10.0 * 2 ** "abcd".index(name), p99_us=900 if breaks else 90), {"p99_us": 100})

    choice, _ = raced(measure, "abcd")
    assert (choice.best.case_id, choice.best.stage) == ("c", "confirmation")


def test_variants_are_paired_only_when_asked_and_keep_their_ids():
    def planned(*words):
        found = inferlap.plan("model=mlp,mobilenet_v1", "batch=1,2", *words)
        cohorts = [[(case.model.name, case.request.batch) for case in each.cases] for each in found.cohorts]
        return cohorts, [case.case_id for case in found.cases]

    cohorts, ids = planned()
    assert cohorts[0] == [("mlp", 1), ("mlp", 2)]
    for word in ("compare.by=model", "tune.objective=latency_us"):
        assert planned(word) == ([[("mlp", batch), ("mobilenet_v1", batch)] for batch in (1, 2)], ids)


def test_another_budget_brings_its_own_warning_of_few_samples():
    on_the_tail = held_to(row("a", 10.0, count=24, p99_us=20), {"p99_us": 100})
    assert "only 24 samples" in on_the_tail.warnings[0]
    assert held_to(on_the_tail, {"latency_us": 100}).warnings == []
