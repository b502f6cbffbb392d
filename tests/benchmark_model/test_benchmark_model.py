"""`inferlap benchmark-model`."""

import csv
import re

import numpy as np
import pyarrow.parquet as pq
import pytest

from inferlap.benchmark_model import layers
from inferlap.benchmark_model.flags import FLAGS, values
from inferlap.benchmark_model.lines import abbreviated
from inferlap.benchmark_model.request import request
from inferlap.errors import ConfigError
from inferlap.graph import InputSetting
from support import need_backend

SHORT = ("--min_secs=0", "--warmup_min_secs=0")
STATS = re.compile(r"^count=(\d+) first=\d+ curr=\d+ min=\d+ max=\d+ avg=(\S+) std=\d+", re.MULTILINE)


def table(folder, name):
    return pq.read_table(folder / f"{name}.parquet").to_pylist()


def planned(*overrides, **flags):
    return request({"graph": "mlp", **flags}, overrides).case


@pytest.fixture
def tensorflow():
    need_backend("tensorflow")
    return "backend=tensorflow"


def assert_imports_back(inferlap, stdout):
    (inferlap.folder / "own.log").write_text(stdout)
    inferlap("import", "own.log", "out=back")
    (measured,), (back,) = (table(inferlap.folder / name, "summary") for name in ("out", "back"))
    for name in ("model", "backend", "device", "threads", "count", "status"):
        assert back[name] == measured[name]
    assert back["latency_us"] == pytest.approx(measured["latency_us"], rel=1e-5)
    for name in ("min_us", "max_us", "std_us", "first_us", "init_us"):
        assert back[name] == pytest.approx(measured[name], abs=1, rel=1e-5), name
    times_us = [op["time_us"] for op in table(inferlap.folder / "out", "ops") if op["time_us"] is not None]
    assert times_us and [op["time_us"] for op in table(inferlap.folder / "back", "ops")] == pytest.approx(
        times_us, abs=0.51
    )
    assert back["warnings"] == []


@pytest.mark.slow
def test_the_tflite_tool(inferlap):
    done = inferlap("benchmark-model", "--graph=mlp", "--num_runs=137", *SHORT, "--enable_op_profiling", "out=out")
    assert [count for count, _ in STATS.findall(done.stdout)] == ["137"]
    assert re.search(r"^count=1 curr=\d+", done.stdout, re.MULTILINE)
    mean = STATS.search(done.stdout)[2]
    assert re.search(
        rf"^Inference timings in us: Init: \d+, .* Inference \(avg\): {re.escape(mean)}$", done.stdout, re.M
    )
    assert "count is 137" in done.stderr and "num_runs" in done.stderr
    assert_imports_back(inferlap, done.stdout)
    again = inferlap(
        "benchmark-model", "--graph=mlp", "--num_runs=137", *SHORT, "--enable_op_profiling", "out=out", status=2
    )
    assert "already holds" in again.stderr and not again.stdout


@pytest.mark.slow
def test_min_secs_outlasts_num_runs_and_the_csv_is_all_that_is_left_behind(inferlap):
    flags = ("--num_runs", "3", "--min_secs=0.3", "--warmup_min_secs=0", "--enable_op_profiling=1")
    done = inferlap("benchmark-model", "--graph", "mlp", *flags, "--profiling_output_csv_file=ops.csv")
    assert int(STATS.search(done.stdout)[1]) > 3 and "min_secs" in done.stderr
    assert [each.name for each in inferlap.folder.iterdir()] == ["ops.csv"] and "Run Order" not in done.stdout
    rows = list(csv.reader((inferlap.folder / "ops.csv").read_text().splitlines(), skipinitialspace=True))
    assert rows[2] == ["node type", "first", "avg_ms", "%", "cdf%", "mem KB", "times called", "name"]
    assert [row[0] for row in rows[3:7]] == ["FULLY_CONNECTED"] * 3 + ["SOFTMAX"]
    assert rows[6][4] == "100%"


@pytest.mark.slow
def test_the_tool_for_frozen_graphs_stops_on_time(inferlap, models, tensorflow):
    flags = ("--max_num_runs=1000000", "--max_time=1", "--show_flops=true")
    done = inferlap("benchmark-model", f"--graph={models / 'tiny_kws_frozen.pb'}", *flags, "out=out")
    (count, mean), (_, traced) = STATS.findall(done.stdout)
    measured_ns = [row["time_ns"] for row in table(inferlap.folder / "out", "samples") if row["phase"] == "measured"]
    assert len(measured_ns) == int(count) and sum(measured_ns[:-1]) <= 1e9 < sum(measured_ns)
    assert "max_time" in done.stderr and "FLOPs estimate: 5.31M\n" in done.stdout
    closing = re.search(r"in us: Warmup: \d+, no stats: (\d+), with stats: (\d+)\n", done.stdout)
    assert list(map(int, closing.groups())) == pytest.approx([float(mean), float(traced)], abs=1)
    assert "Input layers: [input_1]" in done.stdout and "Output layers: [dense/Softmax]" in done.stdout
    assert_imports_back(inferlap, done.stdout)


