"""`inferlap import`, and the parser behind it."""

import json
import re
import subprocess

import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from inferlap.benchmark_model import imported
from inferlap.benchmark_model.logs import OperatorLine, runs_in
from inferlap.benchmark_model.profile import OperatorTables
from inferlap.benchmark_model.stats import Stats
from inferlap.cli.import_logs import LIMIT_BYTES
from support import missing, warning

TFLITE = """\
INFO: STARTING!
INFO: Min num runs: [30]
INFO: Num threads: [3]
INFO: Graph: [/data/local/tmp/pose.tflite]
INFO: Use gpu: [1]
VERBOSE: Replacing 30 out of 40 node(s) with delegate (TfLiteGpuDelegateV2) node, yielding 2 partitions
INFO: Explicitly applied GPU delegate, and the model graph will be partially executed by the delegate w/ 1 kernels.
INFO: The input model file size (MB): 2.5
INFO: Initialized session in 310.5ms.
INFO: Running benchmark for at least 1 iterations and at least 0.5 seconds but terminate if exceeding 150 seconds.
INFO: count=1 curr=2500000

INFO: Running benchmark for at least 30 iterations and at least 1 seconds but terminate if exceeding 150 seconds.
INFO: count=30 first=2001000 curr=1999000 min=1990000 max=2090000 avg=2.00345e+06 std=912 p5=1991000 median=2002000 p95=2080000

INFO: Inference timings in us: Init: 310500, First inference: 2500000, Warmup (avg): 2.5e+06, Inference (avg): 2.00345e+06
INFO: Memory footprint delta from the start of the tool (MB): init=8 overall=12.5
"""  # noqa: E501

PROFILE = """\
Profiling Info for Benchmark Initialization:
============================== Run Order ==============================
\t[node type]\t[first]\t[avg ms]\t[%]\t[cdf%]\t[mem KB]\t[times called]\t[Name]
\t ModifyGraphWithDelegate\t 300.000\t 300.000\t100.000%\t100.000%\t 8000.000\t 1\tModifyGraphWithDelegate/0
Timings (microseconds): count=1 curr=300000
1 nodes observed

Operator-wise Profiling Info for Regular Benchmark Runs:
============================== Run Order ==============================
\t[node type]\t[first]\t[avg ms]\t[%]\t[cdf%]\t[mem KB]\t[times called]\t[Name]
\t  Convolution (NHWC, F32) IGEMM\t    1.600\t    1.500\t 75.000%\t 75.000%\t     0.000\t        1\tDelegate/Conv:0
\t                 SOFTMAX\t    0.300\t    0.250\t 25.000%\t100.000%\t     0.000\t        2\t[a, b]:1

============================== Top by Computation Time ==============================
\t[node type]\t[first]\t[avg ms]\t[%]\t[cdf%]\t[mem KB]\t[times called]\t[Name]
\t  Convolution (NHWC, F32) IGEMM\t    1.600\t    1.500\t 75.000%\t 75.000%\t     0.000\t        1\tDelegate/Conv:0
Timings (microseconds): count=30 first=2100 curr=1990 min=1980 max=2100 avg=2000 std=20
Memory (bytes): count=0
2 nodes observed
"""

FROZEN = """\
Graph: [C:\\models\\speech.pb]
Num runs: [10000]
Num threads: [-1]
Initialized session in 0.25s
Running benchmark for max 1 iterations, max -1 seconds without detailed stat logging, with -1s sleep between inferences
count=1 curr=70123

Running benchmark for max 10000 iterations, max 10 seconds without detailed stat logging, with -1s sleep
count=3570 first=2900 curr=2790 min=2700 max=4100 avg=2801.73 std=77

Running benchmark for max 10000 iterations, max 10 seconds with detailed stat logging, with -1s sleep
count=3000 first=3400 curr=3300 min=3200 max=5000 avg=3333.5 std=90

Average inference timings in us: Warmup: 70123, no stats: 2801, with stats: 3333
============================== Run Order ==============================
\t[node type]\t[start]\t[first]\t[avg ms]\t[%]\t[cdf%]\t[mem KB]\t[times called]\t[Name]
\t        Conv2D\t   -0.020\t    3.100\t    3.000\t100.000%\t100.000%\t    32.768\t        1\tconv/Conv2D
Timings (microseconds): count=3000 first=3100 curr=3000 min=2900 max=4000 avg=4444.4 std=80
FLOPs estimate: 5.31M
"""

