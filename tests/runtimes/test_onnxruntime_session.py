"""ONNX Runtime's session and profile, in this process."""

import ctypes
import json
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from graph.building import onnx_text
from inferlap.backend import ModelError, Unsupported
from inferlap.graph import InputRequest
from inferlap_backends.onnxruntime.profiling.clocks import best_clock
from inferlap_backends.onnxruntime.profiling.events import inferences
from inferlap_backends.onnxruntime.profiling.overhead import TraceOverhead
from inferlap_backends.onnxruntime.profiling.weights import without_weights
from support import missing


def profile(session, graph, runs=2):
    profiler = session.profiler(graph)
    for _ in range(runs):
        profiler.run()
    return profiler.finish()


def assert_products_have_steps_of_their_own(found, graph):
    assert not found.warnings
    placed = [place for step in found.steps for place in step.operators]
    assert len(placed) == len(set(placed))
    products = [[place for place in step.operators if graph.operators[place].macs] for step in found.steps]
    assert sorted(filter(None, products)) == [[place] for place, each in enumerate(graph.operators) if each.macs]
    for step, places in zip(found.steps, products, strict=True):
        assert not places or step.op_type.endswith(("Conv", "Gemm", "MatMul", "LSTM")), step


@pytest.mark.parametrize("optimization", ["none", "basic", "extended", "all"])
@pytest.mark.parametrize("name", ["mnist_opset7", "tiny_vww_fp32", "tiny_vww_qdq", "dtln_1_lstm"])
def test_fused_nodes_map_back_to_the_operators(opened, models, name, optimization):
    session, graph = opened(models / f"{name}.onnx", optimization=optimization)
    assert_products_have_steps_of_their_own(profile(session, graph), graph)


@pytest.mark.parametrize("name", ["mnist_opset7", "tiny_vww_qdq", "dtln_1_lstm"])
def test_nodes_without_names_map_back_too(opened, models, tmp_path, name):
    model = onnx.load(models / f"{name}.onnx")
    for node in model.graph.node:
        node.name = ""
    onnx.save(model, tmp_path / "m.onnx")
    session, graph = opened(tmp_path / "m.onnx")
    assert_products_have_steps_of_their_own(profile(session, graph), graph)


def test_float16_convolutions_map_back_too(opened, models, tmp_path):
    from onnxruntime.transformers.float16 import convert_float_to_float16

    onnx.save(convert_float_to_float16(onnx.load(models / "tiny_vww_fp32.onnx")), tmp_path / "half.onnx")
    session, graph = opened(tmp_path / "half.onnx")
    assert_products_have_steps_of_their_own(profile(session, graph), graph)


def test_an_activation_goes_with_the_product_before_it(opened, builtin):
    session, graph = opened(builtin("mlp.onnx"))
    types = [[graph.operators[place].op_type for place in step.operators] for step in profile(session, graph).steps]
    assert types == [["Gemm", "Relu"], ["Gemm", "Relu"], ["Gemm"], ["Softmax"]]


@pytest.mark.parametrize("inter_op_threads", [1, 2])
def test_the_body_of_a_loop_counts_inside_it(opened, models, inter_op_threads):
    numbers = np.ones((2, 3), np.float32)
    arrays = {"M": np.array(5), "cond": np.array(True), "initial_accum": numbers, "x": numbers}
    session, graph = opened(models / "burn_loop_simple.onnx", arrays=arrays, inter_op_threads=inter_op_threads)
    found = profile(session, graph, runs=3)
    assert [(step.op_type, step.operators) for step in found.steps] == [("Loop", (0,))]
    assert [list(times) for times in found.times_ns] == [[0]] * 3


@pytest.fixture(params=["cc", "no-such-cc", "false"])
def compiler(request, monkeypatch):
    """One that works, none, and one that fails."""
    if request.param == "cc" and not shutil.which("cc"):
        missing("a C compiler")
    monkeypatch.setenv("CC", request.param)
    return request.param


