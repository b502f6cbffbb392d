"""Every case that a released version could plan keeps its id, so stored results go on joining and resuming."""

import json
from dataclasses import replace

import pytest

import inferlap
from inferlap import plugins
from inferlap.backend import Option
from inferlap.job import Protocol
from inferlap.sweep.expanding.identity import identify, protocol_fields

IDS_IN_0_2_0 = {
    "model=m.tflite": "ec0740f2bccc188e",
    "model=m.onnx": "e781b7928b15650a",
    "model=m.tflite backend=tflite-runtime": "29c7f90d6c1307c7",
    "model=m.tflite backend=tvm device=opencl": "b4ec0076ac3619b3",
    "model=m.pb": "1bdacbe8e6db5d71",
    "model=m.tflite threads=all cores=big batch=4 seed=7 env.A=é": "60f85859efeb4263",
    "model=m.tflite backend.xnnpack=false device=gpu_hidden": "074a66a95da78551",
    "model=m.onnx model.name=other model.dims.n=3 model.inputs.x.shape=[1,2] "
    "model.inputs.y.range=[0,1.5] model.inputs.z.value=3": "01c2d9bd32d23f19",
    "model=m.onnx model.inputs.x.file=x.bin model.outputs=[y] model.signature=main "
    "backend.python=python3": "81cda9b7bb505ae8",
    "model=m.tflite protocol=quick": "6a642b098e492f30",
    "model=m.tflite protocol=sustained": "44cfe0fa24daa4e3",
    "model=m.tflite protocol=tflite": "50ea6765a26c04d8",
    "model=m.tflite protocol=tensorflow": "445bfc30a798b607",
    "model=m.tflite protocol.max_rounds=5": "82080d624c61dc96",
    "model=m.tflite protocol.min_rounds=50 protocol.rewarm_ms=20": "743a353ebf4b729b",
    "model=m.tflite protocol.loop=sustained protocol.timeout_secs=9": "f72f9694f68e7290",
    "model=m.tflite protocol.max_secs=60 protocol.turns=16 counters=software "
    "profile=false tags.a=b budget.p99_us=5": "ec0740f2bccc188e",
}


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    """Planning only hashes a model, so these need not be real ones."""
    monkeypatch.chdir(tmp_path)
    contents = {"m.tflite": b"\0\0\0\0TFL3 pinned", "m.onnx": b"pinned", "m.pb": b"pinned", "x.bin": bytes(4)}
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)


def planned(*words):
    return inferlap.plan("model=m.tflite", *words).cases[0]


def identified(case, given=()):
    return identify(vars(case), protocol_fields(case.protocol, given), {})


@pytest.mark.parametrize(("words", "case_id"), IDS_IN_0_2_0.items())
def test_a_released_id_stays(words, case_id):
    assert inferlap.plan(*words.split()).cases[0].case_id == case_id


def test_a_new_key_enters_the_id_only_where_it_differs_from_its_default():
    plain, same, other = planned(), planned("protocol.settle_secs=10"), planned("protocol.settle_secs=30")
    assert (same.case_id, same.settings) == (plain.case_id, plain.settings)
    assert other.case_id != plain.case_id and json.loads(other.settings)["protocol"]["settle_secs"] == 30


def test_so_does_an_option_that_a_backend_gains(monkeypatch):
    before, litert = planned(), plugins.backend("litert")
    monkeypatch.setattr(litert, "options", {**litert.options, "turbo": Option(bool, False, "New.", added=True)})
    assert (planned().case_id, planned().settings) == (before.case_id, before.settings)
    assert planned().options["turbo"] is False
    assert identified(replace(before, options={**before.options, "turbo": True})).case_id != before.case_id


def test_an_id_stays_when_a_default_changes_beneath_it(monkeypatch):
    before, by_choice = planned(), planned("protocol.turns=24")
    monkeypatch.setattr(Protocol, "turns", 24)
    after = identified(by_choice)
    assert after.case_id == before.case_id and json.loads(after.settings)["protocol"]["turns"] == 24
    assert identified(by_choice, ["turns"]).case_id == by_choice.case_id != before.case_id