PREFIXES = [
    "",
    "05-17 10:00:00.123  4242  4242 I tflite  : ",
    "I/tflite  ( 4242): ",
    "2024-05-17 10:00:00.123  4242-4242  tflite    org.example    I  ",
    "2024-05-17 10:00:00.123456: I tensorflow/tools/benchmark/benchmark_model.cc:321] ",
    "native : benchmark_model.cc:321 ",
    "2024-05-17T10:00:00.1234567Z ",
    "[12:01:02] \x1b[32m",
]


def rows(text):
    return list(imported.rows([runs_in(text)], imported.GivenLabels("host"), "sweep"))


def summaries(text):
    return [row for row in rows(text) if row.table == "summary"]


def figures(text, *left_out):
    return [vars(row) | dict.fromkeys(("cohort_id", *left_out)) for row in rows(text)]


def test_todays_tflite_log():
    (row,) = summaries(TFLITE)
    assert (row.model, row.threads, row.device, row.ran_on, row.delegated_share) == (
        "pose.tflite",
        3,
        "gpu",
        "GPU",
        0.75,
    )
    assert (row.latency_us, row.count, row.min_us, row.max_us) == (2003450, 30, 1990000, 2090000)
    assert (row.std_us, row.p50_us, row.init_us, row.first_us) == (912, 2002000, 310500, 2500000)
    assert (row.model_bytes, row.model_rss_bytes) == (2_500_000, 12.5 * 2**20)
    assert (row.p99_us, row.latency_low_us, row.macs, row.model_sha256) == (None,) * 4


def test_the_latency_of_a_frozen_graph_is_its_untraced_loops():
    row, op, *_ = rows(FROZEN)
    assert (row.model, row.backend, row.threads, row.device) == ("speech.pb", "tensorflow", None, None)
    assert (row.latency_us, row.count, row.init_us, row.flops) == (2801.73, 3570, 250_000, 5_310_000)
    assert (op.name, op.op_type, op.time_us, op.output_bytes) == ("conv/Conv2D", "Conv2D", 3000, 32768)


@pytest.mark.parametrize(
    "line",
    [
        "Average inference timings in us: 812.5 , Warmup: 990",
        "Average inference timings in us: Warmup: 990, Init: 55, no stats: 812.5",
        "Average inference timings in us: Warmup: 990, no stats: 812.5, with stats: 900 <- warm, 41 C",
        "Average inference timings in us: Warmup: 990, Init: 55, Inference: 812.5",
        "Inference timings in us: Init: 55, First inference: 1200, Warmup (avg): 990, Inference (avg): 812.5",
    ],
)
def test_the_closing_line_of_each_era(line):
    assert [(row.latency_us, row.warmup_us, row.count) for row in summaries(line + "\n")] == [(812.5, 990, None)]


def test_only_the_measured_runs_table_becomes_operators():
    row, *others = rows(TFLITE + PROFILE)
    ops = [(op.op_type, op.name, op.time_us) for op in others if op.table == "ops"]
    assert ops == [("Convolution (NHWC, F32) IGEMM", "Delegate/Conv:0", 1500), ("SOFTMAX", "[a, b]:1", 500)]
    assert row.latency_us == 2003450
    assert "includes the profiler" in warning(vars(row), "profiled")


@given(
    st.sampled_from([TFLITE + PROFILE, FROZEN]), st.sampled_from(PREFIXES), st.sampled_from(["\n", "\r\n", "\r\r\n"])
)
def test_prefixes_and_line_ends_change_nothing(log, prefix, end):
    assert figures("".join(prefix + line + end for line in log.splitlines())) == figures(log)


@given(st.lists(st.sampled_from([TFLITE, TFLITE + PROFILE, FROZEN]), min_size=2, max_size=4))
def test_runs_in_one_file_read_as_they_do_alone(logs):
    together = "$ ./benchmark_model\n".join(logs)
    assert figures(together, "case_id") == [row for log in logs for row in figures(log, "case_id")]
    assert len({row.case_id for row in rows(together)}) == len(logs)


def test_a_log_copied_from_a_web_page():
    assert figures((TFLITE + FROZEN).replace(" ", "\xa0")) == figures(TFLITE + FROZEN)


