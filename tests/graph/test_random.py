"""The operators that draw random numbers."""

import pytest

from graph.building import TFLiteFile, onnx_text
from inferlap.graph import ONNX, TFLITE, InputRequest


def test_onnx_draws_inside_loops_and_functions(tmp_path):
    text = """g (float[2] x, int64 n) => (float[2] y) {
        a = local.Noisy(x)
        y = Loop(n, , a) <body = b (int64 i, bool go, float[2] before) => (bool again, float[2] after) {
            again = Identity(go) after = Bernoulli(before) }> }
        <domain: "local", opset_import: ["" : 21]> Noisy (i) => (o) { o = RandomNormalLike(i) }"""

    assert ONNX.read(onnx_text(tmp_path, text), InputRequest()).random_operators == ("Bernoulli", "RandomNormalLike")


@pytest.mark.parametrize(("training", "types"), [(1, ("Dropout",)), (0, ())])
def test_a_dropout_draws_only_in_training(tmp_path, training, types):
    text = f"g (float[2] x) => (float[2] y) <float r = {{0.5}}, bool on = {{{training}}}> {{ y = Dropout(x, r, on) }}"

    assert ONNX.read(onnx_text(tmp_path, text), InputRequest()).random_operators == types


def test_tflite_draws_inside_a_loop(tmp_path):
    file = TFLiteFile()
    file.operator("WHILE", [file.input(2)], "WhileOptions", condSubgraphIndex=1, bodySubgraphIndex=2)
    for op_type in ("ABS", "RANDOM_UNIFORM"):
        file.subgraph()
        file.operator(op_type, [file.input(2)])

    assert TFLITE.read(file.save(tmp_path), InputRequest()).random_operators == ("RANDOM_UNIFORM",)
