"""TensorFlow Lite operators that today's converter seldom writes, in files made by hand."""

import pytest

from graph.building import TFLiteFile
from graph.runtimes import tflite_mismatches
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