def test_a_clock_keeps_the_readings_of_the_last_whole_inference(compiler, tmp_path):
    clock = best_clock(3, tmp_path)
    assert callable(clock.mark) == (compiler != "cc")
    mark = clock.mark if callable(clock.mark) else ctypes.CFUNCTYPE(None, ctypes.c_void_p)(clock.mark)
    arguments = () if callable(clock.mark) else (clock.state,)
    for count in (2, 3):  # An inference that fails part way, and its rerun.
        began_ns = time.perf_counter_ns()
        for _ in range(count):
            mark(*arguments)
    assert [began_ns <= each <= time.perf_counter_ns() for each in clock.take()] == [True] * 3


def test_markers_give_each_node_its_own_time(opened, tmp_path, compiler):
    text = """g (float[300, 300] x) => (int64[2] s, float[300, 300] y, float n) {
        s = Shape(x) a = MatMul(x, x) z = Size(a) n = Cast<to=1>(z) y = MatMul(a, a) }"""
    found = profile(*opened(onnx_text(tmp_path, text), optimization="none"), runs=5)
    least_ns = [min(times[place] for times in found.times_ns) for place in range(len(found.steps))]
    slowest = {found.steps[place].operators for place in np.argsort(least_ns)[-2:]}
    assert (slowest, found.warnings) == ({(1,), (4,)}, {})


def test_a_model_without_inputs_takes_markers(opened, tmp_path):
    text = "g () => (float[2] y) { r = RandomNormal<shape=[2]>() y = Abs(r) }"
    found = profile(*opened(onnx_text(tmp_path, text)))
    assert ([step.operators for step in found.steps], found.warnings) == ([(0,), (1,)], {})


@pytest.mark.parametrize("text", ["g (float x) => (float x) {}", "g () => (float y) <float c = {1}> { y = Abs(c) }"])
def test_a_model_that_leaves_no_node_to_run_says_so(opened, tmp_path, text):
    with pytest.raises(Unsupported, match="runs no node"):
        profile(*opened(onnx_text(tmp_path, text)))


def test_a_graph_that_takes_no_markers_is_read_from_the_runtimes_profile(opened, tmp_path):
    text = "g (float[2] x) => (float[2] y) <int64 at = {0}> { s = SequenceConstruct(x) y = SequenceAt(s, at) }"
    found = profile(*opened(onnx_text(tmp_path, text)))
    assert [step.operators for step in found.steps] == [(0,), (1,)]
    assert "writes the type seq(tensor(float))" in found.warnings["ops_estimated"]


def test_inferences_past_the_event_limit_are_reported_as_lost(opened, builtin, monkeypatch):
    import onnxruntime

    end_profiling = onnxruntime.InferenceSession.end_profiling

    def cut(session):
        trace = Path(end_profiling(session))
        trace.write_text("".join(trace.read_text().splitlines(keepends=True)[:-4]) + "]\n")
        return str(trace)

    monkeypatch.setattr(onnxruntime.InferenceSession, "end_profiling", cut)
    found = profile(*opened(builtin("mlp.onnx"), inter_op_threads=2), runs=3)
    assert [len(times) for times in found.times_ns] == [4, 4, 0]
    assert "2 of 3 inferences" in found.warnings["profile_cut"]


def event(name, start_us, duration_us, **args):
    category = "Node" if args else "Session"
    return json.dumps({"cat": category, "name": name, "ts": start_us, "dur": duration_us, "tid": 1, "args": args}) + ","


@given(st.lists(st.integers(20, 5000), min_size=2, max_size=20), st.integers(1, 12))
def test_a_profile_that_is_slower_on_all_sides_leaves_the_times_alone(work_us, gap_us):
    lines, now_us, tensors = [], 0, [{"float": [1]}] * 3
    for index, each_us in enumerate(work_us):
        lines.append(event("n_kernel_time", now_us, each_us + gap_us, node_index=index, input_type_shape=tensors))
        now_us += each_us + 2 * gap_us
    (nodes,) = inferences([*lines, event("SequentialExecutor::Execute", 0, now_us), event("model_run", 0, now_us)])
    assert [TraceOverhead.of(nodes).time_us(node) for node in nodes] == pytest.approx(work_us, abs=1.5)


