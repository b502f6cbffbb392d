"""Models compiled for the CPU give the reference's outputs, and their functions map to the model's operators."""

import itertools
import sys
from dataclasses import replace
from importlib.util import find_spec

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from inferlap import plugins
from inferlap.backend import ModelError, Unsupported
from inferlap.graph import InputSetting
from inferlap_backends.tvm import TVM
from support import missing

pytestmark = pytest.mark.slow

TWINS = """twins (float[batch, 3, 6, 6] "the.image", float[batch, 5] shift)
    => (float[batch, 5] z, float[batch, 3, 6, 6] a) {
    c = Conv <pads = [1, 1, 1, 1]> ("the.image", w1, b1)
    r = Relu (c)
    d = Conv <pads = [1, 1, 1, 1]> (r, w2, b1)
    a = Relu (d)
    f = Flatten (a)
    m = MatMul (f, w3)
    z = Add (m, shift)
}"""


@pytest.fixture(scope="module")
def twins(onnx_file):
    """Two equal layers, which TVM compiles to one function."""
    return onnx_file("twins", TWINS, w1=(3, 3, 3, 3), w2=(3, 3, 3, 3), b1=(3,), w3=(108, 5))


def seeded(session, setup):
    random, shapes = np.random.default_rng(0), setup.request.shapes(session.inputs())
    scale = {spec.name: 1 if "float" in spec.dtype else 100 for spec in session.inputs()}
    return {
        spec.name: np.asarray(random.uniform(-1, 1, shapes[spec.name]) * scale[spec.name]).astype(spec.dtype)
        for spec in session.inputs()
    }


def computed(session, arrays):
    session.feed(arrays)
    session.run()
    return session.outputs()


def assert_matches(session, setup, reference, atol=1e-4):
    other = plugins.backend(reference)
    options = {name: option.default for name, option in other.options.items()}
    arrays = seeded(session, setup)
    expected = computed(other.open(replace(setup, device="cpu", options=options)), arrays)
    found = computed(session, arrays)
    assert list(found) == list(expected)
    for name, values in expected.items():
        assert found[name].dtype == values.dtype
        np.testing.assert_allclose(found[name], values, atol=atol, rtol=1e-4, strict=True)


def test_names_order_and_layout_are_the_models(opened, case, twins):
    session = opened(twins, batch=2)
    assert [spec.name for spec in session.inputs()] == ["the.image", "shift"]
    assert_matches(session, case(twins, batch=2), "onnxruntime")


def test_each_call_of_a_shared_function_has_its_own_operators(opened, case, twins):
    session = opened(twins)
    computed(session, seeded(session, case(twins)))
    hooks = session.hooks(TVM().graph(case(twins)))
    layers = [step for step in hooks.steps if "conv2d" in step.name]
    assert [step.operators for step in layers] == [(0, 1), (2, 3)]
    assert layers[0].name == layers[1].name
    assert (5, 6) in [step.operators for step in hooks.steps]
    assert () in [step.operators for step in hooks.steps], "the change of layout is the runtime's own"

    readings, ticks = [], itertools.count()
    hooks.attach(ticks.__next__, lambda *reading: readings.append(reading))()
    assert readings == [(place, 2 * place, 2 * place + 1) for place in range(len(hooks.steps))]
    session.run()
    assert len(readings) == len(hooks.steps), "the plain inference has no hooks"


@pytest.mark.parametrize("device", ["cpu", "opencl"])
def test_the_schedule_keeps_the_result_at_any_shape(opened, case, onnx_file, device, request):
    if device == "opencl":
        request.getfixturevalue("pocl")
    size = st.sampled_from([1, 2, 3, 7, 12, 40])

    @settings(max_examples=8 if device == "cpu" else 3)
    @given(channels=size, filters=size, side=size, kernel=st.sampled_from([1, 3]), stride=st.sampled_from([1, 2]))
    def check(channels, filters, side, kernel, stride):
        text = f"""layer (float[1, {channels}, {side}, {side}] x) => (float[1, {filters}, h, w] y) {{
            c = Conv <pads = {[kernel // 2] * 4}, strides = {[stride] * 2}> (x, weights, bias)
            y = Tanh (c)
        }}"""
        path = onnx_file("layer", text, weights=(filters, channels, kernel, kernel), bias=(filters,))
        assert_matches(opened(path, device), case(path), "onnxruntime")

    check()


def test_a_quantised_model_rounds_as_litert_does(opened, case, models):
    path = models / "tiny_resnet8_int8.tflite"
    session = opened(path)
    assert_matches(session, case(path), "litert", atol=1)
    graph = TVM().graph(case(path))
    for step in session.hooks(graph).steps:
        assert sum(bool(graph.operators[place].macs) for place in step.operators) <= 1


