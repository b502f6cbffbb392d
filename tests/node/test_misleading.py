"""The ways in which inference benchmarks mislead, on real models."""

import json
import os

import onnx.parser
import pytest

from support import missing_hardware, warning

pytestmark = pytest.mark.slow


def test_a_launchers_thread_variables_change_nothing(inferlap, models):
    if len(os.sched_getaffinity(0)) < 2:
        missing_hardware("two cores")
    words = (f"model={models}/tiny_resnet8_fp32.tflite,{models}/tiny_vww_fp32.onnx", "threads=1,2")
    seen = []
    for env in ({}, {"OMP_NUM_THREADS": "1"}):
        swept = inferlap.sweep(*words, env=env)
        trials = {trial["case_id"]: trial for trial in swept["trials"]}
        seen.append([(len(trials[r["case_id"]]["cpus"]), trials[r["case_id"]]["os_threads"]) for r in swept["summary"]])
        assert all(0 < row["cpu_utilization"] < row["threads"] + 0.5 for row in swept["summary"])
    assert seen[0] == seen[1]
    for (one_core, few), (two_cores, more) in (seen[0][:2], seen[0][2:]):
        assert (one_core, two_cores) == (1, 2) and more > few


@pytest.mark.parametrize("backend", ["litert", "onnxruntime"])
def test_more_threads_than_cores_runs_stays_and_warns(inferlap, backend):
    cpu = min(os.sched_getaffinity(0))
    swept = inferlap.sweep("model=mlp", f"backend={backend}", "threads=8", prefix=("taskset", "-c", str(cpu)))
    assert swept.row["threads"] == 8 and "8 threads shared 1 usable core" in warning(swept.row, "oversubscribed")
    assert [trial["cpus"] for trial in swept["trials"]] == [[cpu], [cpu]]


def test_one_cases_memory_does_not_leak_into_the_next(inferlap, models):
    big, small = models / "light_resnet50.onnx", models / "tflm_hello_world_int8.tflite"
    first, after = inferlap.sweep(f"model={big},{small}", "protocol.rounds=1", "protocol.turns=1")["summary"]
    alone = inferlap.sweep(f"model={small}").row
    assert first["model_rss_bytes"] > 100e6
    assert after["peak_rss_bytes"] == pytest.approx(alone["peak_rss_bytes"], abs=3e6)


def test_model_memory_is_the_models(affine):
    lean, greedy = affine("backend.quirk=none,greedy")["summary"]
    assert greedy["model_rss_bytes"] - lean["model_rss_bytes"] == pytest.approx(200 * 2**20, abs=5e6)


def test_indices_are_valid_with_no_configuration(inferlap, models):
    review, gpt2 = inferlap.sweep(f"model={models}/movie_review_int32.tflite,{models}/tiny_gpt2_past.onnx")["summary"]
    assert (review["status"], gpt2["status"]) == ("ok", "ok")
    assert "model.dims.seq_len=1" in warning(gpt2, "shape"), "the sequence's length is a guess"
    assert warning(review, "shape") is None


def test_free_dimensions_fail_with_the_yaml_to_add_and_then_run(inferlap, models):
    row = inferlap.sweep(f"model={models}/silero_vad.onnx", status=1).row
    assert row["latency_us"] is None and 'inputs: {"input": {shape: [1, 1]}' in row["error"]

    inputs = {"input": {"shape": [1, 576]}, "state": {"shape": [2, 1, 128]}, "sr": {"value": 16000}}
    sweep = {"matrix": {"model": [{"path": str(models / "silero_vad.onnx"), "inputs": inputs}]}}
    (inferlap.folder / "vad.yaml").write_text(json.dumps(sweep))
    row = inferlap.sweep("vad.yaml").row
    assert json.loads(row["input_shapes"]) == {"input": [1, 576], "state": [2, 1, 128], "sr": []}
    assert warning(row, "shape") is None and "If" in warning(row, "control_flow")


def test_a_model_that_never_ends_is_timed_out_from_outside(inferlap, models):
    model = {"path": str(models / "litert_nested_while.tflite"), "inputs": {"arg0": {"value": 0.0}}}
    sweep = {
        "matrix": {
            "model": ["mlp", model, str(models / "tflm_person_detect.tflite"), str(models / "mnist_opset7.onnx")]
        }
    }
    (inferlap.folder / "hang.yaml").write_text(json.dumps(sweep))
    swept = inferlap.sweep("hang.yaml", "protocol.timeout_secs=3", status=1)
    assert [row["status"] for row in swept["summary"]] == ["ok", "timeout", "failed", "ok"]
    assert swept["summary"][3]["ratio"] is not None
    assert "timeout_secs=3" in swept.stderr, "shown when it happens"


def test_each_fault_has_a_row_and_a_log_and_the_rest_is_measured(affine):
    swept = affine("backend.quirk=none,killed,crashes,harmless", status=1)
    good, killed, crashed, last = swept["summary"]
    assert [row["status"] for row in swept["summary"]] == ["ok", "failed", "failed", "ok"]
    assert "SIGKILL" in killed["error"] and "SIGSEGV" in crashed["error"]
    assert killed["latency_us"] is None and last["baseline_id"] == good["case_id"] and last["rounds"] == 2
    logs = {trial["case_id"]: (swept.out / trial["log"]).read_text() for trial in swept["trials"] if trial["log"]}
    assert logs.keys() == {killed["case_id"], crashed["case_id"]}
    assert "inferlap_affine.py" in logs[crashed["case_id"]]


def test_a_failed_baseline_leaves_no_ratio(affine):
    _, other = affine("backend.quirk=crashes,none", status=1)["summary"]
    assert other["status"] == "ok" and other["ratio"] is None and warning(other, "unpaired")


def test_a_missing_interpreter_or_core_is_unsupported(inferlap):
    row = inferlap.sweep("model=mlp", "backend=litert", "cores=4000", status=1).row
    assert row["status"] == "unsupported" and "usable cores" in row["error"]
    row = inferlap.sweep("model=mlp", "backend=litert", "backend.python=/bin/false", status=1).row
    assert row["status"] == "unsupported" and "/bin/false" in row["error"]


def test_a_plugins_bug_costs_only_its_own_case(affine):
    _, mute, raises = affine("backend.quirk=none,mute,raises", status=1)["summary"]
    assert mute["status"] == "ok" and mute["outputs_match"] is None and "no outputs" in warning(mute, "unchecked")
    assert raises["status"] == "failed" and "a bug in the descriptor" in raises["error"]


def test_an_unwritable_cache_loses_nothing(inferlap, models):
    (inferlap.folder / "file").touch()
    env = {"XDG_CACHE_HOME": str(inferlap.folder / "file")}
    swept = inferlap.sweep(f"model={models}/tiny_kws_int8.tflite", "profile=true", env=env)
    assert swept.row["status"] == "ok" and all(op["time_us"] is not None for op in swept["ops"][:3])


def test_an_image_that_shrinks_to_nothing_is_not_timed(inferlap):
    text = """<ir_version: 8, opset_import: ["": 17]>
        pool (float[batch, 3, height, width] image) => (float[n, 3, h, w] y)
        { y = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(image) }"""
    onnx.save(onnx.parser.parse_model(text), inferlap.folder / "pool.onnx")
    row = inferlap.sweep("model=pool.onnx", status=1).row
    assert row["latency_us"] is None and 'inputs: {"image": {shape: [1, 3, 1, 1]}}' in row["error"]
    assert inferlap.sweep("model=pool.onnx", "model.dims.height=8", "model.dims.width=8").row["status"] == "ok"