def test_strings_and_sequences_run_without_binding(opened, tmp_path):
    text = "g (string[2] x) => (string[2] y, seq(string[2]) s) { y = StringConcat(x, x) s = SequenceConstruct(x) }"
    session, _ = opened(onnx_text(tmp_path, text), arrays={"x": np.array([b"a", "é".encode()])})
    assert {name: list(array) for name, array in session.outputs().items()} == {"y": ["aa", "éé"], "s[0]": ["a", "é"]}


def test_outputs_may_change_their_shape_between_inferences(opened, tmp_path):
    text = "g (float[99] x) => (int64[1, K] y) { r = RandomUniformLike<seed=1.0>(x) g = Greater(r, x) y = NonZero(g) }"
    session, graph = opened(onnx_text(tmp_path, text))
    shapes = set()
    for _ in range(10):
        session.run()
        shapes.add(session.outputs()["y"].shape)
    assert len(shapes) > 1
    assert [len(times) for times in profile(session, graph, runs=5).times_ns] == [3] * 5


def test_every_node_of_an_inlined_function_counts_for_its_call(opened, tmp_path):
    text = """g (float[8, 8] x) => (float[8, 8] y) { a = local.F(x) y = local.F(a) }
        <domain: "local", opset_import: ["" : 21]> F (i) => (o) { t = MatMul(i, i) o = Tanh(t) }"""
    steps = profile(*opened(onnx_text(tmp_path, text))).steps
    assert [step.operators for step in steps] == [(0,), (0,), (1,), (1,)]


def test_a_function_keeps_its_nodes_when_its_last_is_fused_into_a_product(opened, tmp_path):
    text = """g (float[8, 8] x) => (float[8, 8] y) { a = local.F(x) y = MatMul(a, x) }
        <domain: "local", opset_import: ["" : 21]>
        F (i) => (o) { t = Tanh(i) half = Constant<value_float=0.5>() o = Mul(t, half) }"""
    steps = profile(*opened(onnx_text(tmp_path, text))).steps
    assert [step.operators for step in steps] == [(0,), (0, 1)]


def test_float16_operators_that_the_runtime_widens_and_expands_keep_their_own_nodes(opened, tmp_path):
    text = "g (float16[8, 8] x) => (float16[8, 8] y) { a = MatMul(x, x) b = Softmax(a) c = Erf(b) y = Mish(c) }"
    steps = profile(*opened(onnx_text(tmp_path, text))).steps
    assert {step.operators for step in steps if step.op_type != "Cast"} == {(0,), (1,), (2,), (3,)}
    assert not any(step.operators for step in steps if step.op_type == "Cast")


def test_only_the_named_outputs_are_fetched(opened, tmp_path):
    path = onnx_text(tmp_path, "g (float[2] x) => (float[2] up, float[2] down) { up = Abs(x) down = Neg(x) }")
    assert list(opened(path, InputRequest(outputs=("down",)))[0].outputs()) == ["down"]
    with pytest.raises(ModelError, match="Did you mean down"):
        opened(path, InputRequest(outputs=("dawn",)))


def test_a_batch_that_breaks_an_inner_reshape_names_the_shape(opened, tmp_path):
    path = onnx_text(
        tmp_path, "g (float[N, 4] x) => (float[1, 4] y) <int64[2] to = {1, 4}> { [flat] y = Reshape(x, to) }"
    )
    with pytest.raises(ModelError, match=r"shapes x \[3, 4\]: the Reshape node flat failed: ") as raised:
        opened(path, InputRequest(batch=3))
    assert "onnxruntime::" not in str(raised.value)


