"""ONNX operators: MACs against counts made by hand, and shapes against onnxruntime and the standard's own examples."""

import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from graph.building import SCALE, ZERO, case, ones, onnx_node, onnx_text, packed
from graph.runtimes import onnx_mismatches
from inferlap.analysis.operators import static_metrics
from inferlap.errors import ModelError
from inferlap.graph import ONNX, InputRequest, InputSetting, formulas

MS = "com.microsoft:"


def floats(*shape):
    return "float32", shape


def octets(*shape):
    return "uint8", shape


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes", "macs"),
    [
        case("Conv", [floats(2, 4, 11), ones(6, 2, 3)], 2 * 6 * 4 * (2 * 3), group=2, strides=[2], dilations=[2]),
        case(
            "Conv",
            [floats(1, 2, 5, 6, 7), ones(3, 2, 2, 2, 2)],
            3 * 3 * 3 * 4 * 16,
            auto_pad="SAME_UPPER",
            strides=[2] * 3,
        ),
        case("ConvTranspose", [floats(2, 4, 5, 5), ones(4, 3, 3, 3)], 2 * 4 * 25 * 27, group=2, strides=[2, 2]),
        case("ConvInteger", [octets(1, 3, 8, 8), packed(4, 3, 3, 3)], 4 * 36 * 27),
        case("QLinearConv", [octets(1, 3, 8, 8), SCALE, ZERO, packed(4, 3, 3, 3), *[SCALE, ZERO] * 2], 4 * 36 * 27),
        case(MS + "FusedConv", [floats(1, 3, 8, 8), ones(4, 3, 3, 3)], 4 * 36 * 27, activation="Relu"),
        case("Gemm", [floats(5, 2), ones(7, 5), ones(7)], 2 * 5 * 7, transA=1, transB=1),
        case("MatMul", [floats(3, 1, 2, 5), floats(4, 5, 7)], 3 * 4 * 2 * 5 * 7),
        case("MatMul", [floats(5), ones(4, 5, 7)], 4 * 5 * 7),
        case("MatMulInteger", [octets(2, 5), packed(5, 7)], 70),
        case("QLinearMatMul", [octets(2, 5), SCALE, ZERO, packed(5, 7), *[SCALE, ZERO] * 2], 70),
        case(MS + "FusedMatMul", [floats(3, 2, 5), floats(3, 7, 5)], 210, transB=1),
        case(MS + "DynamicQuantizeMatMul", [floats(2, 5), packed(5, 7), SCALE], 70),
        case(MS + "MatMulIntegerToFloat", [octets(2, 5), packed(5, 7), SCALE, SCALE], 70),
        case(MS + "QGemm", [octets(2, 5), SCALE, ZERO, packed(7, 5), SCALE, ZERO], 70, transB=1),
        case(
            MS + "MatMulNBits", [floats(3, 32), packed(8, 2, 8), ones(16)], 3 * 32 * 8, K=32, N=8, bits=4, block_size=16
        ),
        case("Einsum", [floats(2, 3, 4, 5), floats(2, 3, 6, 5)], 2 * 3 * 4 * 6 * 5, equation="...qd,...kd->...qk"),
        case("Einsum", [floats(2, 3), floats(3, 4), floats(4, 5)], 2 * 3 * 4 + 2 * 4 * 5, equation="ab,bc,cd"),
        case("Einsum", [floats(2, 3)], 0, equation="ab->ba"),
        case(
            "LSTM",
            [floats(5, 2, 3), ones(2, 16, 3), ones(2, 16, 4)],
            10 * 2 * 16 * 7,
            outputs=3,
            hidden_size=4,
            direction="bidirectional",
        ),
        case("GRU", [floats(5, 2, 3), ones(1, 12, 3), ones(1, 12, 4)], 10 * 12 * 7, outputs=2, hidden_size=4),
        case("RNN", [floats(5, 2, 3), ones(1, 4, 3), ones(1, 4, 4), None, ("int32", [2])], 10 * 4 * 7, hidden_size=4),
        case("Attention", [floats(2, 4, 3, 8), floats(2, 2, 5, 8), floats(2, 2, 5, 6)], 2 * 4 * 3 * 5 * (8 + 6)),
        case(MS + "Attention", [floats(2, 3, 8), ones(8, 24), ones(24)], 6 * 8 * 24 + 6 * 3 * 16, num_heads=2),
        case(MS + "MultiHeadAttention", [floats(2, 3, 8), floats(2, 5, 8), floats(2, 5, 4)], 6 * 5 * 12, num_heads=2),
        case(
            MS + "GroupQueryAttention",
            [
                floats(1, 1, 32),
                *[floats(1, 1, 16)] * 2,
                *[floats(1, 2, 6, 8)] * 2,
                np.int32([6]),
                np.array(7, np.int32),
            ],
            4 * 7 * (8 + 8),
            outputs=3,
            num_heads=4,
            kv_num_heads=2,
        ),
    ],
)
def test_macs_and_shapes(tmp_path, op_type, inputs, attributes, macs):
    path = onnx_node(tmp_path, op_type, inputs, **attributes)
    graph = ONNX.read(path, InputRequest())

    assert graph.macs == macs
    assert onnx_mismatches(path, graph) == []


