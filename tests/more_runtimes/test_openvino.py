import shutil

import numpy as np
import pytest

import inferlap as api
from inferlap.backend import ModelError, Unsupported
from inferlap.graph import ONNX, TFLITE, InputRequest
from support import missing_hardware, need_backend, warning


@pytest.fixture(scope="module")
def ov():
    need_backend("openvino")
    from inferlap_backends.openvino.runtime import ov

    return ov


@pytest.fixture(scope="module")
def files(ov, tmp_path_factory):
    """The built-in `mlp` in all three formats, beside an .xml file that is no model."""
    folder = tmp_path_factory.mktemp("mlp")
    ONNX.write_builtin("mlp", folder / "mlp.onnx")
    TFLITE.write_builtin("mlp", folder / "mlp.tflite")
    ov.save_model(ov.Core().read_model(folder / "mlp.onnx"), folder / "mlp.xml", compress_to_fp16=False)
    (folder / "labels.xml").write_text('<?xml version="1.0"?>\n<network><label>cat</label></network>')
    return folder


@pytest.fixture(scope="module")
def swept(module_inferlap, traced, files):
    models = f"model={files}/mlp.onnx,{files}/mlp.tflite,{files}/mlp.xml", "model.name=mlp"
    return traced(module_inferlap.sweep, *models, "backend=onnxruntime,openvino", "profile=true", "counters=software")


@pytest.mark.slow
def test_three_formats_give_onnxruntimes_outputs_and_macs(swept):
    baseline, *rows = swept[0]["summary"]
    assert baseline["backend"] == "onnxruntime"
    assert [(row["ran_on"], row["outputs_match"], row["macs"]) for row in rows] == [
        ("CPU, f32, 1 thread", True, baseline["macs"])
    ] * 3
    for row in rows:
        products = [op for op in swept[0]["ops"] if op["case_id"] == row["case_id"] and op["macs"]]
        assert len(products) == 3
        assert products[0]["time_us"] > 0
        assert all(op["time_us"] is not None or op["fused_into"] is not None for op in products)
        assert all(op["step"] != products[0]["step"] for op in products[1:])
        assert any(each["case_id"] == row["case_id"] and each["value"] for each in swept[0]["counters"])


@pytest.mark.slow
def test_neither_a_run_nor_inspect_contacts_anything(swept, traced, module_inferlap, files):
    assert swept[1] == []
    inspection, contacts = traced(module_inferlap.json, "inspect", files / "mlp.xml")
    assert (inspection["macs"], contacts) == (784 * 128 + 128 * 64 + 64 * 10, [])


def test_auto_takes_openvino_only_for_its_own_format(files, tmp_path):
    for name in ("net.pt2", "net.pte"):
        (tmp_path / name).write_bytes(b"\0\0\0\0ET12" if name.endswith("pte") else b"PK")
    cases = api.plan(f"model={files},{tmp_path},mlp").cases
    assert {case.model.name: case.backend for case in cases} == {
        "mlp.onnx": "onnxruntime",
        "mlp.tflite": "litert",
        "mlp.xml": "openvino",
        "net.pt2": "tvm",
        "net.pte": "executorch",
        "mlp": "litert",
    }


def test_the_weights_are_part_of_an_ir_model(files, tmp_path):
    copy = shutil.copytree(files, tmp_path / "copy")
    before = api.plan(f"model={copy}/mlp.xml").cases[0].model.bundle
    assert before.files == ("mlp.xml", "mlp.bin")
    (copy / "mlp.bin").write_bytes(b"other weights")
    assert api.plan(f"model={copy}/mlp.xml").cases[0].model.bundle.sha256 != before.sha256
    (copy / "mlp.bin").unlink()
    with pytest.raises(api.ConfigError, match=r"mlp\.bin, which is missing"):
        api.plan(f"model={copy}/mlp.xml")
    with pytest.raises(api.ConfigError, match="is not an OpenVINO IR model"):
        api.plan(f"model={copy}/labels.xml")


