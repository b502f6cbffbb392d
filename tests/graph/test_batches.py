"""Which free dimension is the batch, and which are guesses."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from graph.building import TFLiteFile, onnx_text
from inferlap.errors import MustNotRun
from inferlap.graph import ONNX, TFLITE, InputRequest, InputSetting, InputSpec
from inferlap.graph.guesses import shape_keys


def ones(name, *shape):
    sizes = f"{name}_size = Constant<value_ints = {list(shape)}>()"
    return f"{sizes} {name} = ConstantOfShape({name}_size)"


def specs_of(folder, shape, nodes):
    text = f"g (float[{shape}] x) => (float[] y) <int64[1] first = {{0}}> {{ {nodes} }}"
    return ONNX.read(onnx_text(folder, text), InputRequest()).input_specs


LISTENS = f"t = Transpose(x) s = Unsqueeze(t, first) {ones('w', 8, 2, 1)} y = Conv(s, w)"


@pytest.mark.parametrize(
    ("shape", "nodes", "sizes", "batch"),
    [
        ("?, 2", LISTENS, (400, 2), None),
        ("400, 2", LISTENS, (400, 2), None),
        ("n, 4", "y = ReduceMean(x, first)", (9, 4), None),
        ("n, 4", "t = Transpose(x) scores = MatMul(x, t) y = MatMul(scores, x)", (9, 4), None),
        ("n_frames, 4", "y = Relu(x)", (9, 4), None),
        ("a, b, 4", f"{ones('w', 1, 3, 4)} {ones('r', 1, 3, 3)} y = RNN<hidden_size = 3>(x, w, r)", (9, 5, 4), 5),
        ("frames, 2, 6", f"{ones('w', 8, 2, 1)} y = Conv(x, w)", (9, 2, 6), 9),
        ("n, 4", "top = ReduceMax(x) y = Div(x, top)", (9, 4), 9),
        ("n, 4", "y = local.Mystery(x)", (9, 4), 9),
    ],
    ids="convolved fixed pooled attended named recurrent pictures normalised unknown".split(),  # noqa: SIM905
)
def test_the_operators_tell_whether_a_leading_dimension_is_the_batch(tmp_path, shape, nodes, sizes, batch):
    specs = specs_of(tmp_path, shape, nodes)

    assert InputRequest().batch_of(specs, {"x": sizes}) == batch


def test_a_leading_time_is_named_with_its_key_and_takes_no_batch(tmp_path):
    specs = specs_of(tmp_path, "samples, 2", LISTENS)

    assert shape_keys(specs, InputRequest()) == ["model.dims.samples=1"]
    with pytest.raises(MustNotRun, match=r"Set model\.inputs\.x\.shape"):
        InputRequest(batch=4).shapes(specs)


def test_a_tflite_model_that_sums_over_its_leading_dimension_has_no_batch(tmp_path):
    file = TFLiteFile()
    x = file.input(1, 4)
    file.current.tensors[x].shapeSignature = [-1, 4]
    axis = file.weight((1,), data=[0, 0, 0, 0])
    file.current.tensors[axis].type = file.schema.TensorType.INT32
    file.operator("SUM", [x, axis])
    specs = TFLITE.read(file.save(tmp_path), InputRequest()).input_specs

    assert shape_keys(specs, InputRequest()) == ["'model.inputs.t0.shape=[1,4]'"]


@pytest.mark.parametrize("name", ["?", "None", "-1", "dynamic", "n"])
def test_one_name_for_every_free_dimension_does_not_tie_them(name):
    specs = [InputSpec("x", "float32", (name, 3, name, name))]

    assert InputRequest(batch=4).shapes(specs) == {"x": (4, 3, 1, 1)}
    assert shape_keys(specs, InputRequest(batch=4)) == ["'model.inputs.x.shape=[4,3,1,1]'"]
    assert InputRequest(dims={name: 2}).shapes(specs) == {"x": (2, 3, 2, 2)}


def test_a_placeholder_that_only_leads_is_the_batch_of_all_inputs():
    specs = [InputSpec(name, "float32", ("None", 4)) for name in "ab"]

    assert InputRequest({"a": InputSetting(shape=(8, 4))}).shapes(specs)["b"] == (8, 4)


@pytest.mark.parametrize("shape", [(None,), (1, "total_frames"), (1, "rows + 2")])
def test_a_length_that_nothing_else_gives_is_a_guess(shape):
    assert InputRequest().guessed([InputSpec("x", "float32", shape)])


@given(st.lists(st.lists(st.sampled_from([3, None, "?", "None", "n", "time"]), min_size=1, max_size=4), min_size=1))
def test_the_offered_keys_leave_no_guess_and_change_no_shape(shapes):
    specs = [InputSpec(f"x{place}", "float32", tuple(shape)) for place, shape in enumerate(shapes)]
    guessed = InputRequest().shapes(specs)
    keys = [key.strip("'").split("=")[0].split(".") for key in shape_keys(specs, InputRequest())]
    inputs = {key[2]: InputSetting(shape=guessed[key[2]]) for key in keys if key[1] == "inputs"}
    request = InputRequest(inputs, {key[2]: 1 for key in keys if key[1] == "dims"})

    assert (request.guessed(specs), request.shapes(specs)) == ([], guessed)


@pytest.mark.parametrize(("inner", "stale"), [("<float[unk, 3, unk] a>", True), ("", False)])
def test_inner_shapes_that_give_one_name_to_several_sizes_are_stale(tmp_path, inner, stale):
    text = f"g (float[unk, 3, unk] x) => (float[unk, 3, unk] y) {inner} {{ a = Sin(x) y = Cos(a) }}"

    assert ONNX.read(onnx_text(tmp_path, text), InputRequest(batch=4)).stale_shapes == stale