@pytest.mark.slow
def test_no_example_of_the_standard_gets_a_wrong_shape(tmp_path):
    from onnx import numpy_helper
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        examples = collect_testcases(None)
    path, found, unknown = tmp_path / "model.onnx", 0, 0
    for example in examples:
        inputs, outputs = example.data_sets[0]
        if "expanded" in example.name or not all(isinstance(each, np.ndarray) for each in (*inputs, *outputs)):
            continue
        for declared, array in zip(example.model.graph.input, inputs, strict=False):
            if array.ndim <= 1 and array.dtype.kind in "iufb":
                example.model.graph.initializer.append(numpy_helper.from_array(array, declared.name))
        for declared in example.model.graph.output:
            declared.ClearField("type")
        path.write_bytes(example.model.SerializeToString())
        graph = ONNX.read(path, InputRequest())
        for place, array in zip(graph.outputs, outputs, strict=False):
            assert graph.tensors[place].shape in (array.shape, None), example.name
            found += 1
            unknown += graph.tensors[place].shape is None
    assert unknown < 0.1 * found


@given(st.data())
def test_einsum_gives_numpys_shape(data):
    sizes = dict(zip("abcD", (2, 3, 4, 5), strict=True))
    terms = data.draw(st.lists(st.text("abcD", max_size=3), min_size=1, max_size=3))
    leading = [data.draw(st.sampled_from([(), (1,), (6,), (7, 6)])) for _ in terms]
    result = "".join(data.draw(st.permutations(sorted(set("".join(terms))))))[: data.draw(st.integers(0, 4))]
    equation = ",".join(f"...{term}" for term in terms) + data.draw(st.sampled_from(["", f" -> ...{result}"]))
    shapes = [(*lead, *(sizes[label] for label in term)) for lead, term in zip(leading, terms, strict=True)]

    assert formulas.einsum(equation, shapes)[0] == np.einsum(equation, *map(np.ones, shapes)).shape


def test_shape_arithmetic_reaches_the_products(tmp_path):
    path = onnx_text(
        tmp_path,
        """attend (float[batch, tokens, 12] x) => (float[?, ?, ?, ?] scores) {
            leading = Shape<end = 2>(x)
            width = Shape<start = -1>(x)
            heads = Constant<value_ints = [3]>()
            each = Div(width, heads)
            target = Concat<axis = 0>(leading, heads, each)
            split = Reshape(x, target)
            queries = Transpose<perm = [0, 2, 1, 3]>(split)
            keys = Transpose<perm = [0, 2, 3, 1]>(split)
            scores = MatMul(queries, keys)
        }""",
    )
    graph = ONNX.read(path, InputRequest(batch=2, dims={"tokens": 7}))

    assert graph.macs == 2 * 3 * 7 * 7 * 4
    assert onnx_mismatches(path, graph) == []


def test_functions_count_at_each_call_with_its_attributes(tmp_path):
    path = onnx_text(
        tmp_path,
        """main (float[N, 4] x, float[6, 4] w, float[6, 3] v) => (float[N, 3] z) {
            y = local.Dense<flip = 1>(x, w)
            z = local.Dense(y, v)
        }
        <domain: "local", opset_import: ["" : 21]>
        Dense <flip: int = 0> (a, b, bias) => (c) { c = Gemm<transB: int = @flip>(a, b, bias) }""",
    )
    graph = ONNX.read(path, InputRequest(dims={"N": 5}))

    assert [(each.op_type, each.macs, each.flops) for each in graph.operators] == [
        ("Dense", 120, 240),
        ("Dense", 90, 180),
    ]
    assert onnx_mismatches(path, graph) == []


