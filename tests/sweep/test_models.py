"""Finding, recognising and hashing models."""

import gzip
import hashlib
import io
import pickle
import shutil
import tarfile
import zipfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from inferlap import ConfigError
from inferlap.sweep.finding.models import resolve

pytestmark = pytest.mark.usefixtures("write")


def names(text):
    return [model.name for model in resolve(text)]


def zipped(members, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(content := io.BytesIO(), "w", compression) as archive:
        for name, each in members.items():
            archive.writestr(zipfile.ZipInfo(name), each, compression)
    return content.getvalue()


def tarred(members):
    """A member whose content is text is a link to that path."""
    with tarfile.open(fileobj=(content := io.BytesIO()), mode="w") as archive:
        for name, each in members.items():
            info = tarfile.TarInfo(name)
            if isinstance(each, str):
                info.type, info.linkname, each = tarfile.SYMTYPE, each, b""
            info.size = len(each)
            archive.addfile(info, io.BytesIO(each))
    return gzip.compress(content.getvalue(), mtime=0)


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


def test_a_files_hash_is_what_sha256sum_prints():
    (model,) = resolve("a.tflite")
    content = Path("a.tflite").read_bytes()
    assert (model.bundle.sha256, model.bundle.size_bytes) == (hashlib.sha256(content).hexdigest(), len(content))


def test_a_folder_gives_its_own_models_and_a_glob_goes_deeper(write):
    for name in ("zoo/b.onnx", "zoo/a.tflite", "zoo/deep/c.onnx"):
        write(name)
    for name in ("zoo/README.md", "zoo/._a.tflite", "zoo/saved/saved_model.pb", "zoo/saved/fingerprint.pb"):
        write(name, "text")
    assert names("zoo") == ["a.tflite", "b.onnx", "saved"]
    assert names("zoo/**/*") == ["a.tflite", "b.onnx", "c.onnx", "saved"]
    assert resolve("zoo/saved/saved_model.pb") == resolve("zoo/saved/")


def test_the_first_bytes_outrank_the_suffix(write):
    assert resolve(str(write("really.onnx", Path("a.tflite").read_bytes())))[0].format == "tflite"


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("m.onnx", "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "git lfs pull"),
        ("m.onnx", "", "is empty"),
        ("m.onnx", "\n<!DOCTYPE html>", "web page"),
        ("m.tflite", "other bytes than its own", "not a TensorFlow Lite model"),
        ("m.xyz", "weights", "no format that an installed backend reads"),
        ("m.h5", "version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        ("m.task", "\ufeff<html lang=en>", "web page"),
        ("m.onnx", zipped({"m/data.pkl": pickle.dumps(Trap()), "m/constants.pkl": b""}), "TorchScript.*onnx.export"),
        ("m.bin", zipped({"m/data.pkl": pickle.dumps(Trap()), "m/data/0": b""}), "state dict.*onnx.export"),
        ("m.pt", zipped({"m/models/model.json": b"{}"}), "end in .pt2"),
        ("m.zip", zipped({"config.json": b"{}", "model.weights.h5": b""}), "end in .keras"),
        ("m.sav", pickle.dumps(Trap()), "Python pickle"),
        ("m.bin", b'\2\0\0\0\0\0\0\0{"a":{}}', "safetensors.*optimum-cli"),
        ("m.h5", b"\x89HDF\r\n\x1a\nweights", "load_weights"),
        ("model.json", '{"format": "graph-model"}', "TensorFlow.js"),
        ("M.MLMODEL", "\b\4", "Core ML"),
        ("m.bin", "ftrt", "TensorRT"),
        ("m.txt", "7767517\r\n3 3", "ncnn"),
        ("m.pdmodel", "\n", "paddle2onnx"),
        ("m.caffemodel", "\n", "Caffe"),
        ("m.task", "LITERTLM", "LiteRT-LM"),
        ("m.onnx.gz", gzip.compress(b"\b\7", mtime=0), "gunzip"),
        ("m.tgz", tarred({"web/group1-shard1of1.bin": b"0"}), "holds no model.*TensorFlow.js"),
        ("m.task", zipped({"a.tflite": b"0" * 99})[:80], "cut short"),
    ],
    ids=lambda value: value if isinstance(value, str) and value.isprintable() else "",
)
def test_what_is_no_model_is_named(write, name, content, said):
    with pytest.raises(ConfigError, match=f"{name} .*{said}"):
        resolve(str(write(name, content)))
    assert not Path("unpickled").exists()


def test_a_folder_passes_over_what_cannot_run_and_explains_it_if_there_is_nothing_else(write):
    write("zoo/net.pth", "weights")
    write("zoo/tf_model.h5", b"\x89HDF\r\n\x1a\nweights")
    write("zoo/z.zip", zipped({"a.tflite": Path("a.tflite").read_bytes()}))
    with pytest.raises(ConfigError, match=r"holds no model.*net\.pth is a PyTorch checkpoint"):
        resolve("zoo")
    with pytest.raises(ConfigError, match="Core ML"):
        resolve(str(write("net.mlpackage/Manifest.json", "{}").parent))
    write("zoo/b.onnx")
    assert (names("zoo"), names("zoo/*.zip")) == (["b.onnx"], ["a.tflite"])


@pytest.mark.parametrize(("name", "pack"), [("hands.task", zipped), ("HANDS.TASK", zipped), ("m.tar.gz", tarred)])
def test_an_archive_gives_each_member_as_if_it_had_been_unpacked(write, name, pack):
    tflite, onnx = Path("a.tflite").read_bytes(), Path("c.onnx").read_bytes()
    inner = b"\0\0" + zipped({"TF_LITE_EMBEDDER": tflite})  # MediaPipe pads its bundles to align the members.
    write(name, pack({"a.tflite": tflite, "deep/c.onnx": onnx, "inner.task": inner, "labels.txt": b"left"}))
    assert names(name) == ["a.tflite", "c.onnx", "TF_LITE_EMBEDDER"]
    ((member,), (loose,)) = resolve(f"{name}/deep/*.onnx"), resolve("c.onnx")
    assert (member.name, member.format, member.bundle.sha256) == (loose.name, loose.format, loose.bundle.sha256)


def nested(depth):
    return zipped({"in.task": nested(depth - 1)} if depth else {})


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (lambda here: zipped({"../" * 20 + f"{here}/escaped": b"0"}), "outside its folder"),
        (lambda here: zipped({f"{here}/escaped": b"0"}), "outside its folder"),
        (lambda here: tarred({"link": str(here), "link/escaped": b"0"}), "holds no model"),
        (lambda here: zipped({f"{n}/": b"" for n in range(10_001)}), "more than 10,000 members"),
        (lambda here: nested(5), "more than 4 deep"),
        (lambda here: zipped({"a.onnx": b"good"}).replace(b"good", b"evil"), "Bad CRC"),
    ],
)
def test_an_archive_stays_in_its_folder_and_its_limits(write, content, said):
    with pytest.raises(ConfigError, match=said):
        resolve(str(write("m.zip", content(Path.cwd()))))
    assert not Path("escaped").exists()


