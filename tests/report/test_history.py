"""`compare --history` on folders of nightly sweeps, and those sweeps in `show` and in the report."""

import json
import re
from dataclasses import asdict
from datetime import timedelta

import pytest

from inferlap import ConfigError, compare_history, load
from inferlap.report.page.history import histories, history_pane
from inferlap.report.reading.cases import read_cases
from report.invented import case, write

NOISY = ["noisy: The machine was busy."]
STEADY = [300, 301, 299, 300, 302, 299, 300, 301]
FAILED = {"latency_us": None, "status": "failed", "error": "It crashed.", "estimate": None, "batch": None}


def nights(parent, *series, ops=0):
    """Writes a sweep for each latency or mapping of columns. The weights change every night."""
    for night, each in enumerate(series):
        columns = {
            "started_at": case().started_at + timedelta(days=night),
            "tags": json.dumps({"commit": f"c{night}"}),
            "settings": json.dumps({"model": {"sha256": str(night)}}),
            "batch": 1,
            **(each if isinstance(each, dict) else {"latency_us": float(each)}),
        }
        write(parent / f"n{night}", [case(**columns)], ops=ops)
    return parent


@pytest.mark.slow
def test_the_command_names_the_sweep_where_a_step_began_until_it_is_accepted(inferlap, tmp_path):
    parent = nights(tmp_path / "nights", *STEADY, FAILED, 360, 361, 359, 360, 361, 360, ops=3)
    (found,) = inferlap.json("compare", "--history", "nights", status=1)
    assert (found["verdict"], found["sweep"], found["began_in"]) == ("regression", "n14", "n9")
    assert (found["baseline_name"], found["baseline_sweeps"], found["paired"]) == ("n0 to n7", 8, False)
    assert 1.17 < found["ratio_low"] < 1.2 < found["ratio_high"] < 1.23 and found["operators"]
    (step,) = found["steps"]
    assert (step["last_before"], step["tags"], round(step["after_us"])) == ("n7", {"commit": "c9"}, 360)
    assert json.loads(json.dumps([asdict(each) for each in compare_history(parent)])) == [found]

    assert re.search(r"n9 +2025-03-10\S+ +n7 .* commit=c9", inferlap("compare", "--history", parent, status=1).stdout)
    assert "1 pass" in inferlap("compare", "--history", "nights", "--accept", "n9", "--markdown").stdout
    assert "too short" in inferlap("compare", "--history", "nights", "nights/n3", status=3).stdout
    assert "It crashed." in inferlap("compare", "nights/n8", "--history", "nights/n*", status=1).stdout
    assert re.search(r"c9 +2025-03-10T12:00:00Z +360 µs", inferlap("show", "nights").stdout)


@pytest.mark.parametrize(
    ("series", "verdict", "words"),
    [
        ([*STEADY, 300], "pass", "lies below the margin"),
        ([*STEADY, 330], "regression", "The step began in n8."),
        ([300, 300, 300, 300, 900], "inconclusive", "4 comparable sweeps"),
        ([300, 340, 270, 320, 280, 310, 290, 330], "inconclusive", "The history scatters by 7.4%"),
        ([*STEADY, {"latency_us": 330.0, "latency_low_us": 200.0}], "inconclusive", "holds the margin"),
        ([*STEADY, {"latency_us": 400.0, "warnings": NOISY}], "inconclusive", "the machine was noisy"),
        ([*STEADY, {"warnings": NOISY}], "pass", "lies below"),
        ([*STEADY, 400, 400, {"latency_us": 600.0, "warnings": NOISY}], "regression", "of 2 steps"),
        ([{"latency_us": 500.0, "warnings": NOISY}] * 6 + [*STEADY, 330], "regression", "leaves out 6 noisy sweeps"),
        ([*STEADY, 400, *STEADY, 420, *STEADY, 400], "inconclusive", "2 recent sweeps were about as slow"),
        ([*STEADY, 400, *STEADY, 420, *STEADY, 400, 400], "regression", "The step began in n26."),
        ([*STEADY, {"latency_us": 400.0, "estimate": "all"}], "inconclusive", "8 sweeps with another kind of estimate"),
        ([*STEADY, {"latency_us": 400.0, "host_kind": "a72"}], "inconclusive", "only on other kinds of host"),
        ([*STEADY, {"latency_us": 400.0, "host": "beta"}], "regression", "The step began in n8."),
        ([*STEADY, {"latency_us": 400.0, "settings": '{"seed": 1}', "host_kind": "x"}], "inconclusive", "0 comparable"),
    ],
)
def test_a_verdict_claims_no_more_than_the_history_shows(tmp_path, series, verdict, words):
    (found,) = compare_history(nights(tmp_path, *series))
    assert (found.verdict, found.began_in is not None) == (verdict, verdict == "regression")
    assert words in " ".join([found.reason, *found.warnings])


