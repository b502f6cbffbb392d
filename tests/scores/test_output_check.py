"""The output check through the command: no false alarm, and no silent skip."""

import numpy as np
import pytest

from scores import twins
from support import warning

pytestmark = pytest.mark.slow


def test_compare_sees_through_layout_and_quantisation(inferlap):
    shape = (1, 4, 4, 4)  # Only the graph tells where the channels are.
    twins.conv(inferlap.folder / "nchw.onnx", shape)
    twins.conv(inferlap.folder / "nhwc.onnx", shape, nhwc=True)
    twins.conv(inferlap.folder / "int8.onnx", shape, nhwc=True, int8=True)
    twins.conv(inferlap.folder / "wrong.onnx", shape, nhwc=True, int8=True, seed=1)
    twins.dense(inferlap.folder / "dense.onnx")
    models = "model=nchw.onnx,nhwc.onnx,int8.onnx,wrong.onnx,dense.onnx"
    found = inferlap.json("compare", models, "protocol.rounds=2", "protocol.turns=2", "profile=false", status=None)
    assert [each["outputs_match"] for each in found] == [True, True, False, None]
    assert 0 < found[1]["output_error"] < twins.OUTPUT_SCALE
    assert "differ in shape" in warning(found[3], "unchecked")


def test_other_shapes_of_the_same_bytes_are_not_compared(inferlap):
    nodes = [twins.node("ReduceMean", "x", "y", axes=[1])]
    twins.save(inferlap.folder / "m.onnx", nodes, [("x", twins.FLOAT, ["batch", "n"])], [("y", twins.FLOAT, None)])
    rows = inferlap.sweep("model=m.onnx", "batch=2,4", "model.dims.n=32,64")["summary"]
    assert [row["outputs_match"] for row in rows] == [None] * 4
    assert all("differ in shape" in warning(row, "unchecked") for row in rows[1:])


def test_a_model_that_draws_random_numbers_is_not_wrong(inferlap):
    nodes = [twins.node("RandomNormalLike", "x", "noise"), twins.node("Mul", "noise w", "y")]
    ends = [("x", twins.FLOAT, [1, 8])], [("y", twins.FLOAT, [1, 8])]
    twins.save(inferlap.folder / "m.onnx", nodes, *ends, w=np.float32(2))
    swept = inferlap.sweep("model=m.onnx", "env.A=1,2")
    row = swept["summary"][1]
    assert row["outputs_match"] is not False and "WRONG" not in swept.stdout
    assert row["outputs_match"] or "random numbers (RandomNormalLike)" in warning(row, "unchecked")
