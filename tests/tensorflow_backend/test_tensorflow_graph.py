"""The static graph. These also guard the C library's place in TensorFlow's wheel."""

import csv
import sys

import pytest

from inferlap.analysis.operators import static_metrics
from inferlap.backend import ModelError, Step
from inferlap.graph import InputRequest, InputSetting
from inferlap_backends.tensorflow.formats import FROZEN, SAVED_MODEL
from inferlap_backends.tensorflow.steps import assign

pytestmark = pytest.mark.slow


def read(path, **request):
    return (SAVED_MODEL if path.is_dir() else FROZEN).read(path, InputRequest(**request))


@pytest.fixture(scope="module")
def mlp(tmp_path_factory):
    path = tmp_path_factory.mktemp("builtin") / "mlp.pb"
    FROZEN.write_builtin("mlp", path)
    return path


def test_macs_are_those_of_the_table(models):
    with (models / "models.tsv").open() as file:
        rows = [
            row for row in csv.DictReader(file, delimiter="\t") if row["file"].endswith(".pb") and row["macs"] != "-"
        ]
    found = {row["file"]: read(models / row["file"].removesuffix("/saved_model.pb")).macs for row in rows}
    assert len(found) >= 4
    assert found == {row["file"]: int(row["macs"]) for row in rows}


def test_inspect_does_not_import_tensorflow(inferlap, mlp):
    done = inferlap("inspect", mlp, "--json", prefix=[sys.executable, "-X", "importtime"])
    assert '"macs": 109184' in done.stdout
    assert " tensorflow\n" not in done.stderr and "inferlap_backends.tensorflow.graphdef.native" in done.stderr


def test_a_built_in_model_has_the_same_bytes_each_time_and_scales_with_the_batch(mlp, tmp_path):
    FROZEN.write_builtin("mlp", tmp_path / "again.pb")
    assert (tmp_path / "again.pb").read_bytes() == mlp.read_bytes()
    assert read(mlp, batch=3).macs == 3 * (784 * 128 + 128 * 64 + 64 * 10)


def test_an_unknown_rank_is_guessed_from_the_convolution(models):
    graph = read(models / "espcn_x2.pb", batch=2)
    assert graph.tensors[graph.inputs[0]].shape == (2, 64, 64, 1)
    given = read(models / "espcn_x2.pb", inputs={"IteratorGetNext:0": InputSetting(shape=(1, 10, 20, 1))})
    assert given.macs == 200 * (25 * 64 + 9 * 64 * 32 + 9 * 32 * 4)


def test_a_rank_that_cannot_be_guessed_shows_what_to_add(made):
    with pytest.raises(ModelError, match=r"rank 4[\s\S]*inputs: \{x: \{shape: "):
        read(made / "shapeless.pb")


def test_the_text_of_an_assertion_leaves_the_weights_known(mlp, tmp_path):
    from tensorflow.core.framework import graph_pb2, types_pb2

    graph, path = graph_pb2.GraphDef.FromString(mlp.read_bytes()), tmp_path / "checked.pb"
    last = graph.node[-1]
    for name, dtype, values in (("true", "BOOL", {"bool_val": [True]}), ("text", "STRING", {"string_val": [b"wrong"]})):
        number = getattr(types_pb2, f"DT_{dtype}")
        attributes = {"dtype": {"type": number}, "value": {"tensor": {"dtype": number, "tensor_shape": {}, **values}}}
        graph.node.add(name=name, op="Const", attr=attributes)
    graph.node.add(name="check", op="Assert", input=["true", "text"], attr={"T": {"list": {"type": [number]}}})
    last.input.append("^check")
    path.write_bytes(graph.SerializeToString())

    plain, checked = (static_metrics(read(each))[0].value for each in (mlp, path))

    assert checked == plain + 1 + len("wrong")


def test_inner_tensors_cut_the_graph(mlp):
    graph = read(mlp, inputs={"dense1": InputSetting()}, outputs=("dense2",))
    assert [(spec.name, spec.shape) for spec in graph.input_specs] == [("dense1", (None, 128))]
    assert graph.macs == 128 * 64


def test_indices_stay_inside_their_table(made):
    graph = read(made / "embedding.pb")
    assert graph.input_specs[0].use.range == (0, 6)
    assert graph.macs == 50 * 8 * 3


def test_a_transposed_convolution_counts_no_zeros(made):
    assert read(made / "transposed.pb").macs == 4 * 4 * 6 * 3 * 3 * 2


