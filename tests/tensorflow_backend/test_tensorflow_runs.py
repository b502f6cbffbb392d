"""Through the command. Importing TensorFlow is slow, so each sweep carries many cases."""

import json
import shutil
import wave

import pytest
import yaml

from inferlap.sweep.finding.models import resolve
from support import warning

pytestmark = pytest.mark.slow

ONCE = ("protocol.rounds=1", "protocol.turns=1")


def sweep_of(inferlap, entries, *words, status=0):
    (inferlap.folder / "sweep.yaml").write_text(yaml.safe_dump({"matrix": {"model": entries}}))
    swept = inferlap.sweep("sweep.yaml", *ONCE, "profile=true", *words, status=status)
    return swept, {row["model"]: row for row in swept["summary"]}


def ops_of(swept, row):
    return [op for op in swept["ops"] if op["case_id"] == row["case_id"]]


@pytest.fixture(scope="module")
def real(module_inferlap, models):
    with wave.open(str(module_inferlap.folder / "word.wav"), "wb") as file:
        file.setparams((1, 2, 16000, 0, "NONE", ""))
        file.writeframes(bytes(range(250)) * 128)
    (module_inferlap.folder / "text.wav").write_text("This is not a recording.")
    kws = str(models / "kws_ds_cnn_s.pb")
    names = (
        "espcn_x2.pb",
        "kws_ds_cnn_s.pb",
        "tiny_kws_frozen.pb",
        "mini_savedmodel",
        "tiny_kws_savedmodel/saved_model.pb",
    )
    entries = [
        *(str(models / name) for name in names),
        {"path": kws, "name": "file", "inputs": {"wav_data": {"file": "word.wav"}}},
        {"path": kws, "name": "wrong file", "inputs": {"wav_data": {"file": "text.wav"}}},
        {"path": kws, "name": "inner", "inputs": {"Mfcc": {"shape": [1, 49, 10]}}},
    ]
    return sweep_of(module_inferlap, entries, status=1)


def test_real_models_run_with_no_configuration(real):
    _, rows = real
    names = ("espcn_x2.pb", "kws_ds_cnn_s.pb", "tiny_kws_frozen.pb", "tiny_kws_savedmodel", "mini_savedmodel")
    assert [(rows[name]["status"], rows[name]["ran_on"]) for name in names] == [("ok", "CPU:0")] * 5
    assert [rows[name]["macs"] for name in names[:4]] == [86_769_664, 2_656_768, 2_656_768, 2_656_768]


def test_a_guessed_shape_is_stored_and_warned_of(real):
    row = real[1]["espcn_x2.pb"]
    assert json.loads(row["input_shapes"]) == {"IteratorGetNext": [1, 64, 64, 1]}
    assert any("guess" in each and "IteratorGetNext" in each for each in row["warnings"])


def test_a_string_input_takes_the_bytes_of_a_file(real):
    _, rows = real
    assert rows["file"]["status"] == "ok" and rows["file"]["macs_lower_bound"]
    assert not any("guess" in each for each in rows["file"]["warnings"])
    assert rows["wrong file"]["status"] == "failed" and "RIFF" in rows["wrong file"]["error"]


def test_an_inner_tensor_can_be_fed(real):
    swept, rows = real
    assert json.loads(rows["inner"]["input_shapes"]) == {"Mfcc": [1, 49, 10]}
    assert "Mfcc" in {op["op_type"] for op in ops_of(swept, rows["file"])}
    assert "Mfcc" not in {op["op_type"] for op in ops_of(swept, rows["inner"])}


@pytest.mark.parametrize("name", ["tiny_kws_frozen.pb", "tiny_kws_savedmodel"])
def test_each_convolution_gets_its_own_time(real, name):
    swept, rows = real
    multiplying = [op for op in ops_of(swept, rows[name]) if op["macs"]]
    assert len(multiplying) == 10
    assert all(op["time_us"] > 0 and op["weight_bytes"] > 0 for op in multiplying)


