"""`inferlap compare` on real runs. The margins are so wide, and the slowdown so large, that noise decides nothing."""

import json
import shutil

import numpy as np
import onnx
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from onnx import TensorProto, helper, numpy_helper

import inferlap as api

pytestmark = pytest.mark.slow

BRIEF = ("protocol.min_rounds=3", "protocol.turns=4", "compare.max_secs=120")


def write_chain(path, length):
    weights = numpy_helper.from_array(np.eye(128, dtype=np.float32), "w")
    nodes = [helper.make_node("MatMul", [f"t{n}", "w"], [f"t{n + 1}"], f"product{n}") for n in range(length)]
    first, last = (helper.make_tensor_value_info(f"t{n}", TensorProto.FLOAT, [64, 128]) for n in (0, length))
    graph = helper.make_graph(nodes, "chain", [first], [last], [weights])
    path.parent.mkdir(exist_ok=True)
    onnx.save(helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]), path)


@pytest.fixture(scope="module")
def command(module_inferlap):
    for name, length in {"old/same": 4, "new/same": 4, "old/grown": 1, "new/grown": 40, "old/gone": 1}.items():
        write_chain(module_inferlap.folder / f"{name}.onnx", length)
    return module_inferlap


FOLDERS = ("compare", "old", "new", *BRIEF, "compare.margin=200%", "out=paired")


@pytest.fixture(scope="module")
def folders(command):
    return command(*FOLDERS, "--json", status=1)


def test_a_slowdown_is_a_regression_and_a_copy_passes(folders):
    grown, same = json.loads(folders.stdout)
    assert (grown["name"], grown["baseline_name"], grown["verdict"]) == (
        "new/grown.onnx",
        "old/grown.onnx",
        "regression",
    )
    assert 3 < grown["ratio_low"] <= grown["ratio"] <= grown["ratio_high"]
    assert {op["op_type"] for op in grown["operators"]} == {"MatMul"}
    assert (same["verdict"], same["paired"], same["outputs_match"]) == ("pass", True, True)
    assert "gone.onnx has no counterpart" in folders.stderr


def test_the_same_out_gives_the_same_verdicts_as_a_table_and_as_markdown(command, folders):
    change = f"{json.loads(folders.stdout)[0]['ratio'] - 1:+.1%}"
    table, markdown = command(*FOLDERS, status=1).stdout, command(*FOLDERS, "--markdown", status=1).stdout
    assert all(word in table for word in (change, "regression", "MatMul", "gone.onnx"))
    assert markdown.startswith("**1 regression, 1 pass, at a margin of 200%**")
    assert "| old/same.onnx | new/same.onnx |" in markdown


def test_all_passing_exits_with_0(command, folders):
    assert {each["verdict"] for each in command.json(*FOLDERS, "compare.margin=1000000%")} == {"pass"}


def test_a_stored_ratio_against_another_baseline_is_not_reused(command, folders):
    write_chain(command.folder / "other-old/grown.onnx", 2)
    words = ("model=[{path:other-old/grown.onnx},{path:new/grown.onnx,name:new/grown.onnx}]", *BRIEF)
    shutil.copytree(command.folder / "paired", command.folder / "reused")
    (only,) = command.json("compare", *words, "out=reused", status=3)
    assert (only["ratio"], "new out=" in only["reason"]) == (None, True)


def test_one_round_is_inconclusive(command):
    (only,) = command.json("compare", "old/same.onnx", "new/same.onnx", "protocol.rounds=1", "profile=false", status=3)
    assert only["verdict"] == "inconclusive"
    assert "protocol.rounds=1" in only["reason"]


def test_a_case_that_fails_exits_with_1(command):
    (command.folder / "cut.onnx").write_bytes((command.folder / "old/same.onnx").read_bytes()[:999])
    (only,) = command.json("compare", "model=old/same.onnx,cut.onnx", "protocol.rounds=2", "profile=false", status=1)
    assert (only["verdict"], only["status"], only["ratio"]) == ("inconclusive", "failed", None)
    assert only["reason"].startswith("cut.onnx: failed")


@pytest.fixture(scope="module")
def stored(command):
    """Writes a copy of one real results folder, with some columns of its summary changed."""
    swept = command.sweep("model=old/same.onnx")

    def copy(name, latency_us=100.0, **columns):
        folder = shutil.copytree(swept.out, command.folder / name, dirs_exist_ok=True)
        columns |= {"latency_us": latency_us, "latency_low_us": latency_us - 4, "latency_high_us": latency_us + 4}
        schema = pq.read_schema(folder / "summary.parquet")
        pq.write_table(pa.Table.from_pylist([swept.row | columns], schema), folder / "summary.parquet")
        return folder

    return copy


@pytest.mark.parametrize(
    ("after_us", "verdict", "status"), [(80, "pass", 0), (103, "inconclusive", 3), (120, "regression", 1)]
)
def test_stored_folders_get_an_unpaired_verdict_from_the_far_ends_of_their_intervals(
    command, stored, after_us, verdict, status
):
    (only,) = command.json("compare", stored("before"), stored("after", after_us), status=status)
    assert (only["verdict"], only["paired"]) == (verdict, False)
    assert only["reason"].startswith("Unpaired")
    assert (only["ratio_low"], only["ratio_high"]) == pytest.approx(((after_us - 4) / 104, (after_us + 4) / 96))


def test_stored_folders_from_unlike_hosts_are_refused_unless_told(command, stored):
    words = ("compare", stored("before"), stored("board", host="pi", host_kind="arm"), "compare.margin=20%")
    assert "--unlike-hosts" in command(*words, status=2).stderr
    assert "pass (unpaired)" in command(*words, "--unlike-hosts").stdout


def test_stored_folders_match_a_changed_model_but_not_changed_settings(command, stored):
    before, after = stored("before"), command.sweep("model=new/grown.onnx", "model.name=same.onnx", "tags.a=b").out
    (only,) = api.compare(before, after)
    assert (only.model, only.paired) == ("same.onnx", False)
    other = command.sweep("model=old/same.onnx", "seed=1").out
    assert "differ in seed" in command("compare", before, other, status=2).stderr
