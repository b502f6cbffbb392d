"""Inputs whose values decide the work, and weights that are stored once and read in several forms."""

import pytest

from graph.building import TFLiteFile, onnx_text
from inferlap.analysis.operators import static_metrics
from inferlap.graph import ONNX, TFLITE, InputRequest, InputSetting
from inferlap.graph.guesses import value_keys
from support import missing

SPEECH = """g (float[1, 4] style, float[1] speed, float gain) => (float[?, 4] y)
    <float[1] frames = {200}, int64[1] one = {1}> {
    stretched = Div(frames, speed)
    count = Cast<to = 7>(stretched)
    repeats = Concat<axis = 0>(count, one)
    loud = Mul(style, gain)
    held = Tile(loud, repeats)
    size = Shape(held)
    same = Reshape(held, size)
    column = Transpose(style)
    y = MatMul(same, column)
}"""
MERGED = """g (bool cached, int64[2] ids) => (float[?, ?] y) <float[3, 2] table = {1, 2, 3, 4, 5, 6}> {
    y = If(cached) <
        then_branch = a () => (float[?, ?] p) { rows = Gather(table, ids) t = Transpose(table) p = MatMul(rows, t) },
        else_branch = b () => (float[?, ?] q) { found = Gather(table, ids) q = RandomNormalLike(found) }
    >
}"""


def values(**given):
    return InputRequest({name: InputSetting(value=value) for name, value in given.items()})


def test_only_the_knob_that_sets_a_length_is_named(tmp_path):
    path = onnx_text(tmp_path, SPEECH)
    graph = ONNX.read(path, InputRequest())

    assert value_keys(graph.input_specs, InputRequest()) == ["model.inputs.speed.value=1"]
    assert value_keys(graph.input_specs, values(speed=2)) == []
    assert (graph.macs, ONNX.read(path, values(speed=2)).macs) == (200 * 4, 100 * 4)


def test_a_threshold_is_named_and_the_scores_stay_random(tmp_path):
    text = "g (float[99] scores, float least) => (int64[1, ?] y) { kept = Greater(scores, least) y = NonZero(kept) }"
    specs = ONNX.read(onnx_text(tmp_path, text), InputRequest()).input_specs

    assert (value_keys(specs, InputRequest()), specs[0].use) == (["model.inputs.least.value=0.5"], None)


def test_a_branch_is_the_side_that_it_takes(tmp_path):
    cached, fresh = (ONNX.read(onnx_text(tmp_path, MERGED), values(cached=each)) for each in (True, False))

    assert (cached.macs, cached.random_operators, cached.uncounted) == (2 * 2 * 3, (), ())
    assert (fresh.macs, fresh.random_operators) == (0, ("RandomNormalLike",))
    assert static_metrics(cached)[0].value == 6 * 4


def test_a_branch_whose_condition_is_random_is_not_counted(tmp_path):
    request = InputRequest({"cached": InputSetting(range=(0, 1))})

    assert ONNX.read(onnx_text(tmp_path, MERGED), request).macs is None


def test_tflite_tensors_that_share_a_buffer_weigh_once(tmp_path):
    file = TFLiteFile()
    table = file.weight((4, 4))
    twin = file.tensor((4, 4), buffer=file.current.tensors[table].buffer)
    file.operator("ADD", [file.input(4, 4), table])
    file.operator("MUL", [file.current.outputs[0], twin])
    file.operator("SUB", [file.current.outputs[0], (4, 4)])

    assert static_metrics(TFLITE.read(file.save(tmp_path), InputRequest()))[0].value == 2 * 64


@pytest.mark.slow
def test_an_exported_program_has_the_same_traits():
    try:
        import torch
    except ImportError:
        missing("PyTorch")
    from inferlap_backends.pt2 import reader

    class Decoder(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.table = torch.nn.Parameter(torch.ones(10, 4))

        def forward(self, ids, deep):
            x = self.table[ids].mean(0, keepdim=True)
            x = torch.cond(deep, lambda x: x @ x.new_ones(4, 4), lambda x: x + torch.rand_like(x), (x,))
            return x @ self.table.T

    example, free = (torch.zeros(5, dtype=torch.int64), torch.tensor(True)), ({0: torch.export.Dim("n")}, None)
    program = torch.export.export(Decoder(), example, dynamic_shapes=free).run_decompositions()
    deep, shallow = reader.graph(program, InputRequest()), reader.graph(program, values(deep=False))

    assert (deep.macs, shallow.macs, static_metrics(deep)[0].value) == (16 + 40, 40, 160)
    assert value_keys(deep.input_specs, InputRequest()) == ["model.inputs.deep.value=true"]
    assert deep.input_specs[0].unbatched_axes == (0,)
    assert shallow.random_operators == ("rand_like",)
