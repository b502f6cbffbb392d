"""The overrides that are offered for guessed shapes."""

import shlex

import pytest

from graph.building import onnx_text
from inferlap.graph import ONNX, InputRequest, InputSpec
from inferlap.graph.guesses import shape_keys

DECODER = [
    InputSpec("input_ids", "int64", ("batch_size", "sequence_length")),
    InputSpec("attention_mask", "int64", ("batch_size", "total_sequence_length")),
    *(InputSpec(f"past.{layer}", "float32", ("batch_size", 4, "past_length", 8)) for layer in range(30)),
]


def test_a_decoder_needs_two_keys_however_many_inputs_it_has():
    assert shape_keys(DECODER, InputRequest()) == ["model.dims.sequence_length=1", "model.dims.past_length=1"]
    assert shape_keys(DECODER, InputRequest(dims={"sequence_length": 5})) == ["model.dims.past_length=1"]


def test_a_free_batch_is_no_guess():
    assert shape_keys([InputSpec("x", "float32", ("unk__749", 16))], InputRequest()) == []


@pytest.mark.slow
@pytest.mark.parametrize("name", ["x", "serving_default_x:0", "input.1", "model/input"])
def test_the_keys_can_be_pasted(inferlap, name):
    from inferlap.sweep.planning import plan

    text = f'main (float[1, ?] "{name}", float[1, n] b) => (float[1, ?] y) {{ y = Add("{name}", b) }}'
    path = onnx_text(inferlap.folder, text)
    specs = ONNX.read(path, InputRequest()).input_specs

    (case,) = plan(f"model={path}", *shlex.split(" ".join(shape_keys(specs, InputRequest())))).cases

    assert case.request.guessed(specs) == []