def test_an_archive_that_would_fill_the_disk_is_refused_by_its_stated_size(write):
    info = tarfile.TarInfo("a.onnx")
    info.size = 1 << 32
    with pytest.raises(ConfigError, match="more than 100 times its size"):
        resolve(str(write("m.tar", info.tobuf() + bytes(1024))))


@pytest.mark.slow
def test_ort_files_and_bundles_run_with_the_macs_of_their_sources(inferlap, write):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = "c.ort"
    onnxruntime.InferenceSession("c.onnx", options)
    Path("c.ort").rename("renamed.bin")
    write("one.task", zipped({"member.tflite": Path("a.tflite").read_bytes()}))
    swept = inferlap.sweep("model=c.onnx,renamed.bin,one.task", "profile=true")
    rows = {row["model"]: row for row in swept["summary"]}
    assert list(rows) == ["c.onnx", "renamed.bin", "member.tflite"]
    assert {(row["status"], row["macs"]) for row in rows.values()} == {("ok", rows["c.onnx"]["macs"])}
    timed = [op for op in swept["ops"] if op["case_id"] == rows["renamed.bin"]["case_id"] and op["time_us"]]
    assert sum(op["macs"] or 0 for op in timed) == rows["c.onnx"]["macs"] > 0


@pytest.mark.parametrize(
    ("entry", "companion"),
    [("mnist_external/mnist.onnx", "mnist.onnx.data"), ("tiny_kws_savedmodel", "variables/variables.index")],
)
def test_companion_files_are_hashed_and_the_parent_folder_is_not(models, entry, companion):
    top = Path(entry).parts[0]
    shutil.copytree(models / top, top, copy_function=shutil.copyfile)
    (original,), (copy,) = resolve(str(models / entry)), resolve(entry)
    assert original.bundle.sha256 == copy.bundle.sha256
    assert any(name.endswith(companion) for name in copy.bundle.files)
    Path(top, companion).write_bytes(b"changed")
    assert resolve(entry)[0].bundle.sha256 != original.bundle.sha256


def test_a_missing_companion_is_named(models):
    shutil.copy(models / "mnist_external/mnist.onnx", ".")
    with pytest.raises(ConfigError, match=r"mnist\.onnx\.data, which is missing"):
        resolve("mnist.onnx")


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.integers(1, 2000), st.dictionaries(st.integers(0, 1999), st.integers(0, 255), max_size=8))
def test_a_cut_or_corrupt_model_is_left_for_its_runtime_to_refuse(write, builtin_bytes, length, damage):
    content = bytes(damage.get(at, byte) for at, byte in enumerate(builtin_bytes[".onnx"][:length]))
    assert resolve(str(write("cut.onnx", content)))[0].bundle.size_bytes == length
