import numpy as np
import pytest

from inferlap.graph import ONNX, TFLITE, InputRequest

MLP_MACS = 784 * 128 + 128 * 64 + 64 * 10


@pytest.mark.parametrize(
    ("name", "shape", "macs"),
    [("mlp", (784,), MLP_MACS), pytest.param("mobilenet_v1", (224, 224, 3), 568_740_352, marks=pytest.mark.slow)],
)
def test_both_formats_hold_the_same_function(tmp_path, name, shape, macs):
    import onnxruntime
    from ai_edge_litert.interpreter import Interpreter

    lite, other = tmp_path / "model.tflite", tmp_path / "model.onnx"
    TFLITE.write_builtin(name, lite)
    ONNX.write_builtin(name, other)
    batch = np.random.default_rng(0).uniform(-1, 1, (2, *shape)).astype(np.float32)

    expected = Interpreter(str(lite)).get_signature_runner()(input=batch)["output"]
    (actual,) = onnxruntime.InferenceSession(other).run(["output"], {"input": batch})

    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-8)
    assert not np.allclose(expected[0], expected[1], rtol=1e-3, atol=0)
    graphs = TFLITE.read(lite, InputRequest(batch=2)), ONNX.read(other, InputRequest(batch=2))
    assert [graph.macs for graph in graphs] == [2 * macs] * 2
    assert graphs[0].flops == graphs[1].flops


@pytest.mark.parametrize("format", [TFLITE, ONNX])
def test_a_file_is_the_same_every_time(tmp_path, format):
    for name in "ab":
        format.write_builtin("mlp", tmp_path / name)

    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
