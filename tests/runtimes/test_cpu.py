"""LiteRT, tflite-runtime and ONNX Runtime on the CPU, through the command."""

import csv
import json
import os
from collections import defaultdict

import pytest

from support import warning

pytestmark = pytest.mark.slow

REFUSED = {
    "litert_dynamic_shapes.tflite": ("fails with XNNPACK", "backend.xnnpack=false"),
    "mobilenet_v1_0.25_128_quant_edgetpu.tflite": ("Edge TPU", "backend.delegate=libedgetpu.so.1"),
    "whitespace_tokenizer_flex.tflite": ("Flex", "backend=tensorflow"),
    "tflm_person_detect.tflite": ("quantized_dimension", "Convert the model again"),
}
ENTRIES = {
    "silero_vad.onnx": {
        "inputs": {"input": {"shape": [1, 576]}, "state": {"shape": [2, 1, 128]}, "sr": {"value": 16000}}
    },
    "litert_nested_while.tflite": {"inputs": {"arg0": {"value": 0.5}}},
    # An empty tensor, which XNNPACK cannot take.
    "litert_dynamic_shapes.tflite": {"inputs": {"z": {"value": 0}}},
}


def sweep_file(inferlap, **matrix):
    (path := inferlap.folder / "sweep.yaml").write_text(json.dumps({"matrix": matrix}))
    return path


def by_model(swept, table):
    names, rows = {row["case_id"]: row["model"] for row in swept["summary"]}, defaultdict(list)
    for row in swept[table]:
        rows[names[row["case_id"]]].append(row)
    return rows


@pytest.fixture(scope="module")
def every_model(module_inferlap, models):
    with (models / "models.tsv").open() as table:
        files = [row["file"] for row in csv.DictReader(table, delimiter="\t")]
    entries = [{"path": str(models / f), **ENTRIES.get(f, {})} for f in files if f.endswith((".tflite", ".onnx"))]
    path = sweep_file(module_inferlap, model=entries)
    swept = module_inferlap.sweep(path, "profile=true", "protocol.rounds=1", status=1)
    swept.rows = {row["model"]: row for row in swept["summary"]}
    assert len(swept.rows) == len(entries)
    return swept


def test_every_model_runs_or_says_why_not(every_model):
    failed = {name: row for name, row in every_model.rows.items() if row["status"] != "ok"}
    assert failed.keys() == REFUSED.keys(), [row["error"] for row in failed.values()]
    for name, row in failed.items():
        assert (row["status"], row["latency_us"]) == ("failed", None)
        assert all(words in row["error"] for words in (name, *REFUSED[name])), row["error"]


def test_every_product_of_every_model_has_a_time(every_model):
    for name, ops in by_model(every_model, "ops").items():
        if name not in REFUSED:
            assert any(op["time_us"] for op in ops), name
            assert all(op["time_us"] and op["ran_on"] for op in ops if op["macs"]), name
    assert by_model(every_model, "ops").keys() >= every_model.rows.keys() - REFUSED.keys()


def test_a_delegate_that_takes_nothing_is_stored_and_warned_of(every_model):
    loop, whole = every_model.rows["litert_multi_subgraphs_while.tflite"], every_model.rows["tiny_resnet8_fp32.tflite"]
    assert (loop["delegated_share"], loop["partitions"]) == (0, 0)
    assert "took 0 of the model's 1 operators" in warning(loop, "delegation")
    assert (whole["ran_on"], whole["delegated_share"], whole["partitions"]) == ("XNNPACK", 1, 1)
    assert warning(whole, "delegation") is None


def test_the_profile_is_of_the_kernels_that_were_timed(every_model):
    ops = by_model(every_model, "ops")
    mobilenet = ops["mobilenet_v1_0.25_224_fp32.tflite"]
    assert len(mobilenet) == 31
    assert all(op["time_us"] and op["fused_into"] is None for op in mobilenet)
    share = sum(op["ran_on"] == "XNNPACK" for op in mobilenet) / len(mobilenet)
    assert every_model.rows["mobilenet_v1_0.25_224_fp32.tflite"]["delegated_share"] == pytest.approx(share)
    (custom,) = [op for op in ops["mediapipe_selfie_seg.tflite"] if "TransposeBias" in op["op_type"]]
    assert custom["ran_on"] == "XNNPACK"


def test_a_roof_from_chosen_blas_kernels_says_so(every_model):
    (peak,) = [row for row in by_model(every_model, "metrics")["dtln_1_lstm.onnx"] if row["name"] == "roof_flops_per_s"]
    assert peak["value"] > 0
    assert ("OPENBLAS_CORETYPE" in (peak["note"] or "")) == bool(os.environ.get("OPENBLAS_CORETYPE"))


def test_the_profilers_cost_is_shown_apart_from_the_latency(every_model):
    metrics = {row["name"]: row["value"] for row in by_model(every_model, "metrics")["dtln_1_lstm.onnx"]}
    assert min(metrics[name] for name in ("ops_plain_us", "ops_sum_us", "profiler_overhead_us", "arena_bytes")) > 0
    assert metrics["ops_sum_us"] < metrics["ops_hooked_us"]
    trials = {row["trial_id"]: row["kind"] for row in by_model(every_model, "trials")["dtln_1_lstm.onnx"]}
    samples = by_model(every_model, "samples")["dtln_1_lstm.onnx"]
    timed = [row for row in samples if row["phase"] == "measured" and trials[row["trial_id"]] == "timing"]
    assert "ops" in trials.values()
    assert every_model.rows["dtln_1_lstm.onnx"]["count"] == len(timed)


