"""`inferlap show`, on folders with invented figures."""

import csv
import io
import json
import re
import shlex
from dataclasses import replace
from datetime import datetime
from itertools import pairwise

import pytest
from markdown_it import MarkdownIt

from inferlap.cli import main
from inferlap.report.text import plain
from inferlap.store.tables import MetricRow, OpRow, TrialRow
from report.invented import HOSTILE, against, case, extras, ids, operators, write

NOISY = "noisy: the machine was busy."


@pytest.fixture
def show(capsys, monkeypatch):
    """The command in this process, at a given width or, by default, as into a pipe."""

    def run(*words, width=None, status=0):
        monkeypatch.setenv("COLUMNS", str(width))
        if not width:
            monkeypatch.delenv("COLUMNS")
        monkeypatch.setattr("signal.signal", lambda *_: None)
        assert main(["show", *map(str, words)]) == status
        output = capsys.readouterr()
        return output.err if status else output.out

    return run


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    small, large = case("small.tflite", 300.0, warnings=[NOISY]), case("large.tflite", 2500.0, warnings=[NOISY])
    cases = [
        small,
        against(small, case(small.model, 180.0, 2)),
        large,
        against(large, case(large.model, 900.0, 2, outputs_match=False, std_us=float("nan"))),
        case("cut.tflite", None, status="failed", error="The file is cut short.\nFetch it again."),
    ]
    return write(tmp_path_factory.mktemp("show") / "sweep", cases, *extras(small), ops=6)


def line_with(output, *words):
    (line,) = (line for line in output.splitlines() if all(word in line for word in words))
    return line.split()


def test_a_piped_table_has_a_line_per_case_and_only_the_axes_that_vary(show, sweep):
    output = show(sweep)
    assert line_with(output, "p50 ", "status")[:3] == ["model", "threads", "latency"]
    assert " ".join(line_with(output, "small", "180 µs")) == (
        "small.tflite 2 180 µs 175–185 189 µs 306 µs 0.60× 0.59–0.61 45 MiB ok"
    )
    assert line_with(output, "WRONG OUTPUT")[:2] == ["large.tflite", "2"]
    assert line_with(output, "cut.tflite")[-2:] == ["failed", "[2]"]
    assert output.count(NOISY) == output.count("Fetch it again.") == 1
    assert str(sweep) in output


@pytest.mark.parametrize("width", [60, 80])
def test_a_narrow_terminal_loses_no_figure(show, sweep, width):
    narrow, piped = show(sweep, "--ops", width=width), show(sweep, "--ops")
    assert all(len(line) <= width or str(sweep) in line for line in narrow.splitlines())
    figure = r"(?<=\s)[\d.,–]+[×%]?(?=\s)"
    assert set(re.findall(figure, piped)) <= set(re.findall(figure, narrow.replace("=", " ")))


def test_json_is_strict_and_its_times_are_iso(show, sweep):
    rows = json.loads(show(sweep, "--json"), parse_constant=pytest.fail)
    assert [row["latency_us"] for row in rows] == [300, 180, 2500, 900, None]
    assert rows[3]["std_us"] is None
    assert datetime.fromisoformat(rows[0]["started_at"]) == case().started_at


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("--sort latency_us", [180, 300, 900, 2500, None]),
        ("--sort latency_us --reverse", [2500, 900, 300, 180, None]),
        ("--sort threads,model", [None, 2500, 300, 900, 180]),
        ("--where threads=2", [180, 900]),
        ("--where model=s*,cut* --where status!=failed", [300, 180]),
        ("--where 'p99_us <= 510'", [300, 180]),
        ("--where outputs_match=false", [900]),
        ("--where warnings=noisy*", [300, 2500]),
        ("--where started_at>2025-03-02", []),
    ],
)
def test_sorting_and_filtering(show, sweep, words, expected):
    assert [row["latency_us"] for row in json.loads(show(sweep, *shlex.split(words), "--json"))] == expected


@pytest.mark.parametrize(
    ("words", "message"),
    [("--sort latency", "latency_us"), ("--where threads", "not a condition"), ("--where p99_us<5ms", "a number")],
)
def test_a_wrong_key_or_condition_is_explained(show, sweep, words, message):
    assert message in show(sweep, *words.split(), status=2)


