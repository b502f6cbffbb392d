"""The rarer operators of com.microsoft. onnxruntime runs each one, and is the judge of its shapes and types."""

import numpy as np
import pytest

from graph.building import SCALE, ZERO, case, ones, onnx_node, packed
from graph.runtimes import onnx_mismatches
from inferlap.graph import ONNX, InputRequest

QUANTISED = [SCALE, ZERO]
TOKENS, IMAGE, IDS = ("float32", (2, 3, 8)), ("uint8", (1, 3, 8, 8)), ("int32", (2, 3))


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes", "macs"),
    [
        case("FusedGemm", [("float32", (2, 5)), ones(5, 7), ones(7)], 70, activation="Relu"),
        case("TransposeMatMul", [TOKENS, ones(5, 8)], 6 * 8 * 5, transB=1),
        case("MatMulInteger16", [("int16", (2, 5)), ones(5, 7, dtype=np.int16)], 70),
        case("MatMulBnb4", [("float32", (3, 32)), packed(128), ones(16)], 768, K=32, N=8, block_size=16, quant_type=1),
        case(
            "DynamicQuantizeLSTM",
            [TOKENS, packed(1, 8, 16), packed(1, 4, 16), *[None] * 5, *[ones(1), packed(1)] * 2],
            6 * 16 * (8 + 4),
            outputs=3,
            hidden_size=4,
        ),
        case(
            "QAttention",
            [("uint8", (2, 3, 8)), packed(8, 24), ones(24), SCALE, SCALE],
            6 * 8 * 24 + 6 * 3 * 16,
            num_heads=2,
        ),
        case(
            "GroupQueryAttention",
            [("float32", (1, 1, 64)), None, None, *[("float32", (1, 2, 6, 8))] * 2, ("int32", (1,)), ("int32", ())],
            4 * 7 * (8 + 8),
            outputs=3,
            num_heads=4,
            kv_num_heads=2,
        ),
        case("EmbedLayerNormalization", [IDS, IDS, ones(9, 8), ones(5, 8), ones(2, 8), ones(8), ones(8)], outputs=2),
        case(
            "QEmbedLayerNormalization",
            [IDS, IDS, packed(9, 8), packed(5, 8), packed(2, 8), packed(8), packed(8), None, *[SCALE] * 5, *[ZERO] * 5],
            outputs=2,
        ),
        case("GatherBlockQuantized", [packed(9, 16), IDS, ones(9, 2)], block_size=16),
        case("SkipLayerNormalization", [TOKENS, TOKENS, ones(8)]),
        case("SkipSimplifiedLayerNormalization", [TOKENS, TOKENS, ones(8)]),
        case("RotaryEmbedding", [TOKENS, ("int64", (2, 3)), ones(5, 2), ones(5, 2)]),
        case("QuickGelu", [TOKENS]),
        case("BiasGelu", [TOKENS, ones(8)]),
        case("QLinearSigmoid", [IMAGE, *QUANTISED * 2]),
        case("QLinearSoftmax", [IMAGE, *QUANTISED * 2], opset=13),
        case("QLinearAdd", [("uint8", (8, 1)), *QUANTISED, IMAGE, *QUANTISED * 2]),
        case("QLinearConcat", [*QUANTISED, *[IMAGE, *QUANTISED] * 2], axis=1),
        case("QLinearAveragePool", [IMAGE, *QUANTISED * 2], kernel_shape=[3, 2], strides=[2, 2]),
        case("QLinearAveragePool", [IMAGE, *QUANTISED * 2], kernel_shape=[3, 2], strides=[2, 2], channels_last=1),
        case("QLinearGlobalAveragePool", [IMAGE, *QUANTISED * 2], channels_last=1),
    ],
)
def test_macs_and_shapes(tmp_path, op_type, inputs, attributes, macs):
    path = onnx_node(tmp_path, f"com.microsoft:{op_type}", inputs, **attributes)
    graph = ONNX.read(path, InputRequest())

    assert (graph.macs, graph.uncounted) == (macs, ())
    assert onnx_mismatches(path, graph) == []
