"""Input files as people have them: TensorProtos, .npz, raw batches, pictures and recordings."""

import json

import numpy as np
import onnx
import pytest
import soundfile
from PIL import Image

from inferlap.errors import ModelError
from inferlap.examples.input_files import decoded
from inferlap.graph import InputRequest, InputSetting, InputSpec
from inferlap.target.trial import inputs
from scores import twins

ROWS = np.random.default_rng(0).random((4, 16), "f4")
PIXELS = np.random.default_rng(0).integers(0, 256, (24, 32, 3), "u1")
SOUND = np.random.default_rng(0).integers(-9000, 9000, (800, 2), "i2")


@pytest.fixture(scope="module")
def files(module_inferlap):
    folder = module_inferlap.folder
    onnx.save_tensor(onnx.numpy_helper.from_array(ROWS, "other"), folder / "input_0.pb")
    np.savez(folder / "inputs.npz", mask=np.ones(2), x=ROWS)
    np.savez(folder / "unnamed.npz", ROWS, ROWS)
    ROWS.tofile(folder / "batch.bin")
    Image.fromarray(PIXELS).save(folder / "a picture.PNG")
    soundfile.write(folder / "sound.wav", SOUND, 16_000)
    (folder / "cut.png").write_bytes((folder / "a picture.PNG").read_bytes()[:90])
    return folder


def fed(path, shape, dtype="float32", **request):
    specs = [InputSpec("x", dtype, shape)]
    return inputs.make(specs, decoded(InputRequest({"x": InputSetting(file=path)}, **request), lambda *_: specs), 0)[
        "x"
    ]


@pytest.mark.parametrize("name", ["input_0.pb", "inputs.npz", "batch.bin"])
def test_arrays_settle_the_batch(files, name):
    assert np.array_equal(fed(files / name, ("batch", 16)), ROWS)


def test_a_picture_is_laid_out_and_sized_for_the_input(files):
    path = files / "a picture.PNG"
    assert np.allclose(fed(path, (1, 3, "h", "w"))[0], PIXELS.transpose(2, 0, 1) / 255)
    assert np.array_equal(fed(path, (None, None, None, 3), "uint8", batch=2), [PIXELS, PIXELS])
    assert np.array_equal(fed(path, (24, 32, 3), "int8"), PIXELS.astype(int) - 128)
    assert fed(path, (1, 1, 28, 28)).shape == (1, 1, 28, 28)
    assert fed(path, (1, 3, "h", "w"), dims={"h": 6}).shape == (1, 3, 6, 32)


def test_so_is_a_recording(files):
    path, mono = files / "sound.wav", SOUND.mean(axis=1) / 2**15
    assert np.allclose(fed(path, (1, 1, "samples")), [[mono]])
    assert np.allclose(fed(path, (None, 2)), SOUND / 2**15)
    assert np.allclose(fed(path, ("batch", 2, None)), [SOUND.T / 2**15])
    assert np.allclose(fed(path, ("batch", 1000)), [np.pad(mono, (0, 200))])
    assert np.abs(fed(path, (500,), "int16") - mono[:500] * 2**15).max() <= 0.5


def test_an_input_that_takes_a_files_bytes_gets_them(files):
    content = (path := files / "sound.wav").read_bytes()
    assert fed(path, (), "string").item() == fed(path, (None,), "uint8").tobytes() == content
    assert fed(path, (len(content) // 2,), "int16").tobytes() == content


@pytest.mark.parametrize(
    ("name", "shape", "said"),
    [
        ("batch.bin", (1, 16), r"would fit batch=4 or model.inputs.x.shape=\[4,16\]"),
        ("batch.bin", ("batch", "time", 2), r"batch=32 or .*\[32,1,2\] or .*\[1,32,2\]"),
        ("batch.bin", (1, 128), "another type"),
        ("cut.png", (1, 3, 8, 8), "cut.png cannot be read as a picture"),
        ("unnamed.npz", (4, 16), "It has: arr_0, arr_1"),
        ("inputs.npz", (1, 17), r"\[4, 16\] does not fit input x, float32\[1, 17\]"),
        ("sound.wav", (1, 49, 10, 1), "spectrogram"),
    ],
)
def test_a_file_that_does_not_fit_says_what_would(files, name, shape, said):
    with pytest.raises(ModelError, match=said):
        fed(files / name, shape)


@pytest.mark.slow
def test_a_files_shape_reaches_the_run_and_the_macs(files, module_inferlap):
    twins.dense(files / "dense.onnx")
    twins.conv(files / "image.onnx", (1, 3, "height", "width"))
    twins.conv(files / "audio.onnx", (1, 1, "samples"))
    pairs = [("dense", "input_0.pb"), ("dense", "batch.bin"), ("image", "a picture.PNG"), ("audio", "sound.wav")]
    models = [{"path": f"{model}.onnx", "inputs": {"x": {"file": file}}} for model, file in pairs]
    (files / "sweep.yaml").write_text(json.dumps({"matrix": {"model": models}}))
    rows = module_inferlap.sweep("sweep.yaml")["summary"]
    assert [(json.loads(row["input_shapes"])["x"], row["macs"]) for row in rows] == [
        ([4, 16], 512),
        ([4, 16], 512),
        ([1, 3, 24, 32], 24 * 32 * 4 * 27),
        ([1, 1, 800], 800 * 4 * 3),
    ]
    assert not any(each.startswith("shape") for row in rows for each in row["warnings"])
    assert module_inferlap.json("inspect", "audio.onnx", "model.inputs.x.file=sound.wav")["macs"] == rows[3]["macs"]


@pytest.mark.slow
def test_a_backend_without_a_graph_takes_them_too(inferlap, plugin):
    (inferlap.folder / "m.affine").write_text("[[1, 2], [3, 4]]")
    np.savez(inferlap.folder / "x.npz", x=np.ones((5, 2)))
    swept = inferlap.sweep("model=m.affine", "model.inputs.x.file=x.npz", env=plugin)
    assert (swept.row["batch"], swept.row["macs"]) == (5, None)
