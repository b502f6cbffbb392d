"""ONNX models as exporters and converters leave them, and the options that they need."""

import importlib.metadata
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

from graph.building import onnx_node, onnx_text
from inferlap.backend import ModelError, Unsupported
from inferlap.graph import InputRequest, InputSetting, InputSpec
from inferlap.target.trial import inputs
from inferlap_backends.onnxruntime.loading import session_options
from support import missing

# Trusting `hidden`, the runtime would fold its shape, and make one row of `y` whatever the batch.
STALE = """g (float[n, 4] x) => (float[1, 4] y) <float[1, 4] hidden> {
    hidden = Relu(x) size = Shape(hidden) y = ConstantOfShape(size) }"""


@pytest.mark.slow
def test_stale_shapes_are_not_trusted_and_time_takes_no_batch(inferlap):
    onnx_text(inferlap.folder, STALE).rename(inferlap.folder / "stale.onnx")
    onnx_text(inferlap.folder, "g (float[time, 4] x) => (float[time, 4] y) { y = Relu(x) }")

    swept = inferlap.sweep("model=stale.onnx,model.onnx", "batch=3", "profile=true", "protocol.rounds=1", status=1)

    rows = {row["model"]: row for row in swept["summary"]}
    assert rows["stale.onnx"]["status"] == "ok" and "stale_shapes" in str(rows["stale.onnx"]["warnings"])
    assert [op["op_type"] for op in swept["ops"] if op["time_us"]] == ["Relu", "Shape", "ConstantOfShape"]
    assert "Set model.inputs.x.shape" in rows["model.onnx"]["error"]


def test_a_stale_output_is_borne_where_no_graph_told_of_it(opened, tmp_path):
    path = onnx_text(tmp_path, "g (float[n, 4] x) => (float[1, 4] y) { y = Relu(x) }")
    session, graph = opened(path, InputRequest(batch=3))
    session.run()

    assert (session.outputs()["y"].shape, graph.stale_shapes) == ((3, 4), True)


@pytest.mark.parametrize("dtype", ["bfloat16", "int4", "uint4", "float8_e4m3fn", "float8_e5m2"])
def test_a_narrow_input_arrives_with_its_values(opened, tmp_path, dtype):
    path = onnx_node(tmp_path, "Cast", [(getattr(ml_dtypes, dtype), [3, 5])], to=1)
    arrays = inputs.make([InputSpec("x0", dtype, (3, 5))], InputRequest(), seed=0)
    session, _ = opened(path, arrays=arrays)

    assert session.inputs()[0].dtype == dtype and len(np.unique(session.outputs()["y0"])) > 4
    np.testing.assert_array_equal(session.outputs()["y0"], arrays["x0"].astype(np.float32))


@pytest.mark.parametrize("to", [16, 22], ids=["bfloat16", "int4"])
def test_a_narrow_output_is_read(opened, tmp_path, to):
    x = np.float32([-8, -1, 0, 3, 7])
    session, _ = opened(onnx_node(tmp_path, "Cast", [("float32", [5])], to=to), arrays={"x0": x})

    np.testing.assert_array_equal(session.outputs()["y0"], x)


def test_a_range_past_four_bits_is_refused():
    with pytest.raises(ModelError, match="does not fit input x, of int4"):
        inputs.make([InputSpec("x", "int4", (2,))], InputRequest({"x": InputSetting(range=(0, 8))}), seed=0)


def test_a_library_brings_its_operators(opened, tmp_path):
    import onnx

    try:
        from onnxruntime_extensions import get_library_path
    except ImportError:
        missing("onnxruntime-extensions")
    model = onnx.load(path := onnx_node(tmp_path, "ai.onnx.contrib:NegPos", [("float32", [2])], outputs=2))
    model.opset_import.add(domain="ai.onnx.contrib", version=1)
    onnx.save(model, path)

    session, _ = opened(path, arrays={"x0": np.float32([-1, 2])}, custom_ops_library=get_library_path())

    assert [list(each) for each in session.outputs().values()] == [[-1, 0], [0, 2]]
    with pytest.raises(ModelError, match=r"backend\.custom_ops_library=PATH"):
        opened(path)
    with pytest.raises(Unsupported, match="cannot register"):
        opened(path, custom_ops_library=path)


def test_config_entries_are_swept_and_reach_the_runtime():
    from inferlap.backend import Setup
    from inferlap.sweep.planning import plan

    key = "session.disable_prepacking"
    cases = plan("model=mlp", "backend=onnxruntime", f"backend.session_config.{key}=0,true").cases
    options = [session_options(Setup(None, "onnx", options=case.options)) for case in cases]

    assert [each.get_session_config_entry(key) for each in options] == ["0", "1"]


def test_two_builds_in_one_environment_are_named_with_the_way_out(opened, builtin, monkeypatch):
    both = {"onnxruntime": ["onnxruntime-gpu", "onnxruntime"]}
    monkeypatch.setattr(importlib.metadata, "packages_distributions", lambda: both)
    monkeypatch.setattr("onnxruntime.get_available_providers", lambda: ["CPUExecutionProvider"])

    with pytest.raises(Unsupported, match=r"onnxruntime and onnxruntime-gpu are installed together.*pip uninstall"):
        opened(builtin("mlp.onnx"), device="gpu")


@pytest.mark.slow
def test_doctor_names_two_builds_in_one_environment(tmp_path, monkeypatch):
    from inferlap import diagnosis
    from inferlap.node.node import Node

    (info := tmp_path / "onnxruntime_gpu-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: onnxruntime-gpu\nVersion: 1.0\n")
    (info / "top_level.txt").write_text("onnxruntime\n")
    monkeypatch.syspath_prepend(tmp_path)
    with Node() as node:
        host = replace(node.host, versions='{"onnxruntime": "1.0", "onnxruntime-gpu": "1.0"}')
        finding = next(each for each in diagnosis._runtimes(node.target, host) if each.name == "onnxruntime")

    assert not finding.ok and "onnxruntime and onnxruntime-gpu overwrite" in finding.advice
