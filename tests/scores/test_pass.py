"""The quality pass through the command, against what a bare script computes."""

import json
import math

import numpy as np
import pytest
from PIL import Image

from inferlap import load
from scores import twins
from support import missing, warning

pytestmark = pytest.mark.slow

COUNT = 40
PIXELS = np.random.default_rng(0).integers(0, 256, (COUNT, 8, 8, 3), "u1")
REAL = PIXELS.astype("f4") / np.float32(255)
MODELS = "model=nchw.onnx,nhwc.onnx,int8.onnx"
SCORES = ("cosine", "sqnr_db", "top1_agreement", "accuracy")


def bare_scores(expected, got, labels):
    a, b = (each.reshape(len(each), -1).astype("f8") for each in (expected, got))
    noise = np.sum((a - b) ** 2)
    return pytest.approx(
        [
            np.mean((a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)),
            10 * np.log10(np.sum(a**2) / noise) if noise else math.inf,
            np.mean(a.argmax(1) == b.argmax(1)),
            np.mean(b.argmax(1) == labels),
        ],
        abs=1e-6,
    )


def bare_int8(path, real):
    fed = np.clip(np.round(real / twins.INPUT_SCALE) - 128, -128, 127).astype("i1")
    return (twins.bare_onnx(path, fed).astype("f8") - 3) * float(twins.OUTPUT_SCALE)


def bare_tflite(path, real):
    from ai_edge_litert.interpreter import Interpreter

    model = Interpreter(str(path), num_threads=1)
    model.allocate_tensors()
    (source,), (result,), found = model.get_input_details(), model.get_output_details(), []
    for each in real:
        scale, zero = source["quantization"]
        fed = np.clip(np.round(each / scale) + zero, -128, 127) if scale else each
        model.set_tensor(source["index"], fed[None].astype(source["dtype"]))
        model.invoke()
        scale, zero = result["quantization"]
        found.append((model.get_tensor(result["index"])[0].astype("f8") - zero) * (scale or 1))
    return np.array(found)


def scores(row):
    return [row[name] for name in SCORES]


@pytest.fixture(scope="module")
def zoo(module_inferlap):
    """Three twins, their bare outputs, and examples of which the first five have a wrong label."""
    folder = module_inferlap.folder
    twins.conv(folder / "nchw.onnx", ("n", 3, 8, 8), classifies=True)
    twins.conv(folder / "nhwc.onnx", classifies=True, nhwc=True)
    twins.conv(folder / "int8.onnx", classifies=True, nhwc=True, int8=True)
    twins.conv(folder / "other.onnx", classifies=True, seed=5)
    expected = twins.bare_onnx(folder / "nchw.onnx", REAL.transpose(0, 3, 1, 2).copy())
    labels = (expected.argmax(1) + (np.arange(COUNT) < 5)) % 4
    np.savez_compressed(folder / "data.npz", x=REAL.transpose(0, 3, 1, 2), labels=labels)
    (folder / "my photos").mkdir()
    for place, pixels in enumerate(PIXELS):
        Image.fromarray(pixels[..., ::-1]).save(folder / f"my photos/{place:02}.PNG")
    (folder / "my photos/cut.png").write_bytes(b"\x89PNG")
    lines = ["label,file", *(f"{label}, {place:02}.PNG" for place, label in enumerate(labels)), "0,cut.png"]
    (folder / "labels.csv").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    return expected, bare_int8(folder / "int8.onnx", REAL), labels


@pytest.fixture(scope="module")
def swept(module_inferlap, zoo):
    return module_inferlap.sweep(MODELS, "quality.data=data.npz")


def test_the_scores_are_a_bare_scripts(swept, zoo):
    expected, quantised, labels = zoo
    reference, transposed, int8 = swept["summary"]
    assert scores(reference) == [1, math.inf, 1, 35 / 40]
    assert transposed["cosine"] == pytest.approx(1, abs=1e-9) and transposed["sqnr_db"] > 100
    assert scores(int8) == bare_scores(expected, quantised, labels) and int8["cosine"] < 1
    assert int8["accuracy_change"] == pytest.approx(int8["accuracy"] - reference["accuracy"])
    for name in ("accuracy", "accuracy_change", "top1_agreement"):
        assert int8[f"{name}_low"] < int8[name] <= int8[f"{name}_high"]


def test_each_example_has_a_row_and_the_worst_are_named(swept, zoo, module_inferlap):
    int8 = swept["summary"][2]
    rows = [row for row in swept["examples"] if row["case_id"] == int8["case_id"]]
    assert [(row["top1"], row["label"]) for row in rows] == list(zip(zoo[1].argmax(1), zoo[2], strict=True))
    assert int8["worst_examples"] == [row["example"] for row in sorted(rows, key=lambda row: row["cosine"])[:3]]
    for shown in (swept.stdout, module_inferlap("show", swept.out).stdout):
        assert f"{int8['sqnr_db']:.1f} dB" in shown and ", ".join(int8["worst_examples"]) in shown