def test_weights_that_are_cut_short_are_refused(opened, files, tmp_path):
    shutil.copy(files / "mlp.xml", tmp_path)
    (tmp_path / "mlp.bin").write_bytes((files / "mlp.bin").read_bytes()[:1000])
    with pytest.raises(ModelError, match=r"cannot read mlp\.xml"):
        opened("openvino", tmp_path / "mlp.xml")


@pytest.mark.parametrize("name", ["mlp.tflite", "mlp.onnx", "mlp.xml"])
def test_an_upper_case_suffix_changes_nothing(opened, files, tmp_path, name):
    shutil.copy(files / "mlp.bin", tmp_path / "MLP.bin")
    renamed = shutil.copy(files / name, tmp_path / name.upper())
    (expected,), (found,) = (opened("openvino", path)[0].outputs().values() for path in (files / name, renamed))
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("device", ["gpu", "npu"])
def test_a_missing_device_is_refused(ov, opened, files, device):
    if any(each.startswith(device.upper()) for each in ov.Core().available_devices):
        missing_hardware(f"a machine without an Intel {device}")
    with pytest.raises(Unsupported, match=f"finds no {device.upper()}"):
        opened("openvino", files / "mlp.onnx", device=device)


def test_it_tells_of_threads_that_it_did_not_use(opened, files):
    session = opened("openvino", files / "mlp.onnx", threads=1000)[0]
    (used,) = session.metrics()
    assert used.value < 1000
    assert f"used {used.value} of the 1000" in session.ran().warnings["threads"]


@pytest.mark.slow
def test_bfloat16_is_named_and_the_output_check_allows_for_it(ov, inferlap):
    exact, narrow = inferlap.sweep("model=mlp", "backend=openvino", "backend.precision=f32,bf16")["summary"]
    assert narrow["outputs_match"]
    if "BF16" in ov.Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES"):
        assert (exact["ran_on"], narrow["ran_on"]) == ("CPU, f32, 1 thread", "CPU, bf16, 1 thread")
    else:
        assert "bf16" in narrow["ran_on"] or "lacks bf16" in warning(narrow, "precision")


def test_state_is_reset_and_free_dimensions_take_the_batch(ov, opened, tmp_path):
    ops, x = ov.opset13, ov.opset13.parameter([-1, 3], np.float32, name="x")
    total = ops.add(ops.read_value(ops.constant(np.zeros((1, 3), np.float32)), "sum"), ops.reduce_sum(x, [0], True))
    ov.save_model(ov.Model([ops.result(total)], [ops.assign(total, "sum")], [x]), tmp_path / "sum.xml")
    session, (fed,), _ = opened("openvino", tmp_path / "sum.xml", InputRequest(batch=4))
    session.reset()
    session.run()
    assert fed.shape == (4, 3)
    np.testing.assert_allclose(*session.outputs().values(), fed.sum(axis=0, keepdims=True), rtol=1e-6)


@pytest.mark.parametrize(("left", "right"), [(False, False), (True, False), (False, True), (True, True)])
def test_macs_of_a_transposed_product(ov, opened, tmp_path, left, right):
    x = ov.opset13.parameter([2, 7, 5] if left else [2, 5, 7], np.float32, name="x")
    product = ov.opset13.matmul(x, np.ones((3, 7) if right else (7, 3), np.float32), left, right)
    ov.save_model(ov.Model([product], [x]), tmp_path / "product.xml")
    assert opened("openvino", tmp_path / "product.xml")[2].macs == 2 * 5 * 7 * 3


@pytest.mark.slow
@pytest.mark.parametrize("name", ["tiny_resnet8_int8.tflite", "tiny_vww_fp32.tflite", "tiny_vww_qdq.onnx"])
def test_each_convolution_gets_a_node_of_its_own(ov, opened, models, name):
    session, _, graph = opened("openvino", models / name)
    profiler = session.profiler(graph)
    for _ in range(20):
        profiler.run()
    profile = profiler.finish()
    assert len(profile.times_ns) == 20
    held = [[graph.operators[place].op_type.upper() for place in step.operators] for step in profile.steps]
    convolutions = [sum("CONV" in kind for kind in kinds) for kinds in held]
    assert convolutions == [int("Convolution" in step.op_type) for step in profile.steps]
    assert sum(convolutions) == sum("CONV" in each.op_type.upper() for each in graph.operators)
