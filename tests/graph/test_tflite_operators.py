"""TensorFlow Lite operators that today's converter seldom writes, in files made by hand."""

import numpy as np
import pytest
from flatbuffers import flexbuffers

from graph.building import TFLiteFile
from graph.runtimes import tflite_mismatches
from inferlap.analysis.operators import static_metrics
from inferlap.errors import ModelError
from inferlap.graph import TFLITE, InputRequest
from inferlap.graph.tflite import schema

BATCH, STEPS, WIDTH, UNITS, PROJECTED = 2, 5, 3, 8, 4


def checked_macs(file, folder):
    path = file.save(folder)
    graph = TFLITE.read(path, InputRequest())
    assert tflite_mismatches(path, graph) == []
    return graph.macs


def lstm_weights(coupled=False, outputs=UNITS):
    """The 17 inputs of one direction. Coupled gates have no input gate."""
    gates = [[None if coupled else shape, *[shape] * 3] for shape in ((UNITS, WIDTH), (UNITS, outputs), (UNITS,))]
    return [*gates[0], *gates[1], None, None, None, *gates[2], None if outputs == UNITS else (outputs, UNITS), None]


def test_the_names_match_the_installed_schema():
    generated = TFLiteFile().schema
    for names, enum in (
        (schema.OPERATOR_TYPES, generated.BuiltinOperator),
        (schema.TENSOR_TYPES, generated.TensorType),
    ):
        known = {number: name for name, number in vars(enum).items() if isinstance(number, int) and number < len(names)}
        assert known == {number: names[number].upper() for number in known}


