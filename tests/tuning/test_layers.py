"""Why one variant is faster: layers across formats and precisions."""

import onnx
import pytest
from onnx import helper

from inferlap.comparison.layers import layers_of, matches
from inferlap.comparison.operators import changes
from inferlap.graph import ONNX, InputRequest
from inferlap.store.tables import OpRow


@pytest.fixture(scope="module")
def profiles(module_inferlap, models):
    files = ("tiny_vww_fp32.tflite", "tiny_vww_fp32.onnx", "tiny_vww_qdq.onnx")
    swept = module_inferlap.sweep(*(models / each for each in files), "profile=true")
    return [[OpRow(**op) for op in swept["ops"] if op["case_id"] == row["case_id"]] for row in swept["summary"]]


@pytest.mark.slow
@pytest.mark.parametrize(("other", "integer"), [(1, False), (2, True)])
def test_every_convolution_finds_its_twin_in_another_format(profiles, other, integer):
    found = matches(layers_of(profiles[0]), layers_of(profiles[other]))
    pairs = [(old[0].op, new[0].op) for old, new in found if len(old) == len(new) == 1 and old[0].op.kernel_size]
    assert len(pairs) == 27
    assert all((old.kernel_size, old.groups) == (new.kernel_size, new.groups) for old, new in pairs)
    assert {(old.integer, new.integer) for old, new in pairs} == {(False, integer)}
    first, depthwise = sorted(pairs, key=lambda each: each[0].op_index)[:2]
    assert (first[0].output_shape, first[0].kernel_size, depthwise[1].groups) == ([1, 48, 48, 8], [3, 3], 8)


def test_like_layers_with_other_names_are_matched_in_order():
    def profile(prefix, shape, *times_us):
        return [
            OpRow(op_index=place, name=f"{prefix}{place}", op_type=prefix, macs=99, output_shape=shape, time_us=time)
            for place, time in enumerate(times_us)
        ]

    (change,) = changes(profile("a", [1, 8, 4, 4], 10, 50, 40), profile("b", [1, 4, 4, 8], 10, 20, 40), 100, 0.7)
    assert (change.baseline_name, change.name, change.change_us) == ("a1", "b1", pytest.approx(-30))


def test_a_module_is_named_from_either_of_pytorchs_exporters(tmp_path):
    names = ["/features/features.0/features.0.1/act/Relu", "node_relu", "/Relu", "plain"]
    nodes = [helper.make_node("Relu", [f"t{at}"], [f"t{at + 1}"], name) for at, name in enumerate(names)]
    nodes[1].metadata_props.add(key="pkg.torch.onnx.name_scopes", value="['', 'layer1', 'layer1.0.act', 'relu']")
    ends = [[helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, 2])] for name in ("t0", "t4")]
    onnx.save(helper.make_model(helper.make_graph(nodes, "g", *ends)), tmp_path / "m.onnx")
    modules = [each.module for each in ONNX.read(tmp_path / "m.onnx", InputRequest()).operators]
    assert modules == ["features.0.1.act", "layer1.0.act", None, None]