def test_a_custom_operator_is_named(opened, tmp_path):
    with pytest.raises(ModelError, match=r"lacks an operator of model\.onnx.*Special"):
        opened(onnx_text(tmp_path, "g (float[2] x) => (float[2] y) { y = local.Special(x) }"))


@pytest.mark.parametrize(
    ("providers", "said"),
    [
        ("azure", "AzureExecutionProvider took none|lacks AzureExecutionProvider"),
        ("cudda", "Did you mean CUDA"),
        (["CUDAExecutionProvider"], "Use device=gpu"),
        ("qnn", "lacks QNNExecutionProvider"),
    ],
)
def test_a_provider_that_does_not_run_is_unsupported(opened, builtin, providers, said):
    with pytest.raises(Unsupported, match=said):
        opened(builtin("mlp.onnx"), providers=providers)


@pytest.mark.parametrize(
    ("provider", "key", "texts"),
    [
        ("Tensorrt", "trt_fp16_enable", ["True", "False"]),
        ("Tensorrt", "trt_ep_context_embed_mode", ["1", "0"]),
        ("OpenVINO", "enable_qdq_optimizer", ["True", "False"]),
        ("ACL", "enable_fast_math", ["True", "False"]),
        ("QNN", "enable_htp_fp16_precision", ["1", "0"]),
        ("WebGpu", "enableGraphCapture", ["1", "0"]),
        ("CUDA", "use_tf32", ["1", "0"]),
    ],
)
def test_a_flag_reaches_each_provider_as_it_reads_it(opened, builtin, monkeypatch, provider, key, texts):
    import onnxruntime

    passed = []

    def refuse(model, options, names, provider_options, **_):
        passed.append(provider_options[0])
        raise RuntimeError("this build only pretends to have it")

    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [f"{provider}ExecutionProvider"])
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: None)
    monkeypatch.setattr(onnxruntime, "InferenceSession", refuse)
    for flag in (True, False):
        with pytest.raises(Unsupported, match="only pretends"):
            opened(builtin("mlp.onnx"), device="gpu_hidden", providers=provider, provider_options={key: flag, "n": 1})
    assert passed == [{key: text, "n": "1"} for text in texts]


def test_closing_removes_the_folder_of_a_profile_that_never_finished(opened, builtin, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    session, graph = opened(builtin("mlp.onnx"), inter_op_threads=2)
    profiler = session.profiler(graph)
    profiler.run()
    assert list(tmp_path.iterdir())
    session.close()
    assert not list(tmp_path.iterdir())


def test_a_model_without_its_weights_finds_the_same_values_in_its_file(tmp_path):
    values = np.random.default_rng(0).random((4, 128, 129), np.float32)
    raw, in_node, outside = (onnx.numpy_helper.from_array(each, f"w{place}") for place, each in enumerate(values[:3]))
    raw.data_location = onnx.TensorProto.DEFAULT
    listed = onnx.helper.make_tensor("listed", onnx.TensorProto.FLOAT, values[3].shape, values[3])
    small = onnx.numpy_helper.from_array(np.arange(3), "small")
    (tmp_path / "outside").write_bytes(outside.raw_data)
    onnx.external_data_helper.set_external_data(outside, "outside")
    outside.ClearField("raw_data")
    node = onnx.helper.make_node("Constant", [], ["c"], value=in_node)
    model = onnx.helper.make_model(onnx.helper.make_graph([node], "g", [], [], [raw, outside, listed, small]))
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())

    stripped = without_weights(tmp_path / "m.onnx")
    assert len(stripped) < 1000
    graph = onnx.load_from_string(stripped).graph
    tensors = [graph.initializer[0], graph.node[0].attribute[0].t, *graph.initializer[1:]]
    np.testing.assert_equal([onnx.numpy_helper.to_array(each, str(tmp_path)) for each in tensors], [*values, range(3)])
