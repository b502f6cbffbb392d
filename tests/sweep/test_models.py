"""Finding, recognising and hashing models."""

import hashlib
import shutil
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from inferlap import ConfigError
from inferlap.sweep.finding.models import resolve

pytestmark = pytest.mark.usefixtures("write")


def names(text):
    return [model.name for model in resolve(text)]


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
        ("m.safetensors", "weights", "no format that an installed backend reads"),
    ],
)
def test_what_is_no_model_is_named(write, name, content, said):
    with pytest.raises(ConfigError, match=f"{name} .*{said}"):
        resolve(str(write(name, content)))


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