def test_an_lstm_with_coupled_gates_and_a_projection(tmp_path):
    file = TFLiteFile()
    states = file.state(BATCH, PROJECTED), file.state(BATCH, UNITS)
    inputs = [file.input(BATCH, STEPS, WIDTH), *lstm_weights(coupled=True, outputs=PROJECTED), *states]
    file.operator("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, "UnidirectionalSequenceLSTMOptions")

    assert checked_macs(file, tmp_path) == BATCH * STEPS * (3 * UNITS * (WIDTH + PROJECTED) + PROJECTED * UNITS)


@pytest.mark.parametrize("merge", [False, True])
def test_a_bidirectional_lstm(tmp_path, merge):
    file = TFLiteFile()
    states = [file.state(BATCH, UNITS) for _ in range(4)]
    inputs = [file.input(STEPS, BATCH, WIDTH), *lstm_weights(), *lstm_weights(), *states, *[None] * 9]
    options = "BidirectionalSequenceLSTMOptions"
    file.operator("BIDIRECTIONAL_SEQUENCE_LSTM", inputs, options, outputs=2 - merge, mergeOutputs=merge)

    assert checked_macs(file, tmp_path) == 2 * BATCH * STEPS * 4 * UNITS * (WIDTH + UNITS)


def test_a_bidirectional_rnn(tmp_path):
    file = TFLiteFile()
    directions = [
        each for _ in range(2) for each in ((UNITS, WIDTH), (UNITS, UNITS), (UNITS,), file.state(BATCH, UNITS))
    ]
    inputs = [file.input(BATCH, STEPS, WIDTH), *directions, None, None, None]
    file.operator("BIDIRECTIONAL_SEQUENCE_RNN", inputs, "BidirectionalSequenceRNNOptions", mergeOutputs=True)

    assert checked_macs(file, tmp_path) == 2 * BATCH * STEPS * UNITS * (WIDTH + UNITS)


def test_svdf(tmp_path):
    file, filters, memory = TFLiteFile(), 2 * UNITS, 10
    weights = (filters, WIDTH), (filters, memory), (UNITS,)
    inputs = [file.input(BATCH, WIDTH), *weights, file.state(BATCH, filters * memory)]
    file.operator("SVDF", inputs, "SVDFOptions", rank=2)

    assert checked_macs(file, tmp_path) == BATCH * filters * (WIDTH + memory)


def test_a_composite_counts_as_its_decomposition(tmp_path):
    file = TFLiteFile()
    options = {"name": "test.dense", "decompositionSubgraphIndex": 1, "compositeAttributes": [0]}
    file.operator("STABLEHLO_COMPOSITE", [file.input(BATCH, WIDTH)], "StableHLOCompositeOptions", **options)
    file.subgraph()
    file.operator("FULLY_CONNECTED", [file.input(BATCH, WIDTH), (UNITS, WIDTH), None], "FullyConnectedOptions")

    graph = TFLITE.read(file.save(tmp_path), InputRequest(batch=7))

    (composite,) = graph.operators
    assert (composite.macs, composite.control_flow) == (7 * UNITS * WIDTH, False)
    assert [graph.tensors[place].shape for place in composite.inputs] == [(7, WIDTH), (UNITS, WIDTH)]


def test_a_general_dot_product(tmp_path):
    file = TFLiteFile()
    axes = {"lhsBatchingDimensions": [0], "rhsBatchingDimensions": [0]}
    axes |= {"lhsContractingDimensions": [2], "rhsContractingDimensions": [1]}
    operands = [file.input(BATCH, STEPS, WIDTH), file.input(BATCH, WIDTH, UNITS)]
    file.operator("STABLEHLO_DOT_GENERAL", operands, "StablehloDotGeneralOptions", **axes)

    assert TFLITE.read(file.save(tmp_path), InputRequest()).macs == BATCH * STEPS * WIDTH * UNITS


def test_a_stablehlo_convolution(tmp_path):
    file = TFLiteFile()
    operands = [file.input(1, 6, 6, WIDTH), (3, 3, WIDTH, UNITS)]
    file.operator("STABLEHLO_CONVOLUTION", operands, "StablehloConvolutionOptions", kernelOutputFeatureDimension=3)
    file.current.tensors[-1].shape = [1, 4, 4, UNITS]

    assert TFLITE.read(file.save(tmp_path), InputRequest()).macs == 4 * 4 * UNITS * 3 * 3 * WIDTH


@pytest.mark.parametrize("op_type", ["ADD", "MULTIPLY", "MAXIMUM", "MINIMUM"])
def test_stablehlo_arithmetic(tmp_path, op_type):
    file = TFLiteFile()
    file.operator(f"STABLEHLO_{op_type}", [file.input(BATCH, WIDTH), (BATCH, WIDTH)])

    assert checked_macs(file, tmp_path) == 0
    assert TFLITE.read(file.save(tmp_path), InputRequest()).flops == BATCH * WIDTH


def test_a_squared_difference_is_two_operations(tmp_path):
    file = TFLiteFile()
    file.operator("SQUARED_DIFFERENCE", [file.input(BATCH, 1), (WIDTH,)])

    assert TFLITE.read(file.save(tmp_path), InputRequest()).flops == 2 * BATCH * WIDTH


def test_a_pools_fused_activation_is_counted(tmp_path):
    file, window = TFLiteFile(), {"filterHeight": 2, "filterWidth": 2, "strideH": 2, "strideW": 2}
    file.operator("MAX_POOL_2D", [file.input(1, 4, 4, WIDTH)], "Pool2DOptions", fusedActivationFunction=1, **window)

    assert TFLITE.read(file.save(tmp_path), InputRequest()).flops == 2 * 2 * WIDTH * (4 + 1)


def detector(options):
    file, anchors = TFLiteFile(), 12
    file.operator("CUSTOM", [file.input(1, anchors, 4), file.input(1, anchors, 4), (anchors, 4)], outputs=4)
    file.model.operatorCodes[-1].customCode = "TFLite_Detection_PostProcess"
    file.current.operators[-1].customOptions = np.frombuffer(options, np.uint8)
    return file


@pytest.mark.parametrize("classes_each", [1, 2])
def test_a_detectors_outputs_follow_from_its_options(tmp_path, classes_each):
    options = {"max_detections": 5, "max_classes_per_detection": classes_each, "num_classes": 3}
    options |= {"nms_score_threshold": 0.5, "nms_iou_threshold": 0.5} | {f"{axis}_scale": 1.0 for axis in "xywh"}
    file = detector(flexbuffers.Dumps(options))

    assert checked_macs(file, tmp_path) == 0
    _, live_peak = static_metrics(TFLITE.read(file.save(tmp_path), InputRequest()))
    assert live_peak.value == 4 * (2 * 12 * 4 + 5 * classes_each * 6 + 1)


@pytest.mark.parametrize("options", [b"", b"\xff" * 9, flexbuffers.Dumps([1]), flexbuffers.Dumps({"num_classes": 3})])
def test_a_detector_with_damaged_options_has_unknown_outputs(tmp_path, options):
    graph = TFLITE.read(detector(options).save(tmp_path), InputRequest())

    assert [graph.tensors[place].shape for place in graph.outputs] == [None] * 4


@pytest.mark.slow
def test_weights_in_an_external_buffer_are_counted_and_their_run_is_refused(inferlap):
    file, buffer_id = TFLiteFile(), 2**31 + 1
    file.model.externalBufferGroups = [file.schema.ExternalBufferGroupT("weights.bin")]
    file.model.externalBuffers = [file.schema.ExternalBufferT(buffer_id, length=4 * UNITS * WIDTH)]
    kernel = file.tensor((UNITS, WIDTH), externalBuffer=buffer_id)
    file.operator("FULLY_CONNECTED", [file.input(BATCH, WIDTH), kernel, None], "FullyConnectedOptions")
    path = file.save(inferlap.folder)
    path.with_name("weights.bin").write_bytes(bytes(4 * UNITS * WIDTH))

    assert inferlap.json("inspect", path)["weight_bytes"] == 4 * UNITS * WIDTH
    assert "loads no external buffers" in inferlap("run", f"model={path}", "protocol=quick", status=1).stderr


def test_a_subgraph_that_calls_itself_is_refused(tmp_path):
    file = TFLiteFile()
    file.operator("WHILE", [file.input(1)], "WhileOptions")

    with pytest.raises(ModelError, match="call each other"):
        TFLITE.read(file.save(tmp_path), InputRequest())


@pytest.mark.slow
def test_inputs_whose_names_were_stripped_stay_apart(inferlap):
    file = TFLiteFile()
    file.operator("BATCH_MATMUL", [file.input(STEPS, WIDTH), file.input(WIDTH, UNITS)], "BatchMatMulOptions")
    for tensor in file.current.tensors:
        tensor.name = ""

    row = inferlap.sweep(f"model={file.save(inferlap.folder)}", "model.inputs.tensor_0.shape=[7,3]").row

    assert (row["status"], row["macs"]) == ("ok", 7 * WIDTH * UNITS)