def test_a_ratio_names_its_baseline_once_that_is_out_of_sight(show, sweep):
    assert "against" not in show(sweep)
    assert "--where leaves none of 5" in show(sweep, "--where", "threads=3")
    assert "the ratio is against small.tflite threads=1" in show(sweep, "--where", "threads=2")


def test_an_interval_that_compare_widened_is_not_passed_off_as_95_percent(show, sweep, tmp_path):
    judged = write(tmp_path / "judged", [case(), against(case(), case(threads=2, verdict="pass"))])
    assert "wider than 95%" in show(judged)
    assert "wider than 95%" not in show(sweep)


def test_rows_of_several_sweeps_are_told_apart(show, tmp_path):
    for name, version in (("one", "2.3"), ("two", "2.4")):
        write(tmp_path / name, [case(runtime_version=version)])
    output = show(tmp_path)
    assert line_with(output, "status")[:2] == ["model", "runtime_version"]
    assert line_with(output, "net.tflite  2.4")


def test_the_budget_is_answered_per_host_and_never_by_wrong_outputs(show, tmp_path):
    def limited(latency_us, threads, host, **more):
        fits = latency_us < 1000
        return case("n", latency_us, threads, host=host, budget='{"latency_us": 1000}', within_budget=fits, **more)

    cases = [
        *(limited(time_us, threads, "fast") for time_us, threads in ((900.0, 1), (500.0, 2))),
        limited(100.0, 4, "fast", outputs_match=False),
        *(limited(time_us, threads, "close") for time_us, threads in ((800.0, 1), (810.0, 2))),
        limited(5000.0, 1, "slow"),
    ]
    output = show(write(tmp_path / "budget", cases))
    assert "The fastest setting of n within budget: n threads=2 host=fast, at 500 µs.\n" in output
    assert "n threads=1 host=close, at 800 µs. It cannot be told apart from n threads=2 host=close." in output
    assert "No setting of n fits the budget on slow." in output
    assert line_with(output, "OVER BUDGET")[2] == "slow"
    assert "latency_us is above 1,000" in output


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    cases = [case(name, warnings=[f"odd: {name}"]) for name in HOSTILE]
    return write(tmp_path_factory.mktemp("hostile") / "sweep", cases, *extras(cases[0]), ops=2)


def test_names_stay_text_in_the_terminal(show, hostile):
    output = show(hostile, "--ops")
    assert "\x1b" not in output
    assert all(f"\n{plain(name)} " in output for name in HOSTILE)


@pytest.mark.parametrize("words", [[], ["--ops"]])
def test_names_stay_text_in_a_spreadsheet(show, hostile, words):
    rows = list(csv.DictReader(io.StringIO(show(hostile, "--csv", *words))))
    assert {row["model"] for row in rows} == {plain(name) for name in HOSTILE} - {"=1+1"} | {"'=1+1"}
    assert not any(cell.startswith(("=", "+", "@")) or "\x1b" in cell for row in rows for cell in row.values())


def test_names_stay_text_in_markdown(show, hostile):
    tokens = MarkdownIt("commonmark").enable("table").parse(show(hostile, "--markdown", "--ops"))
    inline = [child for token in tokens for child in token.children or ()]
    assert {token.type for token in inline} <= {"text", "strong_open", "strong_close", "hardbreak"}
    first_cells = [tokens[at + 2].children for at, token in enumerate(tokens) if token.type == "tr_open"]
    assert {plain(name) for name in HOSTILE} <= {"".join(each.content for each in cell) for cell in first_cells}


def test_operators_are_ranked_and_set_against_the_plain_time(show, sweep):
    output = show(sweep, "--ops", "--top", 2, "--where", "latency_us=300")
    ops = [op for op in operators(case("small.tflite"), 6) if isinstance(op, OpRow)]
    ranked = output.partition("Slowest operators, 2 of 6\n")[2].splitlines()[1:3]
    slowest = sorted(ops, key=lambda op: -op.time_us)[:2]
    assert [int(line.split()[0]) for line in ranked] == [op.op_index for op in slowest]
    assert "sum to 300 µs: 1.02× the plain time of 294 µs" in output
    assert line_with(output, "cpu ", "1 ADD")
    for expected in ("Estimates, not measurements", "1,234 tokens/s", "OpenCL kernels", "this machine has no PMU"):
        assert expected in output


