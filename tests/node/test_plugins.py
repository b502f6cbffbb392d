"""A pass, a loop, a target and a device from outside the package, each in one file of tests/plugin."""

import importlib
import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import inferlap as package
import inferlap_backends
from inferlap.target import frames
from inferlap.target.local import LocalTarget
from inferlap.target.rounds import Reported
from node.replay import measure
from support import missing, warning


@pytest.mark.slow
def test_a_pass_brings_its_key_its_trial_and_its_rows_and_is_added_to_a_stored_case(affine, inferlap, plugin):
    swept = affine("backend.pages=5")
    (before,) = swept["summary"]
    inferlap("run", swept.out / "config.yaml", "page_faults=50", f"out={swept.out}", env=plugin)
    assert swept["summary"] == [before]
    assert [trial["kind"] for trial in swept["trials"]] == ["timing", "timing", "page_faults"]
    assert [row["value"] for row in swept["metrics"] if row["kind"] == "page_faults"] == [pytest.approx(20, abs=1)]
    (case,) = inferlap.json("plan", swept.out / "config.yaml", env=plugin)["cases"]
    assert (case["case_id"], case["passes"]) == (before["case_id"], ["timing", "page_faults"])
    assert "page_faults cannot be many" in inferlap("plan", "page_faults=many", env=plugin, status=2).stderr


@pytest.mark.slow
def test_a_bug_in_a_pass_costs_only_that_pass(monkeypatch):
    monkeypatch.setattr("inferlap.passes.ops.OpsPass.measure_case", lambda *_: {}["a bug"])
    (cohort,) = package.plan("model=mlp", "backend=litert", "protocol.rounds=1", "protocol.turns=1").cohorts
    (row,) = measure(cohort, LocalTarget())["summary"]
    assert row["latency_us"] and warning(row, "ops") == "The ops pass failed: KeyError: 'a bug'"


@pytest.mark.slow
def test_a_loop_brings_its_key_its_rounds_and_its_estimate(affine):
    swept = affine("protocol.loop=burst", "protocol.burst=5,7", "profile=true")
    rows = swept["summary"]
    assert [(row["count"], row["estimate"], row["stop_reason"]) for row in rows] == [
        (count, "slowest", "took two bursts") for count in (10, 14)
    ]
    assert all(row["latency_us"] == row["max_us"] and row["ratio"] is None for row in rows)
    assert [json.loads(row["settings"])["protocol"].get("burst") for row in rows] == [None, 7]
    assert len(swept["ops"]) == 4


@pytest.mark.slow
def test_a_backend_names_its_own_device(affine, inferlap, plugin):
    assert affine("device=npu").row["device"] == "npu"
    assert "no npu device" in inferlap.sweep("model=mlp", "device=npu", env=plugin, status=1).row["error"]
    assert "no device dsp" in inferlap("plan", "model=mlp", "device=dsp", status=2).stderr


@pytest.mark.slow
def test_a_target_runs_rounds_on_python_3_10_with_only_numpy_and_a_runtime(tmp_path, monkeypatch):
    if not (python := os.environ.get("INFERLAP_BOARD_PYTHON")):
        missing("a board's environment: `make board-python`")
    probe = (
        "import sys, importlib.util as u; print(sys.version_info[:2], u.find_spec('pyarrow'), u.find_spec('psutil'))"
    )
    assert subprocess.check_output([python, "-c", probe], text=True) == "(3, 10) None None\n"
    for module in (package, inferlap_backends):
        (tmp_path / module.__name__).symlink_to(Path(module.__file__).parent)
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "plugin")
    target = importlib.import_module("inferlap_piped").PipedTarget(python, {**os.environ, "PYTHONPATH": str(tmp_path)})
    words = "model=mlp", "backend=tflite-runtime", "threads=1,2", "protocol.rounds=2", "protocol.turns=2"
    (cohort,) = package.plan(*words, "counters=software", f"backend.python={python}").cohorts
    tables = measure(cohort, target, reads_graphs=True)
    one, two = tables["summary"]
    assert [(row["status"], row["rounds"], row["macs"]) for row in (one, two)] == [("ok", 2, 109_184)] * 2
    assert two["ratio"] > 0 and two["outputs_match"] and warning(two, "ops") is None
    assert {trial["kind"] for trial in tables["trials"]} >= {"timing", "ops"}
    assert any(row["time_us"] for row in tables["ops"])


PLAIN = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text() | st.binary(),
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(st.text() | st.integers(), inner),
    max_leaves=8,
)


@given(PLAIN)
def test_plain_data_crosses_a_pipe_unchanged(value):
    assert frames.read_reply(frames.frame(Reported(0, value))) == Reported(0, value)


@pytest.mark.parametrize(
    "array", [np.float16([[1, np.inf]]), np.array([b"a", b"\xff"], object), np.zeros((0, 2), bool)]
)
def test_so_do_arrays(array):
    event = frames.read_reply(frames.frame(Reported(0, array)))
    np.testing.assert_array_equal(event.value, array, strict=True)


def test_a_target_can_make_only_our_dataclasses():
    for foreign in (subprocess.Popen, package.InferlapError, pytest.Mark, os.system, frames.frame):
        with pytest.raises(ValueError, match="no part of a round"):
            frames.read_reply(frames.frame(Reported(0, foreign)))