def test_pictures_with_a_table_of_labels_and_a_reference_outside_the_sweep(module_inferlap, zoo):
    quality = {"data": "my photos", "labels": "labels.csv", "reference": "nchw.onnx"}
    sweep = {"model": "int8.onnx", "quality": quality | {"preprocess": {"std": 255, "channels": "bgr"}}}
    (module_inferlap.folder / "sweep.yaml").write_text(json.dumps(sweep))
    swept = module_inferlap.sweep("sweep.yaml")
    assert scores(swept.row) == bare_scores(*zoo) and swept.row["example_count"] == COUNT
    assert "cut.png" in warning(swept.row, "unreadable")
    assert [(row["example"], row["top1"]) for row in swept["examples"] if row["error"]] == [("cut.png", None)]
    assert module_inferlap("run", swept.out / "config.yaml", f"out={swept.out}") and len(swept["examples"]) == COUNT + 1


def test_a_resumed_sweep_gains_the_pass_and_new_data_replaces_it(module_inferlap, zoo):
    words = "run", "model=nchw.onnx,int8.onnx", "protocol.rounds=2", "protocol.turns=2", "profile=false", "out=resumed"
    timed = module_inferlap.json(*words)[1]
    seeded = module_inferlap.json(*words, "budget.at_least.cosine=0.9")[1]
    assert 0.99 < seeded["cosine"] < 1 and seeded["top1_agreement"] is None and seeded["within_budget"]
    assert "16 seeded inputs" in warning(seeded, "seeded")
    scored = module_inferlap.json(*words, "quality.data=data.npz")[1]
    assert scores(scored) == bare_scores(*zoo) and warning(scored, "seeded") is None
    assert scored["latency_us"] == timed["latency_us"]
    assert load(module_inferlap.folder / "resumed")["examples"].num_rows == 2 * COUNT


def test_a_batch_and_a_function_of_the_users_change_no_score(module_inferlap, zoo):
    code = "import numpy, PIL.Image\ndef load(path): return numpy.array(PIL.Image.open(path))[..., ::-1] / 255"
    (module_inferlap.folder / "prep.py").write_text(code)
    keys = "quality.data=my photos/*.PNG", "quality.labels=labels.csv", "quality.preprocess.function=prep.py:load"
    swept = module_inferlap.sweep("model=nchw.onnx", "batch=3", *keys)
    assert [row["top1"] for row in swept["examples"]] == list(zoo[0].argmax(1)) and swept.row["accuracy"] == 35 / 40


def test_what_cannot_be_scored_says_why_and_keeps_its_timing(module_inferlap, zoo):
    twins.dense(module_inferlap.folder / "dense.onnx")
    twins.conv(module_inferlap.folder / "maps.onnx")
    swept = module_inferlap.sweep(
        "model=int8.onnx,dense.onnx,maps.onnx", "quality.data=data.npz", "quality.preprocess.std=0.1"
    )
    int8, dense, maps = swept["summary"]
    assert "from 0 to 1" in warning(int8, "clipped")
    assert dense["latency_us"] and scores(dense) == [None] * 4 and "does not fit input x" in warning(dense, "quality")
    assert maps["cosine"] is None and "do not correspond" in warning(maps, "quality")


def test_compare_calls_a_loss_of_quality_a_regression(module_inferlap, zoo):
    words = "quality.data=data.npz", "compare.margin=100000%", "protocol.rounds=2", "protocol.turns=2", "profile=false"
    same, worse = module_inferlap.json("compare", "model=nchw.onnx,nhwc.onnx,other.onnx", *words, status=1)
    assert same["verdict"] != "regression" and same["accuracy"] == same["baseline_accuracy"]
    assert worse["verdict"] == "regression" and "points lower" in worse["reason"]
    (strict,) = module_inferlap.json(
        "compare", "model=nchw.onnx,int8.onnx", *words, "budget.at_least.sqnr_db=90", status=1
    )
    assert strict["verdict"] == "regression" and "sqnr_db" in strict["reason"]


def test_real_tflite_twins_get_a_bare_scripts_scores(inferlap, models):
    real = np.random.default_rng(0).uniform(0, 255, (12, 4, 4, 3)).repeat(8, 1).repeat(8, 2).astype("f4")
    paths = models / "tiny_resnet8_fp32.tflite", models / "tiny_resnet8_int8.tflite"
    labels = np.arange(12) % 10
    np.savez(inferlap.folder / "data.npz", image=real.transpose(0, 3, 1, 2), labels=labels)
    row = inferlap.sweep(f"model={paths[0]},{paths[1]}", "quality.data=data.npz")["summary"][1]
    assert scores(row) == bare_scores(*(bare_tflite(each, real) for each in paths), labels)


def test_handwritten_digits_get_the_accuracy_of_bare_onnxruntime(inferlap, models):
    """The digits are by E. Alpaydin and C. Kaynak, from the UCI repository (CC BY 4.0), as scikit-learn ships them."""
    try:
        from sklearn.datasets import load_digits
    except ImportError:
        missing("scikit-learn, for its digits")
    digits, fed = load_digits(), []
    for place, (values, label) in enumerate(zip(digits.images[:300], digits.target, strict=False)):
        picture = Image.fromarray(np.pad(values * 255 / 16, 2).astype("u1"))
        (inferlap.folder / f"digits/{label}").mkdir(parents=True, exist_ok=True)
        picture.save(inferlap.folder / f"digits/{label}/{place}.png")
        fed.append(np.array(picture.resize((28, 28), Image.BILINEAR), "f4")[None])
    accuracy = np.mean(twins.bare_onnx(models / "mnist_opset7.onnx", fed).argmax(1) == digits.target[:300])
    row = inferlap.sweep(f"model={models / 'mnist_opset7.onnx'}", "quality.data=digits").row
    assert row["accuracy"] == accuracy > 0.5 and row["example_count"] == 300