def test_an_operator_past_the_roof_is_explained(show, tmp_path):
    op = OpRow(**ids(case()), op_index=0, op_type="Conv", time_us=250.0, roof_share=1.6)
    peak = MetricRow(**ids(case()), name="roof_flops_per_s", value=60e9, note="These kernels are old.")
    roof = [peak, replace(peak, name="roof_bytes_per_s", note=None)]
    past = show(write(tmp_path / "past", [case()], op, *roof), "--ops")
    under = show(write(tmp_path / "under", [case()], replace(op, roof_share=0.6, bound="compute"), *roof), "--ops")
    assert ["past the roof" in each for each in (past, under)] == [True, False]
    assert peak.note in past


def test_a_fused_step_has_the_macs_of_all_that_its_time_covers(show, tmp_path):
    host = OpRow(**ids(case()), op_index=0, op_type="Conv", macs=600, time_us=250.0)
    fused = replace(host, op_index=1, op_type="MatMul", macs=40, time_us=None, fused_into=0)
    output = show(write(tmp_path / "fused", [case()], host, fused), "--ops")
    assert line_with(output, "Conv +1")[-1] == "640"
    assert "The time of a fused operator counts with" in output


def test_an_empty_table_says_why_and_an_unknown_operator_makes_a_lower_bound(show, tmp_path):
    off, broken, hookless = case("off"), case("broken"), case("hookless", macs_lower_bound=True)
    known = OpRow(**ids(hookless), op_index=0, op_type="CONV_2D", macs=640, reason="the hook does not fit this runtime")
    more = [known, replace(known, op_index=1, op_type="edgetpu-custom-op", macs=None)]
    more.append(TrialRow(**ids(broken), kind="ops", status="timeout", error="it ran for over 120 s"))
    output = show(write(tmp_path / "why", [off, broken, hookless], *more), "--ops")
    reasons = re.findall("No operator times: (.*)", output)
    assert "profile=true" in reasons[0]
    assert reasons[1:] == ["it ran for over 120 s", "the hook does not fit this runtime"]
    assert line_with(output, "all ", "≥") == ["all", "2", "≥", "640"]
    assert "lower bound: it lacks edgetpu-custom-op" in output


def test_the_perfetto_trace_lays_each_track_end_to_end(show, sweep, tmp_path):
    show(sweep, "--perfetto", tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    names = {event["args"]["name"]: event["pid"] for event in events if event["name"] == "process_name"}
    assert len(names) == 4
    slices = [each for each in events if each["ph"] == "X" and each["pid"] == names["small.tflite threads=1"]]
    operator_track, kernel_track = ([each for each in slices if each["tid"] == track] for track in (1, 2))
    assert sum(each["dur"] for each in operator_track) == pytest.approx(300, abs=0.01)
    assert len(kernel_track) == 3
    for track in (operator_track, kernel_track):
        assert all(round(one["ts"] + one["dur"], 3) <= other["ts"] for one, other in pairwise(track))


def test_no_trace_is_written_without_times(show, tmp_path):
    assert "no case has" in show(write(tmp_path / "bare", [case()]), "--perfetto", tmp_path / "t.json", status=1)
    assert not (tmp_path / "t.json").exists()


@pytest.mark.parametrize("form", [[], ["--ops"], ["--json"], ["--csv"], ["--markdown"]])
def test_a_sweep_with_no_row_yet(show, tmp_path, form):
    assert re.search(r"no case|^\[]$|^sweep_id,", show(write(tmp_path / "empty", []), *form))


@pytest.mark.slow
def test_ten_thousand_rows_open_without_the_heavy_libraries(inferlap, tmp_path):
    folder = write(tmp_path / "large", [case(f"m{each // 4}", threads=each % 4 + 1) for each in range(10_000)])
    done = inferlap("show", folder, env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert done.stdout.count("300 µs") == 10_000
    assert not re.findall(r"\| +(pandas|plotly|jinja2|hydra|scipy|pyarrow\.compute)$", done.stderr, re.MULTILINE)
