"""The interpreter's session and hooks, in this process."""

import ctypes
import itertools

import numpy as np
import pytest

from inferlap.backend import ModelError, Unsupported
from inferlap.graph import InputRequest
from inferlap_backends.litert import internals
from inferlap_backends.litert.tidl import tidl_metrics


def recorded(hooks):
    calls = []
    run = hooks.attach(itertools.count().__next__, lambda *call: calls.append(call))
    run()
    return calls


@pytest.mark.parametrize("xnnpack", [True, False])
def test_each_operator_is_hooked_once_and_the_timed_run_not_at_all(opened, builtin, xnnpack):
    session, graph = opened(builtin("mlp.tflite"), xnnpack=xnnpack)
    hooks = session.hooks(graph)
    calls = recorded(hooks)
    session.run()
    places = range(len(graph.operators))
    assert calls == [(place, 2 * place, 2 * place + 1) for place in places]
    assert [step.operators for step in hooks.steps] == [(place,) for place in places]
    assert {step.ran_on for step in hooks.steps} == {"XNNPACK" if xnnpack else "CPU"}
    assert not hooks.warnings
    assert hooks.idle_ns > 0


def test_an_error_in_a_hook_reaches_the_caller(opened, builtin):
    session, graph = opened(builtin("mlp.tflite"), xnnpack=False)
    run = session.hooks(graph).attach(lambda: 1 / 0, print)
    with pytest.raises(ZeroDivisionError):
        run()
    session.run()


def test_the_bodies_of_a_loop_count_once_inside_it(opened, models):
    session, graph = opened(models / "litert_multi_subgraphs_while.tflite")
    hooks = session.hooks(graph)
    assert [step.op_type for step in hooks.steps] == ["WHILE"]
    assert recorded(hooks) == [(0, 0, 1)]


def test_hooks_say_where_they_undo_a_fusion(opened, models):
    session, graph = opened(models / "mediapipe_face_short_fp16.tflite")
    hooks = session.hooks(graph)
    assert "PAD and RELU" in hooks.warnings["hooks_changed_kernels"]
    assert "DEQUANTIZE" not in {step.op_type for step in hooks.steps}


def test_an_unknown_struct_layout_stops_the_hooks_and_not_the_timing(opened, builtin, monkeypatch):
    class Shifted(ctypes.Structure):
        _fields_ = (
            *internals._TfLiteTensor._fields_[:3],
            ("added", ctypes.c_void_p),
            *internals._TfLiteTensor._fields_[3:-1],
        )

    class Context(ctypes.Structure):
        _fields_ = tuple(
            (name, ctypes.POINTER(Shifted) if name == "tensors" else kind)
            for name, kind in internals._TfLiteContext._fields_
        )

    monkeypatch.setattr(internals, "_TfLiteContext", Context)
    session, graph = opened(builtin("mlp.tflite"))
    with pytest.raises(Unsupported, match="lays out TfLiteTensor"):
        session.hooks(graph)
    session.reset()
    session.run()
    assert next(iter(session.outputs().values())).sum() == pytest.approx(1)
    assert session.ran().delegated_share is None
    assert "TfLiteTensor" in session.ran().warnings["delegation"]
    assert session.memory() == ()


@pytest.mark.parametrize(
    ("name", "stateful"), [("tflm_mnist_lstm", True), ("tiny_resnet8_fp32", False), ("dtln_1_dynrange", False)]
)
@pytest.mark.parametrize("xnnpack", [True, False])
def test_every_inference_does_the_same_work(opened, models, name, stateful, xnnpack):
    session, _ = opened(models / f"{name}.tflite", xnnpack=xnnpack)
    first = session.outputs()
    assert (session.reset is not None) == stateful
    for _ in range(3):
        if stateful:
            session.reset()
        session.run()
    np.testing.assert_equal(session.outputs(), first)


@pytest.mark.parametrize(("signature", "result"), [(None, 5), ("mul", 6), ("sub", 1)])
def test_the_named_signature_runs(opened, models, signature, result):
    arrays = {f"{signature or 'add'}_{n}:0": np.full((10, 10), v, np.float32) for n, v in (("a", 3), ("b", 2))}
    session, graph = opened(models / "litert_multi_signature.tflite", InputRequest(signature=signature), arrays)
    (output,) = session.outputs().values()
    assert (output == result).all()
    assert ("signature" in session.ran().warnings) == (signature is None)
    assert [step.op_type for step in session.hooks(graph).steps] == [(signature or "add").upper()]


def test_an_index_out_of_range_is_not_blamed_on_the_batch(opened, models):
    with pytest.raises(ModelError, match=r"gather index out of bounds.*range, value or file"):
        opened(models / "movie_review_int32.tflite", arrays={"input_3": np.full((2, 256), 10**8, np.int32)})


def test_a_wrong_signature_names_the_nearest(opened, models):
    with pytest.raises(ModelError, match=r"no signature mull\. Did you mean mul"):
        opened(models / "litert_multi_signature.tflite", InputRequest(signature="mull"))


@pytest.mark.parametrize("suffix", ["tflite", "onnx"])
def test_a_cut_file_is_named_as_such(opened, builtin, tmp_path, suffix):
    (cut := tmp_path / f"cut.{suffix}").write_bytes(builtin(f"mlp.{suffix}").read_bytes()[:3000])
    with pytest.raises(ModelError, match=f"cut.{suffix} is cut short"):
        opened(cut)


def test_tidl_figures_leave_out_counters_that_are_dead_or_wrapped():
    readings = {
        "ts:subgraph_12_copy_in_start": 1000,
        "ts:subgraph_12_copy_in_end": 3500,
        "ddr:read_start": 0,
        "ddr:read_end": 0,
        "ddr:write_start": 2**32 - 5,
        "ddr:write_end": 7,
    }
    assert [(each.name, each.value) for each in tidl_metrics(readings)] == [("tidl_subgraph_12_copy_in_us", 2.5)]