def test_two_processes_in_one_logcat_stay_apart():
    other = TFLITE.replace("pose", "face").replace("2.00345e+06", "2.01e+06")
    pairs = zip(TFLITE.splitlines(), other.splitlines(), strict=True)
    text = "".join(f"I/tflite  (  100): {one}\nI/tflite  (  200): {two}\n" for one, two in pairs)
    assert [(row.model, row.latency_us) for row in summaries(text)] == [
        ("pose.tflite", 2003450),
        ("face.tflite", 2010000),
    ]


@pytest.mark.parametrize("log", [TFLITE, FROZEN], ids=["tflite", "frozen"])
def test_a_log_cut_anywhere_gives_the_right_figure_or_none(log):
    (whole,) = summaries(log)
    seen = set()
    for end in range(len(log)):
        for row in summaries(log[:end]):
            seen.add(row.status)
            assert (row.status == "ok") == (row.latency_us is not None)
            for name in ("latency_us", "count", "std_us", "p50_us", "warmup_us", "first_us", "init_us", "flops"):
                assert getattr(row, name) in (None, getattr(whole, name)), log[:end]
            for name in ("model_bytes", "model_rss_bytes"):
                assert getattr(row, name) in (None, getattr(whole, name)) or warning(vars(row), "log"), log[:end]
    assert seen == {"ok", "failed"}


@pytest.mark.parametrize("log", [TFLITE, FROZEN], ids=["tflite", "frozen"])
def test_a_log_without_its_start_gives_the_right_figure_or_none(log):
    (whole,), lines = summaries(log), log.splitlines(keepends=True)
    found = {
        row.latency_us and int(row.latency_us)
        for start in range(len(lines))
        for row in summaries("".join(lines[start:]))
    }
    assert found == {int(whole.latency_us)}


def test_a_cut_run_takes_nothing_from_the_next():
    cut = TFLITE[: TFLITE.index("INFO: Running benchmark for at least 30")] + "ERROR: Benchmarking failed.\n"
    first, second = summaries(cut + FROZEN)
    assert (first.status, first.latency_us, second.latency_us) == ("failed", None, 2801.73)
    assert "Benchmarking failed" in first.error


def test_a_run_whose_measured_inferences_failed_has_no_latency():
    failed, after = summaries(TFLITE + "ERROR: Benchmarking failed.\n" + TFLITE + "ERROR: Failed to unload.\n")
    assert (failed.status, failed.latency_us, after.status, after.latency_us) == ("failed", None, "ok", 2003450)
    assert "Benchmarking failed" in failed.error


@pytest.mark.parametrize(
    "remark",
    [
        "GPU acceleration is unsupported on this platform.",
        "Though GPU delegate is explicitly applied, the model graph will not be executed by the delegate.",
    ],
)
def test_a_device_that_was_asked_for_and_did_nothing_is_called_out(remark):
    (row,) = summaries(re.sub("VERBOSE.*\n.*", remark, TFLITE))
    assert "GPU delegate took no operator" in warning(vars(row), "delegate")


def test_a_case_id_outlives_an_upgrade():
    assert summaries(TFLITE)[0].case_id == "48940e6124acc51a"


@given(st.lists(st.sampled_from((TFLITE + PROFILE + FROZEN).splitlines()) | st.text(max_size=30), max_size=40))
def test_no_mixture_of_lines_makes_a_node_sum_a_latency(lines):
    assert not {row.latency_us for row in summaries("\n".join(lines) + "\n")} & {2000, 4444.4, 300000}


def test_a_number_out_of_range_is_null_and_not_its_first_digits():
    (row,) = summaries(TFLITE.replace("overall=12.5", "overall=1.5e+99").replace("(MB): 2.5", "(MB): " + "9" * 30))
    assert (row.model_rss_bytes, row.model_bytes, row.latency_us) == (None, None, 2003450)


@given(st.lists(st.integers(1, 10**8), min_size=1, max_size=30))
def test_a_statistics_line_reads_back(times_us):
    stats = Stats.find(Stats.of(np.array(times_us, float)).line())
    assert (stats.count, stats.last, stats.low, stats.high) == (
        len(times_us),
        times_us[-1],
        min(times_us),
        max(times_us),
    )
    assert stats.mean == pytest.approx(np.mean(times_us), rel=1e-5)
    assert stats.std == int(np.std(times_us))