def test_a_sweep_from_elsewhere_is_judged_and_a_dropped_case_is_named(tmp_path):
    parent = nights(tmp_path / "nights", *STEADY)
    later = case().started_at + timedelta(days=99)
    new = write(tmp_path / "branch", [case(latency_us=330.0, started_at=later, settings="{}")])
    assert [compare_history(parent, new, f"compare.margin={m}")[0].verdict for m in ("2%", "20%")] == [
        "regression",
        "pass",
    ]
    with pytest.warns(UserWarning, match="net.tflite threads=1 in n7 has no counterpart"):
        compare_history(parent, write(tmp_path / "other", [case("other", started_at=later)]))


def test_wrong_words_are_refused(tmp_path):
    parent = nights(tmp_path / "nights", 300, 300)
    empty = write(tmp_path / "empty", [])
    for words, accept, message in [
        ([parent], None, "holds 2 sweeps"),
        ([empty], None, "has no case to judge"),
        ([parent / "n0", parent / "n1"], None, "at most one results folder"),
        (["threads=2"], None, "Only compare.margin"),
        ([], "n7", "no sweep named n7"),
    ]:
        with pytest.raises(ConfigError, match=message):
            compare_history(parent, *words, accept=accept)


@pytest.mark.parametrize("steady", [[300], STEADY])
def test_the_report_finds_a_step_between_and_keeps_failed_and_untagged_sweeps(tmp_path, steady):
    results = load(nights(tmp_path, *steady, FAILED, {"latency_us": 1470.0, "tags": "{}"}, *steady))
    (history,) = histories(read_cases(results), "tags.commit", results.name_of)
    pane, at = history_pane(history), len(steady)
    up, down = pane.facts
    assert f"from 300 µs to 1.47 ms on zen3 in the sweep n{at + 1}: 4.90×" in up
    assert f"from 1.47 ms to 300 µs on zen3 in the sweep n{at + 2} (c{at + 2})" in down
    line, _, failed = pane.charts[0].data
    assert (len(line["x"]), failed["x"]) == (2 * at + 1, [at]) and "It crashed." in failed["hovertext"][0]
    assert pane.charts[0].layout["xaxis"]["ticktext"][at : at + 2] == [f"c{at}", f"n{at + 1}"]


@pytest.mark.slow
def test_real_sweeps_form_one_history_whether_they_fail_or_not(inferlap, tmp_path):
    for name, more in {"a": [], "b": ["protocol.timeout_secs=0.000001"], "c": []}.items():
        short = ["protocol.rounds=2", "protocol.turns=2", "profile=false", *more]
        inferlap("run", "model=mlp", *short, f"out=nights/{name}", status=1 if more else 0)
    (found,) = inferlap.json("compare", "--history", "nights", status=3)
    assert found["sweep"] == "c" and "has 1 comparable sweep in all" in found["reason"]
    (history,) = histories(read_cases(load(tmp_path / "nights")), "started_at")
    assert [each.row.status for each in history.runs] == ["ok", "timeout", "ok"]
