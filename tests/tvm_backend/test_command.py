"""TVM through the real command. Each sweep starts TVM anew, so the tests share a few."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from inferlap_backends.tvm import TVM
from support import missing_hardware, warning

pytestmark = pytest.mark.slow


def by(rows, *keys):
    return {tuple(row[key] for key in keys): row for row in rows}


def of(swept, table, row):
    return [each for each in swept[table] if each["case_id"] == row["case_id"]]


def metrics(swept, row):
    return {each["name"]: each["value"] for each in of(swept, "metrics", row)}


@pytest.fixture(scope="module")
def mlp(tvm, module_inferlap):
    return module_inferlap.sweep("model=mlp", "backend=tvm", "counters=basic,flops,software", "profile=true")


def test_the_counter_table_has_a_row_for_each_layer(mlp, inferlap):
    layers = [op for op in mlp["ops"] if op["macs"]]
    assert [op["macs"] for op in layers] == [100_352, 8_192, 640]
    assert all(op["time_us"] > 0 and op["step"].startswith("fused_") for op in layers)
    assert [op["fused_into"] for op in mlp["ops"] if op["op_type"] == "Relu"] == [op["op_index"] for op in layers[:2]]
    counted = {row["op_index"] for row in mlp["counters"] if row["event"] == "perf::TASK-CLOCK" and row["value"]}
    assert counted >= {None, *(op["op_index"] for op in layers)}
    printed = inferlap("show", mlp.out, "--ops").stdout
    for word in ("Sum", "Total", "100,352", "8,192", "untuned"):
        assert word in printed
    assert warning(mlp.row, "untuned")


def test_a_second_sweep_compiles_nothing_even_with_other_threads(mlp, module_inferlap):
    if len(os.sched_getaffinity(0)) < 2:
        missing_hardware("two cores")
    # With no linker to be found, a build would be refused.
    hidden = {"PATH": str(Path(module_inferlap.program).parent), "CC": "", "CXX": "", "OMP_NUM_THREADS": "1"}
    again = module_inferlap.sweep("model=mlp", "backend=tvm", "threads=1,2", env=hidden)
    one, two = (of(again, "trials", row)[0] for row in sorted(again["summary"], key=lambda row: row["threads"]))
    assert (len(one["cpus"]), len(two["cpus"])) == (1, 2)
    assert two["os_threads"] == one["os_threads"] + 1


def test_a_trial_does_not_load_pytorch(tvm):
    code = f"import sys, {', '.join(TVM.preload)}; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_gpu_never_falls_back_to_the_cpu(tvm, inferlap):
    if tvm.cuda().exist:
        rows = inferlap.sweep("model=mlp", "backend=tvm", "device=cpu,gpu", "profile=true")
        gpu = by(rows["summary"], "device")["gpu",]
        assert "cuda" in of(rows, "trials", gpu)[0]["ran_on"]
        assert gpu["outputs_match"]
    else:
        row = inferlap.sweep("model=mlp", "backend=tvm", "device=gpu", status=1).row
        assert (row["status"], row["latency_us"]) == ("unsupported", None)
        assert "cuda" in row["error"].lower()


def test_a_library_gives_prefill_and_decode_rows(decoder, inferlap):
    stages = [
        {"path": str(decoder), "name": "prefill", "signature": "prefill", "inputs": {"ids": {"shape": [8]}}},
        {"path": str(decoder), "name": "decode", "signature": "decode", "backend": {"context": 8}},
        {"path": str(decoder), "name": "by phase", "phase": ["prefill", "decode"], "tokens": 8},
    ]
    (inferlap.folder / "llm.yaml").write_text(yaml.safe_dump({"matrix": {"model": stages}}))
    swept = inferlap.sweep("llm.yaml", "profile=true")
    assert len(swept["summary"]) == 4
    for row in swept["summary"]:
        tokens, context = (1, 8) if "decode" in row["ran_on"] else (8, 0)
        assert ("decode" in row["ran_on"]) == ("decode" in row["axes"])
        found = metrics(swept, row)
        assert row["tokens_per_s"] == found["tokens_per_s"] == pytest.approx(tokens / row["latency_us"] * 1e6)
        assert found["context_tokens"] == context
        ops = of(swept, "ops", row)
        assert all(op["time_us"] > 0 for op in ops)
        assert any("softmax" in op["op_type"] for op in ops)
        assert not warning(row, "untuned")


def fixed_decoder(onnx_file, name, new, past):
    text = f"""{name} (int64[{new}] input_ids, float[{past}, 16] past)
        => (float[{new}, 32] logits, float[n, 16] cache) {{
        embedded = Gather (table, input_ids)
        query = MatMul (embedded, projection)
        cache = Concat <axis = 0> (past, embedded)
        keys = Transpose (cache)
        scores = MatMul (query, keys)
        weights = Softmax (scores)
        mixed = MatMul (weights, cache)
        logits = MatMul (mixed, head)
    }}"""
    return onnx_file(name, text, table=(32, 16), projection=(16, 16), head=(16, 32))


@pytest.fixture(scope="module")
def on_opencl(pocl, module_inferlap, onnx_file):
    stages = fixed_decoder(onnx_file, "prefill", 8, 0), fixed_decoder(onnx_file, "decode", 1, 8)
    sweep = {
        "matrix": {"model": list(map(str, stages)), "backend": ["onnxruntime", "tvm"], "device": ["cpu", "opencl"]},
        "exclude": [{"backend": "onnxruntime", "device": "opencl"}],
    }
    (module_inferlap.folder / "fixed.yaml").write_text(yaml.safe_dump(sweep))
    swept = module_inferlap.sweep("fixed.yaml", "backend.opencl_platform=portable", "profile=true")
    return swept, {row["model"]: row for row in swept["summary"] if row["device"] == "opencl"}


@pytest.mark.parametrize(("name", "tokens", "past"), [("prefill.onnx", 8, 0), ("decode.onnx", 1, 8)])
def test_every_kernel_has_a_time_and_an_operator(on_opencl, name, tokens, past):
    swept, rows = on_opencl
    row = rows[name]
    ops, kernels = by(of(swept, "ops", row), "op_index"), of(swept, "kernels", row)
    assert [kernel["launch"] for kernel in kernels] == list(range(len(kernels)))
    assert {"Gather", "MatMul", "Softmax"} <= {ops[kernel["op_index"],]["op_type"] for kernel in kernels}
    for kernel in kernels:
        assert kernel["time_us"] > 0 and kernel["queue_delay_us"] >= 0
        assert ops[kernel["op_index"],]["time_us"] > 0
        assert all(whole % part == 0 for whole, part in zip(kernel["global_size"], kernel["local_size"], strict=True))
    found = metrics(swept, row)
    assert (found["tokens"], found["copy_to_device_bytes"]) == (tokens, tokens * 8 + past * 16 * 4)
    assert found["copy_from_device_us"] > 0


def test_the_outputs_match_and_a_cpu_device_is_called_one(on_opencl):
    swept, rows = on_opencl
    assert [row["outputs_match"] for row in swept["summary"] if row["backend"] == "tvm"] == [True] * 4
    for row in rows.values():
        assert warning(row, "opencl_cpu")
        assert of(swept, "trials", row)[0]["ran_on"].startswith("OpenCL on a CPU: ")


def test_no_platform_is_unsupported(tvm, inferlap, tmp_path):
    row = inferlap.sweep(
        "model=mlp", "backend=tvm", "device=opencl", env={"OCL_ICD_VENDORS": str(tmp_path)}, status=1
    ).row
    assert (row["status"], row["latency_us"]) == ("unsupported", None)
    assert "No OpenCL platform" in row["error"]