def test_a_function_that_calls_itself_is_refused(tmp_path):
    text = """main (float[1] x) => (float[1] y) { y = local.Again(x) }
        <domain: "local", opset_import: ["local" : 1]> Again (a) => (b) { b = local.Again(a) }"""

    with pytest.raises(ModelError, match="call each other"):
        ONNX.read(onnx_text(tmp_path, text), InputRequest())


def test_a_declared_shape_is_dropped_once_the_inputs_contradict_the_file(tmp_path):
    path = onnx_text(
        tmp_path,
        """main (float[1, 4] x, float[4, 3] w) => (float[1, 3] z) <float[1, 4] y> {
            y = local.Mystery(x)
            z = MatMul(y, w)
        }""",
    )
    resized = InputRequest(inputs={"x": InputSetting(shape=(2, 4))})

    assert [each.macs for each in ONNX.read(path, InputRequest()).operators] == [None, 12]
    assert [each.macs for each in ONNX.read(path, resized).operators] == [None, None]


def test_a_product_after_a_shape_that_depends_on_values_is_not_counted(tmp_path):
    text = """main (float[8, 4] x, bool[8] keep, float[4, 3] w) => (float[?, 3] z) {
        y = Compress<axis = 0>(x, keep)
        z = MatMul(y, w)
    }"""
    graph = ONNX.read(onnx_text(tmp_path, text), InputRequest())

    assert graph.macs is None
    assert graph.sized_by_values
    assert static_metrics(graph)[1].value is None


@pytest.mark.parametrize(
    "nodes",
    ["y = local.Mystery(x) t = Relu(y) z = MatMul(t, w)", "y = MatMul(x, w) z = Compress<axis = 0>(y, keep)"],
    ids=["no formula", "no product follows"],
)
def test_other_unknown_shapes_do_not_make_the_work_depend_on_values(tmp_path, nodes):
    text = f"main (float[8, 4] x, bool[8] keep, float[4, 3] w) => (float[?, 3] z) {{ {nodes} }}"

    assert not ONNX.read(onnx_text(tmp_path, text), InputRequest()).sized_by_values


def test_a_table_of_labels_weighs_its_text(tmp_path):
    path = onnx_node(tmp_path, "Gather", [np.array(["cat", "horse"], object), ("int64", [1])])

    assert static_metrics(ONNX.read(path, InputRequest()))[0].value == 8


def test_shapes_pass_through_the_branch_that_shapes_decide(tmp_path):
    path = onnx_text(
        tmp_path,
        """main (float[N, 4] x) => (float[?, 3] z) <int64[1] one = {1}, int64[2] size = {4, 3}> {
            rows = Shape<end = 1>(x)
            single = Equal(rows, one)
            y = If(single) <
                then_branch = twice () => (float[?, 4] a) { a = Concat<axis = 0>(x, x) },
                else_branch = once () => (float[?, 4] b) <float[4] bias = {1, 2, 3, 4}> { b = Add(x, bias) }
            >
            w = ConstantOfShape(size)
            z = MatMul(y, w)
        }""",
    )
    one, five = (ONNX.read(path, InputRequest(batch=batch)) for batch in (1, 5))

    assert (one.macs, five.macs) == (2 * 12, 5 * 12)
    assert [(each.op_type, each.flops) for each in five.operators if each.control_flow] == [("If", 5 * 4)]
    assert static_metrics(five)[0].value == 8 + 4 * 4 + 4 * 3 * 4


def test_a_sparse_initialiser_is_a_dense_weight(tmp_path):
    import onnx

    path = onnx_node(tmp_path, "MatMul", [floats(2, 5), floats(5, 7)])
    model = onnx.load(path)
    values, indices = onnx.numpy_helper.from_array(ones(2), "x1"), onnx.numpy_helper.from_array(np.array([3, 9]))
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, indices, [5, 7]))
    del model.graph.input[1]
    onnx.save(model, path)
    graph = ONNX.read(path, InputRequest())

    assert (graph.macs, static_metrics(graph)[0].value) == (70, 5 * 7 * 4)
    assert onnx_mismatches(path, graph) == []
