"""`inferlap inspect`, through the installed command."""

import json
import os
import sys

import pytest

from graph.building import TFLiteFile, onnx_node
from support import need_backend

pytestmark = pytest.mark.slow

SIDE = 16_384
GIB = 4 * SIDE * SIDE
# A child's peak starts at its parent's size, so a small process stands between this one and the command.
PRINT_PEAK_KIB = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=sys.stderr)"
)


def test_json_has_the_totals_the_inputs_and_each_operator(inferlap):
    found = inferlap.json("inspect", "mlp", "batch=4")

    assert (found["macs"], found["macs_lower_bound"]) == (4 * (784 * 128 + 128 * 64 + 64 * 10), False)
    assert [(each["name"], each["shape"]) for each in found["inputs"]] == [("input", [4, 784])]
    assert [each["output_shape"] for each in found["operators"]] == [[4, 128], [4, 64], [4, 10], [4, 10]]
    assert found["weight_bytes"] == sum(each["weight_bytes"] for each in found["operators"]) == 4 * 109_386


def test_layers_are_fitted_to_a_board_that_is_not_here(inferlap):
    found = inferlap.json("inspect", "mobilenet_v1", "memory=j784s4")

    assert [(each["name"], each["size_bytes"]) for each in found["levels"]] == [
        ("L2", 448 * 1024),
        ("MSMC", 3 * 1024**2),
        ("DDR", None),
    ]
    levels = {each["name"]: each["memory_level"] for each in found["operators"]}
    assert [levels[name] for name in ("pointwise1", "pointwise7", "depthwise13")] == ["DDR", "MSMC", "L2"]


def test_a_total_that_leaves_work_out_is_called_a_lower_bound(inferlap, models):
    shown = inferlap("inspect", models / "silero_vad.onnx").stdout

    assert "lower bound: they leave out If ×1" in shown
    assert "control flow" in shown
    assert "model.inputs.input.shape=" in shown


def test_a_recording_that_is_made_for_an_input_is_left_out_of_the_json(inferlap, models):
    need_backend("tensorflow")

    (audio,) = inferlap.json("inspect", models / "kws_ds_cnn_s.pb")["inputs"]

    assert (audio["use"]["role"], audio["use"]["value"]) == ("audio", None)


def test_an_image_that_shrinks_to_nothing_is_called_out_and_the_advice_mends_it(inferlap):
    path = onnx_node(
        inferlap.folder, "MaxPool", [("float32", ["batch", 3, "height", "width"])], kernel_shape=[2, 2], strides=[2, 2]
    )

    guessed = inferlap("inspect", path).stdout
    chosen = inferlap.json("inspect", path, "model.dims.height=8", "model.dims.width=6")

    assert "Every output is empty" in guessed
    assert "model.dims.height=1 model.dims.width=1" in guessed
    assert (chosen["empty_outputs"], chosen["shape_keys"], chosen["outputs"][0]["shape"]) == (False, [], [1, 3, 4, 3])


def test_names_in_a_model_cannot_steer_the_terminal(inferlap):
    path = onnx_node(inferlap.folder, "Relu", [("float32", [1])], name="[red]\x1b[2J")

    assert "[red]\\x1b[2J" in inferlap("inspect", path).stdout


def test_mistakes_are_named(inferlap):
    path = onnx_node(inferlap.folder, "Relu", [("float32", ["tokens"])])
    (inferlap.folder / "cut.onnx").write_bytes(path.read_bytes()[:30])

    assert "cut.onnx is cut short" in inferlap("inspect", "cut.onnx", status=1).stderr
    assert "several models" in inferlap("inspect", ".", status=2).stderr
    assert "one value" in inferlap("inspect", path, "batch=1,2", status=2).stderr
    assert "Did you mean tokens?" in inferlap("inspect", path, "model.dims.token=3", status=None).stderr


def field_header(number, size_bytes):
    groups = [size_bytes >> shift & 0x7F for shift in range(0, 35, 7)]
    return bytes([number << 3 | 2, *(group | 0x80 for group in groups[:-1]), groups[-1]])


def large_tflite(folder):
    file, offset = TFLiteFile(), 4096
    kernel = file.weight((SIDE, SIDE), offset=offset, size=GIB)
    file.operator("FULLY_CONNECTED", [file.input(1, SIDE), kernel, None], "FullyConnectedOptions")
    path = file.save(folder)
    os.truncate(path, offset + GIB)
    return path


def large_onnx(folder, external=False):
    import onnx

    path = onnx_node(folder, "MatMul", [("float32", [1, SIDE]), ("float32", [SIDE, SIDE])])
    model, kernel = onnx.load(path), onnx.TensorProto(name="x1", dims=[SIDE, SIDE], data_type=onnx.TensorProto.FLOAT)
    if external:
        kernel.data_location = onnx.TensorProto.EXTERNAL
        kernel.external_data.add(key="location", value="weights")
        model.graph.initializer.append(kernel)
        content, holder = model.SerializeToString(), folder / "weights"
        holder.touch()
    else:
        # The weights are the last field of the last field of the last field, so a hole in the file can hold them.
        graph = model.graph.SerializeToString()
        model.ClearField("graph")
        content, holder = b"", path
        for before, number in ((kernel.SerializeToString(), 9), (graph, 5), (model.SerializeToString(), 7)):
            content = before + field_header(number, len(content) + GIB) + content
    path.write_bytes(content)
    os.truncate(holder, holder.stat().st_size + GIB)
    return path


@pytest.mark.parametrize(
    "write",
    [large_tflite, large_onnx, lambda folder: large_onnx(folder, external=True)],
    ids=["tflite", "onnx", "external"],
)
def test_a_gigabyte_of_weights_stays_on_disk(inferlap, write):
    done = inferlap("inspect", write(inferlap.folder), "--json", prefix=[sys.executable, "-c", PRINT_PEAK_KIB])

    found = json.loads(done.stdout)
    assert (found["macs"], found["weight_bytes"]) == (SIDE * SIDE, GIB)
    assert int(done.stderr) < 150 * 1024
