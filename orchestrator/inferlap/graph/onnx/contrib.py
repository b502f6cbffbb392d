"""The rules for onnxruntime's own operators, of the domain com.microsoft."""

from collections.abc import Mapping

import numpy as np

from inferlap.graph import formulas, uses
from inferlap.graph.deduction import rules
from inferlap.graph.deduction.nodes import Deduced, OpCall, OpRule, Undeducible
from inferlap.graph.deduction.rules import needs, per_input, per_output, typed, unary, with_size
from inferlap.graph.formulas import Cost
from inferlap.graph.inputs import Shape, Use
from inferlap.graph.onnx import layers
from inferlap.graph.onnx.layers import by_head, matmul, solved
from inferlap.graph.onnx.operators import RULES

Solution = tuple[list[Deduced], Cost]


def _fused_attention(call: OpCall, past: int) -> Solution:
    """The projection to queries, keys and values, then the attention itself. `past` is the cache's place."""
    (batch, tokens, inner), heads, projected = call.shape(), call.attr("num_heads"), call.shape(1)[1]
    query_size, _, value_size = call.attr("qkv_hidden_sizes") or [projected // 3] * 3
    cached = call.shape(past)[3] if call.has(past) else 0
    shared = call.attr("past_present_share_buffer")
    keys = tokens + (call.ints(6)[0] if shared else cached)
    cost = formulas.matrix_product((batch, tokens, projected), inner) + formulas.elementwise((batch, tokens, projected))
    cost += formulas.attention(batch * tokens, keys, heads, query_size // heads, value_size // heads)
    return [(batch, tokens, value_size), (2, batch, heads, cached if shared else keys, value_size // heads)], cost


def _multi_head_attention(call: OpCall) -> Solution:
    heads, (batch, queries, *_) = call.attr("num_heads"), call.shape()
    if call.has(8):
        raise Undeducible  # The cache is a buffer, of which a value tells how much is filled.
    if call.has(2):
        key_width = call.shape()[2] // heads
        _, _, keys, value_width = by_head(call.shape(2), heads)
    else:
        # Keys and values are packed, with the queries or by themselves, as [batch, tokens, heads, 2 or 3, width].
        _, keys, _, _, key_width = call.shape(1 if call.has(1) else 0)
        value_width = key_width
    keys += call.shape(6)[2] if call.has(6) else 0
    caches: list[Deduced] = [(batch, heads, keys, width) for width in (key_width, value_width)]
    cost = formulas.attention(batch * queries, keys, heads, key_width, value_width)
    return [(batch, queries, heads * value_width), *caches], cost


def _group_query_attention(call: OpCall) -> Solution:
    (batch, queries, hidden), heads, cache_heads = call.shape(), call.attr("num_heads"), call.attr("kv_num_heads")
    width = hidden // (heads if call.has(1) else heads + 2 * cache_heads)
    cached = call.shape(3)[2] if call.has(3) else 0
    keys = cached + queries if call.input(6).data is None else call.ints(6)[0]
    window = call.attr("local_window_size", -1)
    cost = formulas.attention(batch * queries, min(keys, window) if window > 0 else keys, heads, width, width)
    return [(batch, queries, heads * width), *[(batch, cache_heads, max(cached, keys), width)] * 2], cost


def _cache_lengths(call: OpCall) -> Mapping[int, Use]:
    """The uses that make the cache full. The kernel wants each row's last position, and the total length."""
    total = call.shape()[1] + (call.shape(3)[2] if call.has(3) else 0)
    return {5: uses.length(total - 1), 6: uses.length(total)}


def _embedding_shapes(call: OpCall) -> list[Deduced]:
    embedded = (*call.shape(), call.shape(2)[1])
    return [embedded, call.shape()[:1], embedded]


def _embedding_uses(call: OpCall) -> Mapping[int, Use]:
    found = {0: uses.index(call.shape(2)[0]), 7: uses.MASK, 8: uses.position(call.shape(3)[0])}
    return {**found, 1: uses.index(call.shape(4)[0])} if call.has(4) else found


def _packed_operands(call: OpCall) -> tuple[Shape, Shape]:
    """The operands' shapes. The weights are packed into bytes, so attributes tell theirs."""
    return call.shape(), (call.attr("K"), call.attr("N"))


def _skip_normalisation(flops_each: int) -> OpRule:
    return OpRule(lambda call: [call.shape(), None, None, call.shape()], per_input(1 + flops_each))


def _gathered_blocks(call: OpCall) -> Shape:
    shape = with_size(call.shape(), call.attr("gather_axis", 0), *call.shape(1))
    per_byte = 8 // call.attr("bits", 4) if call.input(0).dtype == "uint8" else 1
    return with_size(shape, -1, shape[-1] * per_byte)


CONTRIB_RULES = rules.table(
    {
        **{name: RULES[name] for name in ("QuantizeLinear", "DequantizeLinear", "GatherND", "Range", "Trilu", "Gelu")},
        "FusedConv": layers.convolution(1, 2),
        "FusedGemm GemmFastGelu": matmul(bias=2),
        "FusedMatMul FusedMatMulActivation TransposeMatMul": matmul(),
        "MatMulInteger16": matmul(dtypes=typed("int32")),
        "DynamicQuantizeMatMul": matmul(bias=4),
        "MatMulIntegerToFloat": matmul(bias=6, dtypes=typed(2)),
        "QGemm": matmul(right=3, bias=6, dtypes=lambda call: [call.input(8).dtype if call.has(8) else "float32"]),
        "MatMulNBits MatMulBnb4": rules.matmul(_packed_operands, bias=5),
        "DynamicQuantizeLSTM": layers.recurrent(formulas.LSTM_FLOPS),
        "Attention": solved(lambda call: _fused_attention(call, past=4), uses=needs(3, uses.MASK)),
        "QAttention": solved(lambda call: _fused_attention(call, past=8), uses=needs(5, uses.MASK), dtypes=typed(2)),
        "MultiHeadAttention": solved(_multi_head_attention, uses=needs(4, uses.MASK)),
        "GroupQueryAttention": solved(_group_query_attention, uses=_cache_lengths),
        "EmbedLayerNormalization": OpRule(
            _embedding_shapes,
            per_output(2 + formulas.NORMALISE_FLOPS),
            dtypes=typed(2, "int32", 2),
            uses=_embedding_uses,
            access="part",
        ),
        "QEmbedLayerNormalization": OpRule(
            _embedding_shapes,
            per_output(2 + formulas.NORMALISE_FLOPS),
            dtypes=typed("float32", "int32"),
            uses=lambda call: {place: use for place, use in _embedding_uses(call).items() if place != 8},
            access="part",
        ),
        "GatherBlockQuantized": OpRule(
            _gathered_blocks,
            per_output(formulas.SCALE_SHIFT_FLOPS),
            dtypes=typed(2),
            uses=lambda call: {1: rules.indexes(call, 0, [call.attr("gather_axis", 0)])},
            access="part",
        ),
        "SkipLayerNormalization SkipGroupNorm": _skip_normalisation(formulas.NORMALISE_FLOPS),
        "SkipSimplifiedLayerNormalization": _skip_normalisation(formulas.RMS_NORMALISE_FLOPS),
        "GroupNorm": unary(formulas.NORMALISE_FLOPS),
        "RotaryEmbedding": unary(formulas.ROTATE_FLOPS, uses=lambda call: {1: uses.position(call.shape(2)[0])}),
        "QuickGelu QLinearSigmoid QLinearLeakyRelu": unary(),
        "FastGelu BiasGelu BiasAdd": unary(2),
        "BiasSplitGelu": OpRule(lambda call: with_size(call.shape(), -1, call.shape()[-1] // 2), per_input(2)),
        "QLinearSoftmax BiasSoftmax": unary(formulas.SOFTMAX_FLOPS),
        "QLinearAdd QLinearMul": OpRule(lambda call: np.broadcast_shapes(call.shape(), call.shape(3)), per_output()),
        "QLinearConcat": OpRule(
            lambda call: rules.concatenated(call, call.attr("axis"), range(2, len(call.inputs), 3)),
            rules.free,
            dtypes=typed(1),
        ),
        "QLinearAveragePool": layers.POOL,
        "QLinearGlobalAveragePool": layers.GLOBAL_POOL,
    }
)