@given(st.lists(st.integers(0, 99_999), min_size=1, max_size=8), st.booleans())
def test_an_operator_table_reads_back(times_us, csv):
    nodes = [OperatorLine(f"[n/{place}]:{place}", "CONV_2D", 7, us, 1000) for place, us in enumerate(times_us)]
    (run,) = runs_in(
        "\n".join([TFLITE, *OperatorTables(nodes, csv).in_run_order(), *OperatorTables(nodes, csv).by_time(3)])
    )
    assert run.nodes == nodes


def table(inferlap, name="summary"):
    return pq.read_table(inferlap.folder / "out" / f"{name}.parquet").to_pylist()


@pytest.mark.slow
def test_the_sample_logs(inferlap, models):
    if not (logs := models.parent / "logs").is_dir():
        missing("the sample logs, beside the real models")
    inferlap("import", *sorted(logs.glob("*.log")), "out=out", "host=phone", "tags.lab=east, 2")
    found = {row["model"]: (row["latency_us"], row["count"], row["threads"]) for row in table(inferlap)}
    assert found == {
        "detect.tflite": (11903.4, 200, 2),
        "segment.tflite": (1209620, 5, 4),
        "frozen.pb": (4100, None, None),
    }
    assert {(row["host"], row["source"], row["tags"]) for row in table(inferlap)} == {
        ("phone", "imported", '{"lab": "east, 2"}')
    }


@pytest.mark.slow
def test_the_same_log_doubles_nothing_however_it_was_saved(inferlap):
    names = []
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        (inferlap.folder / encoding).write_text(TFLITE + PROFILE + FROZEN, encoding=encoding, newline="\r\n")
        names.append(encoding)
    inferlap("import", *names, "out=out")
    counts = {name: len(table(inferlap, name)) for name in ("summary", "ops", "metrics", "hosts")}
    assert counts == {"summary": 2, "ops": 3, "metrics": 6, "hosts": 1}
    inferlap("import", "utf-16", "out=out", "tags={again: yes}")
    assert {name: len(table(inferlap, name)) for name in counts} == counts
    assert [json.loads(row["tags"]) for row in table(inferlap)] == [{"again": "yes"}] * 2
    inferlap("import", "utf-16", "out=out", "host=other")
    assert len(inferlap.json("show", "out")) == 4


@pytest.mark.slow
def test_model_names_the_runs_that_lack_a_name_and_a_cut_run_is_a_failed_row(inferlap):
    text = FROZEN.split("\n", 1)[1] + TFLITE[: TFLITE.index("INFO: count=30")]
    command = [inferlap.program, "import", "-", "-", "out=out", "model=speech"]
    assert subprocess.run(command, input=text.encode(), cwd=inferlap.folder, capture_output=True).returncode == 1
    assert {row["model"]: row["status"] for row in table(inferlap)} == {"speech": "ok", "pose.tflite": "failed"}


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("notes.txt", "holds no run"),
        ("absent.log", "No such file"),
        ("huge.log", "over 64 MiB"),
        ("~nobody-here.log", "No such file"),
        ("host=caf\udce9", "printable UTF-8"),
        ("hots=a", "Did you mean host"),
    ],
)
def test_a_wrong_command_writes_nothing(inferlap, word, message):
    (inferlap.folder / "good.log").write_text(TFLITE)
    (inferlap.folder / "notes.txt").write_bytes(b"count=3\n\xff\xfe")
    with (inferlap.folder / "huge.log").open("wb") as file:
        file.truncate(LIMIT_BYTES + 1)
    assert message in inferlap("import", "good.log", word, "out=out", status=2).stderr
    assert not (inferlap.folder / "out").exists()


@pytest.mark.slow
def test_a_folder_stands_for_its_logs(inferlap):
    folder = inferlap.folder / "logs"
    folder.mkdir()
    (folder / "notes.md").write_text("No log.")
    assert "holds no .log file" in inferlap("import", "logs", status=2).stderr
    (folder / "a.LOG").write_text(
        "Inference timings in us: Init: 5, First inference: 4, Warmup (avg): 3, Inference (avg): 2"
    )
    inferlap("import", "logs", "out=out")
    assert [row["latency_us"] for row in table(inferlap)] == [2]


@pytest.mark.slow
def test_a_folders_own_config_stays_as_it_is_in_any_locale(inferlap):
    (inferlap.folder / "a.log").write_text(TFLITE)
    inferlap("import", "a.log", "out=out")
    (config := inferlap.folder / "out" / "config.yaml").write_bytes(content := "name: café\r\n".encode())
    inferlap("import", "a.log", "out=out", env={"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"})
    assert config.read_bytes() == content