@pytest.mark.parametrize("name", ["tiny_ad_int8.tflite", "tflm_hello_world_int8.tflite"])
def test_real_models_on_opencl(pocl, opened, case, models, name):
    """The second begins with a sum of one term, which TVM's own GPU rules get wrong."""
    assert_matches(opened(models / name, "opencl"), case(models / name), "litert", atol=1)


def test_a_signature_other_than_the_first(opened, case, models):
    path = models / "litert_multi_signature.tflite"
    assert_matches(opened(path, signature="sub"), case(path, signature="sub"), "litert")


def test_the_branch_that_ran_is_the_one_that_is_timed(opened, case, models):
    session, names = opened(models / "if_branch.tflite"), {}
    for heavy in (True, False):
        computed(session, seeded(session, case(models / "if_branch.tflite")) | {"heavy": np.array(heavy)})
        names[heavy] = " ".join(step.name for step in session.hooks(None).steps)
    assert "unmapped" in session.hooks(None).warnings
    assert "matmul" in names[True]
    assert "matmul" not in names[False]


@pytest.mark.parametrize(
    ("name", "operator"),
    [
        ("dtln_1_lstm.onnx", "LSTM"),
        ("silero_vad.onnx", "Pad"),
        ("tflm_mnist_lstm.tflite", "UNIDIRECTIONAL_SEQUENCE_LSTM"),
        ("tiny_kws_float32.tflite", "CONV_2D"),
        ("mediapipe_selfie_seg.tflite", "Convolution2DTransposeBias"),
    ],
)
def test_a_failed_import_names_the_operator(opened, models, name, operator):
    with pytest.raises(ModelError, match=f"TVM cannot import.*{operator}"):
        opened(models / name)


def test_the_build_key_holds_shapes_and_targets_but_not_threads_or_values(tvm, case, twins):
    key, plain = TVM().build_key, case(twins)
    same = [replace(plain, threads=4), case(twins, "gpu_hidden"), case(twins, options={"tokens": 3})]
    assert {key(each) for each in same} == {key(plain)}
    ranged = [case(twins, inputs={"shift": InputSetting(range=(0, most))}) for most in (1, 2)]
    assert key(ranged[0]) == key(ranged[1])
    others = [
        case(twins, batch=2),
        case(twins, dims={"batch": 3}),
        case(twins, inputs={"shift": InputSetting(shape=(4, 5))}),
        case(twins, options={"target": "aarch64-linux-gnu"}),
        case(twins, options={"target": "raspberry-pi/4b-aarch64"}),
    ]
    assert len({key(each) for each in (plain, *others)}) == 1 + len(others)


@pytest.mark.parametrize("target", ["pentium", "cuda", {"mcpu": "no-such-cpu"}, {"cpu": "skylake"}])
def test_an_unknown_target_is_refused(opened, twins, target):
    with pytest.raises(ModelError, match=r"backend\.target"):
        opened(twins, options={"target": target})


def test_no_linker_is_unsupported(opened, twins, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    for name in ("CC", "CXX"):
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(Unsupported, match=r"C\+\+ compiler"):
        opened(twins)


def test_a_program_without_pytorch_is_unsupported(opened, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(Unsupported, match=r"inferlap\[torch\]"):
        opened(tmp_path / "model.pt2")


def test_an_exported_program(opened, case, tmp_path):
    if find_spec("torch") is None:
        missing("the extra torch")
    import torch

    torch.manual_seed(0)
    layers = torch.nn.Conv2d(3, 4, 3), torch.nn.BatchNorm2d(4), torch.nn.ReLU(), torch.nn.Flatten()
    model = torch.nn.Sequential(*layers, torch.nn.Linear(64, 5)).eval()
    path, free = tmp_path / "net.pt2", ({0: torch.export.Dim("batch")},)
    torch.export.save(torch.export.export(model, (torch.zeros(2, 3, 6, 6),), dynamic_shapes=free), path)

    session, graph = opened(path, batch=3), TVM().graph(case(path, batch=3))
    arrays = seeded(session, case(path, batch=3))
    (found,) = computed(session, arrays).values()
    np.testing.assert_allclose(found, model(*map(torch.from_numpy, arrays.values())).detach(), atol=1e-5)
    assert graph.macs == 3 * (16 * 4 * 27 + 64 * 5)
    assert not graph.uncounted
    kinds = [{graph.operators[place].op_type for place in step.operators} for step in session.hooks(graph).steps]
    assert any({"convolution", "relu"} <= each for each in kinds)
    assert any("addmm" in each for each in kinds)
    with pytest.raises(ModelError, match="the file fixes it to"):
        opened(path, inputs={"input": InputSetting(shape=(2, 3, 8, 8))})