def test_recurrent_work_is_counted_and_unknown_work_is_a_lower_bound(every_model):
    lstms = [op for op in by_model(every_model, "ops")["dtln_1_lstm.onnx"] if op["op_type"] == "LSTM"]
    assert every_model.rows["dtln_1_lstm.onnx"]["macs"] == 361_088
    assert sum(op["macs"] for op in lstms) / 361_088 == pytest.approx(0.91, abs=0.005)
    silero = every_model.rows["silero_vad.onnx"]
    assert silero["macs"] != 0
    assert silero["macs"] or silero["macs_lower_bound"]
    assert not every_model.rows["mobilenet_v1_0.25_128_quant_edgetpu.tflite"]["macs"]


def test_a_signature_that_nobody_chose_is_named(every_model):
    assert "add, mul, sub, and add ran" in warning(every_model.rows["litert_multi_signature.tflite"], "signature")


def test_without_xnnpack(inferlap, models):
    names = ("tiny_resnet8_fp32.tflite", "litert_dynamic_shapes.tflite", "mediapipe_selfie_seg.tflite")
    files = ",".join(str(models / name) for name in names)
    swept = inferlap.sweep(f"model={files}", "backend.xnnpack=false", "profile=true", "protocol.rounds=1", status=1)
    resnet, dynamic, selfie = ({row["model"]: row for row in swept["summary"]}[name] for name in names)
    assert [row["ran_on"] for row in (resnet, dynamic)] == ["CPU", "CPU"]
    assert selfie["status"] == "failed"
    assert "backend.xnnpack=true" in selfie["error"]
    metrics = {row["name"]: row["value"] for row in by_model(swept, "metrics")[names[0]]}
    figures = [metrics[name] for name in ("weight_bytes", "live_peak_bytes", "arena_bytes", "scratch_bytes")]
    assert figures == [310_832, 196_608, 798_720, 589_824]
    assert "delegate_bytes" not in metrics


def test_xnnpack_holds_its_packed_weights_outside_the_arena(every_model):
    metrics = {row["name"]: row["value"] for row in by_model(every_model, "metrics")["tiny_resnet8_fp32.tflite"]}
    assert metrics["arena_bytes"] < metrics["weight_bytes"] < metrics["delegate_bytes"] < 10 * metrics["weight_bytes"]


def test_a_batch_that_breaks_the_graph_fails_and_names_the_shape(inferlap, models):
    names = ("tiny_resnet8_fp32.tflite", "mobilenet_v1_0.25_128_quant.tflite", "mnist_opset7.onnx")
    swept = inferlap.sweep(f"model={','.join(str(models / name) for name in names)}", "batch=4", status=1)
    resnet, mobilenet, mnist = ({row["model"]: row for row in swept["summary"]}[name] for name in names)
    assert (resnet["status"], resnet["batch"], resnet["macs"]) == ("ok", 4, 4 * 12_501_632)
    for row, shape in ((mobilenet, "[4, 128, 128, 3]"), (mnist, "[4, 1, 28, 28]")):
        assert (row["status"], row["latency_us"]) == ("failed", None)
        assert shape in row["error"]


def test_onnxruntime_options_reach_the_runtime(inferlap):
    words = ("backend.optimization=none,all", "backend.spinning=false", "backend.inter_op_threads=2")
    swept = inferlap.sweep("model=mlp", "backend=onnxruntime", *words, "profile=true", "protocol.rounds=1")
    levels = {row["case_id"]: json.loads(row["settings"])["backend"]["optimization"] for row in swept["summary"]}
    fused = {(levels[op["case_id"]], op["fused_into"] is not None) for op in swept["ops"] if op["op_type"] == "Relu"}
    assert fused == {("none", False), ("all", True)}


def test_litert_and_tflite_runtime_are_paired_in_one_sweep(inferlap, models, tflite_python):
    model = f"model={models / 'tiny_kws_int8.tflite'}"
    swept = inferlap.sweep(model, "backend=litert,tflite-runtime", f"backend.python={tflite_python}", "profile=true")
    new, old = sorted(swept["summary"], key=lambda row: row["backend"])
    assert old["runtime_version"] == "2.14.0" != new["runtime_version"]
    assert (old["baseline_id"], old["cohort_id"]) == (new["case_id"], new["cohort_id"])
    assert old["ratio"] > 0
    assert all(op["time_us"] or op["fused_into"] is not None for op in swept["ops"])


def test_tflite_runtime_times_an_xnnpack_partition_as_a_whole_and_says_so(inferlap, tflite_python):
    swept = inferlap.sweep("model=mlp", "backend=tflite-runtime", f"backend.python={tflite_python}", "profile=true")
    assert "per partition" in warning(swept.row, "ops_by_partition")
    assert sum(op["time_us"] is not None for op in swept["ops"]) == 1


def test_tflite_runtime_without_its_environment_says_how_to_make_one(inferlap):
    row = inferlap.sweep("model=mlp", "backend=tflite-runtime", status=1).row
    assert row["status"] == "unsupported"
    assert "backend.python=" in row["error"]
