"""The readers on publishers' files, against counts from a separate script and against the runtimes."""

import csv

import pytest

from graph.runtimes import onnx_mismatches, tflite_mismatches
from inferlap.analysis.operators import static_metrics, static_rows
from inferlap.errors import ModelError
from inferlap.graph import ONNX, TFLITE, InputRequest, InputSetting


def read(path, **request):
    return (ONNX if path.suffix == ".onnx" else TFLITE).read(path, InputRequest(**request))


def test_macs_equal_the_listed_ones(models):
    with (models / "models.tsv").open() as listing:
        rows = [row for row in csv.DictReader(listing, delimiter="\t") if row["file"].endswith((".tflite", ".onnx"))]
    counted, listed = {}, {}
    for row in rows:
        operators = read(models / row["file"]).operators
        left_out = {each.split()[0] for each in row["macs_leave_out"].split(", ")}
        if row["macs"] != "-":
            listed[row["file"]] = int(row["macs"])
            counted[row["file"]] = sum(each.macs for each in operators if each.op_type not in left_out)

    assert listed
    assert counted == listed


@pytest.mark.parametrize(
    ("name", "op_type", "macs"),
    [
        ("mediapipe_selfie_seg.tflite", "Convolution2DTransposeBias", 128 * 128 * 16 * (2 * 2)),
        ("tiny_gpt2_past.onnx", "Attention", 5 * (32 * 96 + 2 * (32 + 32))),
        ("dtln_1_lstm.onnx", "LSTM", 4 * 128 * (257 + 128) + 4 * 128 * (128 + 128)),
    ],
)
def test_fused_and_custom_operators_are_counted(models, name, op_type, macs):
    graph = read(models / name)

    assert sum(each.macs for each in graph.operators if each.op_type == op_type) == macs
    assert not graph.uncounted


@pytest.mark.parametrize(
    ("name", "request_"),
    [
        ("tiny_resnet8_int8.tflite", {"batch": 4}),
        ("mediapipe_face_short_fp16.tflite", {}),
        ("movie_review_int32.tflite", {"batch": 2}),
        ("dtln_1_dynrange.tflite", {}),
        ("tflm_mnist_lstm.tflite", {}),
        ("litert_dynamic_shapes.tflite", {}),
        ("mnist_opset7.onnx", {}),
        ("dtln_1_lstm.onnx", {}),
        ("tiny_vww_qdq.onnx", {}),
        ("burn_loop_simple.onnx", {}),
        ("tiny_gpt2_past.onnx", {"batch": 2, "dims": {"seq_len": 5, "past_seq_len": 3}}),
        ("silero_vad.onnx", {"inputs": {"input": InputSetting((1, 576)), "state": InputSetting((2, 1, 128))}}),
    ],
)
def test_every_tensor_is_as_the_runtime_makes_it_from_the_hinted_values(models, name, request_):
    mismatches = onnx_mismatches if name.endswith(".onnx") else tflite_mismatches

    assert mismatches(models / name, read(models / name, **request_)) == []


def test_a_batch_multiplies_the_work(models):
    path = models / "tiny_resnet8_fp32.tflite"

    assert (read(path, batch=4).macs, read(path, batch=4).flops) == (4 * read(path).macs, 4 * read(path).flops)


def test_a_batch_that_breaks_a_reshape_leaves_no_stale_shape(models):
    graph = read(models / "mobilenet_v1_0.25_128_quant.tflite", batch=4)

    assert graph.tensors[graph.outputs[0]].shape is None


@pytest.mark.parametrize(
    ("name", "op_type", "control_flow"),
    [
        ("silero_vad.onnx", "If", True),
        ("burn_loop_simple.onnx", "Loop", True),
        ("litert_nested_while.tflite", "WHILE", True),
        ("mobilenet_v1_0.25_128_quant_edgetpu.tflite", "edgetpu-custom-op", False),
    ],
)
def test_work_without_a_formula_is_null_and_not_zero(models, name, op_type, control_flow):
    graph = read(models / name)

    assert graph.macs is None
    assert [(each.op_type, each.control_flow) for each in graph.uncounted] == [(op_type, control_flow)]


def test_a_tflite_branch_has_the_work_of_the_side_that_it_takes(models):
    heavy, light = (
        read(models / "if_branch.tflite", inputs={"heavy": InputSetting(value=each)}) for each in (True, False)
    )

    assert (heavy.macs, light.macs) == (2 * 64 * 256 * 256, 0)
    assert not heavy.uncounted and any(each.control_flow for each in heavy.operators)


def test_a_signature_selects_its_subgraph(models):
    path = models / "litert_multi_signature.tflite"
    graph = read(path, signature="mul")

    assert [each.op_type for each in graph.operators] == ["MUL"]
    assert {(spec.name, spec.aliases) for spec in graph.input_specs} == {("mul_a:0", ("a",)), ("mul_b:0", ("b",))}
    with pytest.raises(ModelError, match=r"no signature mult\. Did you mean mul"):
        read(path, signature="mult")


def test_resnet8_has_the_weights_and_the_live_peak_that_litert_allocates(models):
    metrics = static_metrics(read(models / "tiny_resnet8_fp32.tflite"))

    assert {each.name: each.value for each in metrics} == {"weight_bytes": 310_832, "live_peak_bytes": 196_608}


@pytest.mark.parametrize(
    ("name", "maker", "low", "high"),
    [
        ("mediapipe_face_short_fp16.tflite", "DEQUANTIZE", 200_000, 229_032),
        ("tiny_vww_qdq.onnx", "DequantizeLinear", 210_000, 230_000),
        ("light_resnet50.onnx", "ConstantOfShape", 4 * 25_500_000, 4 * 25_700_000),
    ],
)
def test_computed_constants_are_the_weights_of_their_readers(models, name, maker, low, high):
    graph = read(models / name)
    rows = static_rows(graph, ())

    assert low < static_metrics(graph)[0].value < high
    assert all(row.weight_bytes for row in rows if row.macs)
    assert sum(row.weight_bytes for row in rows if row.op_type == maker) < 1000


@pytest.mark.parametrize(
    ("name", "integer"),
    [("tiny_vww_qdq.onnx", True), ("tiny_kws_int8.tflite", True), ("mediapipe_face_short_fp16.tflite", False)],
)
def test_quantised_products_are_marked_as_integer(models, name, integer):
    assert {each.integer for each in read(models / name).operators if each.macs} == {integer}
