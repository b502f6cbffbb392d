"""`model.phase` and `model.tokens`, in a sweep and on the runtimes whose caches are tensors."""

import json

import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

import inferlap as api
from inferlap.errors import ConfigError, ModelError
from inferlap.graph import InputRequest, InputSpec
from inferlap.graph.phases import role_of, signature_for
from inferlap_backends.decoders.tensors import presents
from support import warning


def metrics(program):
    *_, end = program.finish()
    return {each.name: each.value for each in end.metrics}


@pytest.mark.parametrize(
    ("name", "dtype", "shape", "role"),
    [
        ("input_ids", "int64", (1, "n"), "ids"),
        ("token_type_ids", "int64", (1, "n"), None),
        ("inputs_embeds", "float16", (1, "n", 8), "embeddings"),
        ("position_ids", "int64", (1, "n"), "positions"),
        ("cache_position", "int64", ("n",), "positions"),
        ("past_key_values.11.value", "float32", (1, 2, "p", 8), "cache"),
        ("past_key_values.0.encoder.key", "float32", (1, 2, "e", 8), None),
        ("past_sequence_length", "int32", (1,), "past length"),
        ("use_cache_branch", "bool", (1,), "has cache"),
        ("pixel_values", "float32", (1, 3, 8, 8), None),
    ],
)
def test_an_input_is_known_by_its_name(name, dtype, shape, role):
    assert role_of(InputSpec(name, dtype, shape)) == role


@pytest.mark.parametrize(
    ("past", "present"),
    [("past_key_values.1.key", "present.1.key"), ("past_1", "present_1"), ("past_key_1", "present_key_1")],
)
def test_a_cache_is_paired_with_its_output(past, present):
    specs = [InputSpec(past, "float32", (1, "past", 8))]
    assert presents(specs, ["logits", present.replace("1", "11"), present]) == {past: present}
    assert presents(specs, ["logits"]) == {}


@given(st.sampled_from(["prefill", "decode"]), st.integers(1, 40), st.integers(1, 3))
def test_a_mask_shows_each_token_itself_and_all_before_it(phase, tokens, batch):
    request = InputRequest(batch=batch, phase=phase, tokens=tokens)
    mask = InputSpec("mask", "float32", ("batch", 1, "new", "all"))
    positions = InputSpec("position_ids", "int64", ("batch", "new"))
    shown = (request.setting(mask).value == 0).sum(axis=-1)
    assert shown.tolist() == (request.setting(positions).value + 1).tolist()
    assert request.shapes([mask, positions])["mask"] == (batch, 1, len(shown), tokens + (phase == "decode"))


def test_the_shortest_prefill_that_holds_the_tokens_is_chosen():
    names = ["decode", "prefill_256", "prefill_32", "batch_prefill"]
    chosen = [signature_for("prefill", tokens, names) for tokens in (32, 33, 999, None)]
    assert chosen == ["prefill_32", *["prefill_256"] * 3]


@pytest.mark.parametrize(("kind", "shared"), [("plain", 0), ("merged", 0), ("grouped", 2)])
def test_onnx_decodes_as_one_pass_does(agrees, onnx_decoder, kind, shared):
    found = metrics(agrees("onnxruntime", onnx_decoder(kind), 9))
    assert found == {"tokens": 1, "context_tokens": 9, "cache_bytes": 10 * 64 * 4, "shared_caches": shared}


def test_a_real_export_decodes_as_one_pass_does(agrees, models):
    agrees("onnxruntime", models / "tiny_gpt2_past.onnx", 30)


def test_a_shared_cache_is_written_in_place(loaded, onnx_decoder):
    session = loaded("onnxruntime", onnx_decoder("grouped"), "decode", 5).session
    past = session._arrays["past_key_values.0.key"]
    assert past[:, :, -1].any()
    np.testing.assert_array_equal(past, session.outputs()["present.0.key"])


def test_a_model_of_one_token_fills_its_cache_step_by_step(loaded, onnx_decoder):
    plain, stepwise = (loaded("onnxruntime", onnx_decoder(kind), "decode", 6) for kind in ("plain", "stepwise"))
    np.testing.assert_allclose(stepwise.session.outputs()["logits"], plain.session.outputs()["logits"], atol=1e-5)


def test_a_batch_counts_every_sequence(loaded, onnx_decoder):
    for phase, tokens in (("prefill", 15), ("decode", 3)):
        assert metrics(loaded("onnxruntime", onnx_decoder("grouped"), phase, 5, batch=3))["tokens"] == tokens