def test_a_saved_model_is_hashed_and_carried_whole(models, tmp_path):
    folder = shutil.copytree(models / "tiny_kws_savedmodel", tmp_path / "kws", copy_function=shutil.copyfile)
    (before,) = resolve(str(folder / "saved_model.pb"))
    assert sorted(before.bundle.files) == sorted(str(p.relative_to(tmp_path)) for p in folder.rglob("*") if p.is_file())
    with (folder / "variables" / "variables.data-00000-of-00001").open("r+b") as file:
        file.write(b"changed")
    assert resolve(str(folder))[0].bundle.sha256 != before.bundle.sha256


@pytest.fixture(scope="module")
def kinds(module_inferlap, made):
    shutil.copytree(made / "two", module_inferlap.folder / "bare", ignore=shutil.ignore_patterns("variables"))
    names = (
        "pinned.pb",
        "no_input.pb",
        "embedding.pb",
        "loop.pb",
        "old_loop.pb",
        "shapeless.pb",
        "small.keras",
        "lambda.keras",
        "DENSE.H5",
        "lambda.h5",
    )
    entries = [
        *(str(made / name) for name in names),
        {"path": str(made / "custom_tail.pb"), "outputs": ["y"]},
        {"path": str(made / "fixed_batch.pb"), "inputs": {"x": {"shape": [4, 8]}}},
        {"path": str(made / "two"), "signature": "second_half"},
        {"path": "bare", "signature": "encode"},
        {"path": str(made / "pinned.pb"), "name": "apart", "backend": {"intra_op_threads": 3, "inter_op_threads": 2}},
    ]
    return sweep_of(module_inferlap, entries, status=1)


@pytest.mark.parametrize("name", ["embedding.pb", "loop.pb", "old_loop.pb", "custom_tail.pb", "two"])
def test_it_runs(kinds, name):
    assert (kinds[1][name]["status"], kinds[1][name]["error"]) == ("ok", None)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("lambda.keras", "safe mode"),
        ("lambda.h5", "Lambda"),
        ("fixed_batch.pb", "[4, 8]"),
        ("bare", "whole folder"),
        ("shapeless.pb", "shape:"),
    ],
)
def test_a_failure_names_its_cause(kinds, name, words):
    row = kinds[1][name]
    assert (row["status"], row["latency_us"]) == ("failed", None)
    assert words in row["error"]


def test_an_h5_file_runs_if_it_holds_more_than_weights(kinds, inferlap, made):
    assert (kinds[1]["DENSE.H5"]["status"], kinds[1]["DENSE.H5"]["macs"]) == ("ok", 128)
    assert "model.load_weights" in inferlap("plan", made / "dense.weights.h5", status=2).stderr


def test_a_keras_file_is_counted_and_profiled(kinds):
    swept, rows = kinds
    assert rows["small.keras"]["macs"] == 6 * 6 * 4 * 27 + 144 * 5
    assert [op["time_us"] > 0 for op in ops_of(swept, rows["small.keras"]) if op["macs"]] == [True, True]


def test_work_on_constants_is_not_folded_away(kinds):
    swept, rows = kinds
    (product,) = (op for op in ops_of(swept, rows["no_input.pb"]) if op["macs"])
    assert product["time_us"] > 0
    assert "product" in warning(rows["no_input.pb"], "constant_output")


def test_each_pool_can_be_set_apart(kinds):
    swept, rows = kinds
    counts = {
        name: max(
            t["os_threads"] for t in swept["trials"] if t["case_id"] == rows[name]["case_id"] and t["kind"] == "timing"
        )
        for name in ("pinned.pb", "apart")
    }
    assert counts["apart"] - counts["pinned.pb"] == (3 + 2) - (1 + 1)


def test_gpu_placements_in_the_graph_do_not_hide_where_it_ran(inferlap, made, kinds):
    swept = inferlap.sweep(f"model={made / 'pinned.pb'}", "device=gpu_hidden,gpu", *ONCE, status=None)
    rows = {row["device"]: row for row in swept["summary"]}
    for row in (kinds[1]["pinned.pb"], rows["gpu_hidden"]):
        assert (row["status"], row["ran_on"]) == ("ok", "CPU:0")
        assert "GPU" in warning(row, "placement")
    if rows["gpu"]["status"] == "ok":
        assert rows["gpu"]["ran_on"].startswith("GPU")
    else:
        assert (rows["gpu"]["status"], rows["gpu"]["latency_us"]) == ("unsupported", None)
        assert "no GPU" in rows["gpu"]["error"]