@pytest.mark.parametrize("name", ["loop.pb", "old_loop.pb"])
def test_a_loop_is_flagged_and_not_counted_as_one_pass(made, name):
    graph = read(made / name)
    assert graph.macs is None
    assert any(operator.control_flow for operator in graph.operators)


@pytest.mark.parametrize("name", ["branch.pb", "old_branch.pb"])
@pytest.mark.parametrize(("wide", "columns"), [(True, 6), (False, 2)])
def test_the_side_that_a_branch_takes_is_counted(made, name, wide, columns):
    graph = read(made / name, batch=3, inputs={"wide": InputSetting(value=wide)})
    assert (graph.macs, graph.uncounted) == (3 * 8 * columns, ())


def test_a_draw_inside_a_loop_is_found(made):
    assert read(made / "noisy.pb").random_operators == ("RandomStandardNormal",)
    assert read(made / "loop.pb").random_operators == ()


def test_a_leading_time_is_a_guess_and_no_batch(made):
    assert InputRequest().guessed(read(made / "recording.pb").input_specs)
    assert not InputRequest().guessed(read(made / "pinned.pb").input_specs)


def test_a_speed_is_named_and_decides_the_work(made):
    graph = read(made / "speech.pb")
    assert [spec.name for spec in graph.input_specs if spec.use and spec.use.guessed] == ["speed"]
    assert graph.macs == 200 * 16 * 32
    assert read(made / "speech.pb", inputs={"speed": InputSetting(value=2)}).macs == 100 * 16 * 32


def test_a_table_and_its_transpose_weigh_once(made):
    assert static_metrics(read(made / "tied.pb"))[0].value == 64_000 + 4  # The rest is the axis of the lookup.


def test_shapes_that_were_recorded_for_another_batch_are_passed_over(made):
    assert read(made / "stale.pb", batch=4).macs == 4 * 8 * 4


def test_each_signature_is_its_own_graph(made):
    assert read(made / "two", signature="encode").macs == 8 * 32
    graph = read(made / "two", signature="second_half")
    (product,) = (operator for operator in graph.operators if operator.macs)
    source, weight = (graph.tensors[place] for place in product.inputs)
    assert source.name.endswith("split:1") and not source.constant
    assert (weight.constant, weight.size_bytes) == (True, 4 * 2 * 4)


@pytest.mark.parametrize(
    ("name", "asked", "words"),
    [
        ("two", {}, "Give `signature:`.*encode, second_half"),
        ("unfrozen.pb", {}, "not frozen: the variable w"),
        ("custom_tail.pb", {}, "no operator TFLite_Detection_PostProcess"),
        ("fixed_batch.pb", {"batch": 4}, r"\[4, 8\]: the file fixes it to \[1, 8\]"),
        ("fixed_batch.pb", {"outputs": ("z",)}, "no output z"),
        ("fixed_batch.pb", {"outputs": ("y:3",)}, "no output 3"),
        ("fixed_batch.pb", {"inputs": {"x:2": InputSetting()}}, "x:2"),
        ("pinned.pb", {"inputs": {"X": InputSetting()}}, "no input X. Did you mean x"),
    ],
)
def test_a_refusal_names_its_cause(made, name, asked, words):
    with pytest.raises(ModelError, match=words):
        read(made / name, **asked)


def test_files_that_are_no_frozen_graph(made, mlp, tmp_path):
    path = tmp_path / "model.pb"
    path.write_bytes(mlp.read_bytes()[:5000])
    with pytest.raises(ModelError, match="cut short"):
        read(path)
    path.write_bytes((made / "two" / "saved_model.pb").read_bytes())
    with pytest.raises(ModelError, match="is a SavedModel"):
        read(path)


def test_nodes_are_traced_back_to_their_operators(mlp):
    graph = read(mlp)
    nodes = [
        Step("dense1", "_FusedMatMul"),
        Step("ArithmeticOptimizer/FoldTransposeIntoMatMul_dense2/MatMul", "MatMul"),
        Step("output/part", "Exp"),
        Step("output", "Softmax"),
        Step("logits/MatMul/ReadVariableOp", "ReadVariableOp"),
        Step("logits/BiasAdd/ReadVariableOp", "ReadVariableOp"),
    ]
    steps, places = assign(nodes, graph)
    assert [[graph.operators[place].name for place in step.operators] for step in steps] == [
        ["dense1/MatMul", "dense1/BiasAdd", "dense1"],
        ["dense2/MatMul"],
        ["output"],
        [],
    ]
    assert [places[node.name] for node in nodes] == [0, 1, 2, 2, 3, 3]
