"""A file that is not a sound model gives a ModelError, whatever its bytes are."""

import contextlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from graph.building import onnx_node
from inferlap.analysis.operators import static_metrics, static_rows
from inferlap.errors import ModelError
from inferlap.graph import ONNX, TFLITE, InputRequest
from inferlap.job import MemoryLevel

SMALL_MODELS = [
    "tflm_hello_world_int8.tflite",
    "litert_dynamic_shapes.tflite",
    "litert_nested_while.tflite",
    "burn_loop_simple.onnx",
    "mnist_external/mnist.onnx",
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("damaged")


@pytest.fixture(scope="module", params=[TFLITE, ONNX], ids=lambda format: format.name)
def mlp(request, folder):
    request.param.write_builtin("mlp", folder / "whole")
    return request.param, (folder / "whole").read_bytes()


@given(st.floats(0, 1, exclude_max=True))
def test_a_cut_file_is_refused(folder, mlp, share):
    format, content = mlp
    (folder / "cut").write_bytes(content[: int(share * (len(content) - 8))])

    with pytest.raises(ModelError, match=r"cut is (empty|cut short)"):
        format.read(folder / "cut", InputRequest())


@pytest.mark.parametrize("name", SMALL_MODELS)
@given(seed=st.integers(0, 2**32), changes=st.integers(1, 6))
def test_changed_bytes_give_a_graph_or_a_model_error(folder, models, name, seed, changes):
    random, content = np.random.default_rng(seed), np.fromfile(models / name, np.uint8)
    content[random.integers(len(content), size=changes)] = random.choice([0, 1, 2, 8, 127, 128, 255], changes)
    content.tofile(folder / "changed")

    with contextlib.suppress(ModelError):
        graph = (ONNX if name.endswith(".onnx") else TFLITE).read(folder / "changed", InputRequest())
        figures = [row.live_bytes for row in static_rows(graph, [MemoryLevel("L2", 1000)])]
        figures += [graph.macs, graph.flops, *(each.value for each in static_metrics(graph))]
        assert all(0 <= figure < 2**63 for figure in figures if figure is not None)


@pytest.mark.parametrize("format", [TFLITE, ONNX])
@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"), (b"Not found\n", "damaged, or not a")],
)
def test_the_cause_is_named(tmp_path, format, content, cause):
    (tmp_path / "model").write_bytes(content)

    with pytest.raises(ModelError, match=cause):
        format.read(tmp_path / "model", InputRequest())


def test_a_tflite_file_is_not_taken_for_a_damaged_onnx_one(tmp_path):
    TFLITE.write_builtin("mlp", tmp_path / "model.onnx")

    with pytest.raises(ModelError, match="is a TensorFlow Lite model"):
        ONNX.read(tmp_path / "model.onnx", InputRequest())


def test_external_data_is_listed_and_its_small_tensors_are_read(tmp_path):
    import onnx

    path = onnx_node(tmp_path, "Reshape", [("float32", [4, 6]), np.array([3, 8])])
    (tmp_path / "data").mkdir()
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="data/weights", size_threshold=0)
    graph = ONNX.read(path, InputRequest())

    assert ONNX.companions(path) == ["data/weights"]
    assert graph.tensors[graph.outputs[0]].shape == (3, 8)