@pytest.mark.slow
def test_a_failure_prints_no_figure(inferlap):
    flags = ("--use_xnnpack=false", "--require_full_delegation=true", *SHORT)
    done = inferlap("benchmark-model", "--graph=mlp", *flags, status=1)
    assert "--require_full_delegation" in done.stderr and not done.stdout


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--use_nnapi=true"], "--use_nnapi cannot be honoured"),
        (["--num_run=5"], "Did you mean --num_runs?"),
        (["--max_num_runs=5"], "Use --num_runs"),
        (["--num_runs=many"], "--num_runs takes a whole number"),
        (["--num_runs=1", "--num_runs=2"], "given twice"),
        (["threads=2"], "threads=2 is neither"),
    ],
)
def test_a_wrong_command_is_refused_by_name(inferlap, words, message):
    done = inferlap("benchmark-model", "--graph=mlp", *words, status=2)
    assert message in done.stderr and not done.stdout


@pytest.mark.parametrize("tool", FLAGS)
def test_a_flag_that_cannot_be_honoured_passes_only_at_its_default(tool):
    defaults = {name: flag.default for name, flag in FLAGS[tool].items() if flag.refusal}
    assert len(defaults) > 3
    assert values(tool, {name: str(default) for name, default in defaults.items()}) == values(tool, {})
    for name, default in defaults.items():
        with pytest.raises(ConfigError, match=f"--{name} cannot"):
            values(tool, {name: str(not default) if isinstance(default, bool) else "7"})


def test_the_tflite_defaults_and_flags_reach_the_case():
    case = planned()
    rule = case.protocol
    assert (rule.loop, rule.num_runs, rule.min_secs, rule.max_secs) == ("tflite", 50, 1, 150)
    assert (rule.warmup_runs, rule.warmup_min_secs, case.threads, case.pass_settings["profile"]) == (1, 0.5, 1, False)
    flags = {"num_threads": "3", "use_xnnpack": "false", "run_delay": "0.25", "benchmark_name": "a, ${b}"}
    case = planned(external_delegate_path="libx.so", external_delegate_options="dir:/a:b;level:1.10;", **flags)
    assert (case.threads, case.protocol.run_delay_secs, case.tags) == (3, 0.25, {"benchmark_name": "a, ${b}"})
    assert (case.options["xnnpack"], case.options["delegate"]) == (False, "libx.so")
    assert case.options["delegate_options"] == {"dir": "/a:b", "level": "1.10"}


def test_tflite_inputs_go_by_place_when_their_names_differ(capsys):
    case = planned(input_layer="image", input_layer_shape="4,784", input_layer_value_range="image,-2,9")
    assert case.request.inputs == {"input": InputSetting(shape=(4, 784), range=(-2, 9))}
    assert "image stands for" in capsys.readouterr().err


def test_names_with_colons():
    assert layers.ranges("x:0,0,9:b,-1,2") == {"x:0": {"range": [0, 9]}, "b": {"range": [-1, 2]}}
    assert layers.files(r"x::0:a.bin,y\:1:b.bin") == {"x:0": {"file": "a.bin"}, "y:1": {"file": "b.bin"}}


@pytest.mark.slow
def test_a_frozen_graph_is_fed_zeros_after_its_given_values(tensorflow):
    case = planned(tensorflow)
    assert (case.protocol.loop, case.protocol.num_runs, case.protocol.max_secs) == ("tensorflow", 1000, 10)
    assert (case.threads, case.request.inputs) == (-1, {"input": InputSetting(value=0)})
    inner = {"input_layer": "dense2:0", "input_layer_shape": "2,64", "input_layer_values": "1.5,2"}
    case = planned(tensorflow, output_layer="logits", input_layer_type="float", **inner)
    assert np.array_equal(case.request.inputs["dense2:0"].value, np.pad([1.5, 2], (0, 126)).reshape(2, 64))
    with pytest.raises(ConfigError, match="says int32, but the input input is float32"):
        planned(tensorflow, input_layer_type="int32")
    with pytest.raises(ConfigError, match="replace the -1"):
        planned(tensorflow, input_layer_shape="-1,784")


@pytest.mark.parametrize(("count", "text"), [(0, "0"), (999, "999"), (5_313_536, "5.31M"), (50 * 10**9, "50.00B")])
def test_large_numbers_are_spelt_as_the_tool_does(count, text):
    assert abbreviated(count) == text
