"""The device `gpu`. LiteRT's accelerator runs on Mesa's software Vulkan driver."""

import os
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

from support import missing, missing_hardware, warning

pytestmark = pytest.mark.slow

HAS_CUDA = "CUDAExecutionProvider" in onnxruntime.get_available_providers() and Path("/dev/nvidiactl").exists()


@pytest.fixture
def lavapipe():
    icd = os.environ.get("INFERLAP_LAVAPIPE_ICD") or missing("mesa-lavapipe's ICD file in INFERLAP_LAVAPIPE_ICD")
    return {"VK_ICD_FILENAMES": icd}


def test_without_a_gpu_neither_runtime_times_the_cpu_in_its_place(inferlap):
    hidden = {"VK_ICD_FILENAMES": os.devnull, "CUDA_VISIBLE_DEVICES": ""}
    words = ("backend=litert,onnxruntime", "device=gpu", "backend.cpu_fallback=false,true")
    rows = inferlap.sweep("model=mlp", *words, env=hidden, status=1)["summary"]
    assert [(row["status"], row["latency_us"]) for row in rows] == [("unsupported", None)] * 4
    assert all(("Vulkan" if row["backend"] == "litert" else "CUDA") in row["error"] for row in rows)


def test_gpu_hidden_runs_on_the_cpu_and_says_so(inferlap):
    rows = inferlap.sweep("model=mlp", "backend=litert,onnxruntime", "device=gpu_hidden")["summary"]
    assert {row["ran_on"] for row in rows} == {"XNNPACK", "CPUExecutionProvider"}


def test_litert_names_its_adapter_and_agrees_with_the_cpu(inferlap, lavapipe):
    swept = inferlap.sweep("model=mlp", "device=cpu,gpu", "batch=3", "profile=true", "protocol.rounds=1", env=lavapipe)
    (gpu,) = [row for row in swept["summary"] if row["device"] == "gpu"]
    assert gpu["ran_on"].startswith("WebGPU: llvmpipe")
    assert (gpu["delegated_share"], gpu["batch"], gpu["outputs_match"]) == (1, 3, True)
    assert "emulates a GPU" in warning(gpu, "software_gpu")
    assert all("one unit" in op["reason"] for op in swept["ops"] if op["case_id"] == gpu["case_id"])


def test_the_timed_call_waits_for_the_result(opened, builtin, lavapipe, monkeypatch):
    from ai_edge_litert.tensor_buffer import TensorBuffer

    monkeypatch.setenv(*lavapipe.popitem())
    session, _ = opened(builtin("mlp.tflite"), device="gpu")
    # With the only call that waits for the GPU gone, the result can have come only from inside `run`.
    monkeypatch.delattr(TensorBuffer, "read")
    on_cpu, _ = opened(builtin("mlp.tflite"))
    np.testing.assert_allclose(*session.outputs().values(), *on_cpu.outputs().values(), atol=1e-5)


def test_operators_that_the_gpu_lacks_go_to_the_cpu_only_if_asked(inferlap, models, lavapipe):
    words = ("device=gpu", "protocol.rounds=1")
    movie, loop = models / "movie_review_int32.tflite", models / "litert_multi_subgraphs_while.tflite"
    refused = inferlap.sweep(f"model={movie}", *words, env=lavapipe, status=1).row
    assert refused["status"] == "unsupported"
    assert all(each in refused["error"] for each in ("GATHER", "backend.cpu_fallback=true"))
    swept = inferlap.sweep(f"model={movie},{loop}", *words, "backend.cpu_fallback=true", env=lavapipe, status=1)
    none, partly = sorted(swept["summary"], key=lambda row: row["model"])
    assert (partly["status"], partly["delegated_share"]) == ("ok", 0.8)
    assert partly["ran_on"].endswith("+CPU")
    assert (none["status"], none["latency_us"]) == ("unsupported", None)


def test_cuda_runs_the_whole_model(inferlap):
    if not HAS_CUDA:
        missing_hardware("an NVIDIA GPU, with onnxruntime-gpu")
    rows = inferlap.sweep("model=mlp", "backend=onnxruntime", "device=cpu,gpu")["summary"]
    (gpu,) = [row for row in rows if row["device"] == "gpu"]
    assert (gpu["ran_on"], gpu["delegated_share"]) == ("CUDAExecutionProvider", 1)
    assert gpu["output_error"] < 1e-2