def test_litert_decodes_as_one_pass_does(agrees, tflite_decoder):
    found = metrics(agrees("litert", tflite_decoder, 15, name="tokens", outputs=("logits",)))
    assert found == {"tokens": 1, "context_tokens": 15, "cache_bytes": 24 * 64 * 4}


def test_litert_fills_the_cache_alike_with_every_signature(loaded, tflite_decoder):
    """3 tokens take a padded prefill. For 20, two prefills would pass the cache's end, so decode itself fills it."""
    for context in (3, 20):
        session = loaded("litert", tflite_decoder, "decode", context, [[77]], "tokens").session
        cache = session.outputs()["decode_present:0"][0]
        ids = [*np.random.default_rng(0).integers(0, 77, context, endpoint=True), 77]
        random = np.random.default_rng(0)
        table, places = (random.normal(0, 0.3, (rows, 64)) for rows in (96, 24))
        np.testing.assert_allclose(cache[: context + 1], table[ids] + places[: context + 1], atol=1e-5)


def test_a_fixed_prefill_is_filled_or_padded(loaded, tflite_decoder):
    for tokens, length, counted in ((None, 16, 16), (3, 4, 3)):
        program = loaded("litert", tflite_decoder, "prefill", tokens)
        assert program.loaded.shapes[f"prefill_{length}_tokens:0"] == (1, length)
        assert metrics(program)["tokens"] == counted


def test_what_a_model_cannot_do_is_refused(loaded, onnx_decoder, tflite_decoder):
    for case, message in {
        ("litert", tflite_decoder, "prefill", 17): "at most 16 tokens",
        ("litert", tflite_decoder, "decode", 24): "model.tokens=23 or fewer",
        ("onnxruntime", onnx_decoder("stepwise"), "prefill"): "one token at a time",
        ("onnxruntime", onnx_decoder("cacheless"), "decode"): "takes no cache",
    }.items():
        with pytest.raises(ModelError, match=message):
            loaded(*case)


def test_only_a_gguf_file_has_phases_unasked(gguf_file, onnx_decoder):
    folder = gguf_file().parent
    onnx_decoder("plain").rename(folder / "plain.onnx")
    plan = api.plan({"matrix": {"model": [str(folder)]}}, "threads=1,2")
    steps = {(case.model.name, case.request.phase, case.request.tokens) for case in plan.cases}
    assert steps == {("plain.onnx", None, None), ("tiny.gguf", "prefill", 128), ("tiny.gguf", "decode", 128)}
    assert all(len({case.request.phase for case in cohort.cases}) == 1 for cohort in plan.cohorts)
    assert "phase" not in plan.cases[0].settings
    ids = [case.case_id for case in plan.cases]
    assert len(set(ids)) == 6
    assert [case.case_id for case in api.plan(yaml.safe_load(plan.config)).cases] == ids
    with pytest.raises(ConfigError, match="needs a phase"):
        api.plan({"matrix": {"model": [str(folder)]}}, "model.tokens=8")


@pytest.mark.slow
def test_a_decoder_needs_no_key_but_the_phase(inferlap, models):
    swept = inferlap.sweep(f"model={models / 'tiny_gpt2_past.onnx'}", "model.phase=prefill,decode", "profile=true")
    for row, new, past in zip(swept["summary"], (128, 1), (0, 128), strict=True):
        shapes = json.loads(row["input_shapes"])
        assert (shapes["input_ids"], shapes["past_0"][3], shapes["attention_mask"]) == ([1, new], past, [1, past + new])
        assert row["tokens_per_s"] == pytest.approx(new / row["latency_us"] * 1e6)
        assert not warning(row, "shape") and not warning(row, "ops")
    for word in ("first token", "tokens/s", "160 KiB", "memory roof"):
        assert word in swept.stdout


@pytest.mark.slow
def test_operators_are_timed_on_a_filled_cache(inferlap, onnx_decoder, tflite_decoder):
    models = f"model={onnx_decoder('grouped')},{tflite_decoder},mlp"
    swept = inferlap.sweep(models, "model.phase=decode", "model.tokens=8", "profile=true", status=1)
    assert [row["status"] for row in swept["summary"]].count("ok") == 2
    assert "model.phase is for language models" in swept.stdout
    assert {"GroupQueryAttention", "SOFTMAX"} <= {op["op_type"] for op in swept["ops"] if op["time_us"]}
