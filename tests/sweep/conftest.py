"""A working folder with small model files. Planning reads only their first bytes and their hash."""

import pytest

from inferlap.graph import ONNX, TFLITE


@pytest.fixture(scope="session")
def builtin_bytes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("builtin")
    for each in (TFLITE, ONNX):
        each.write_builtin("mlp", folder / each.name)
    return {f".{each.name}": (folder / each.name).read_bytes() for each in (TFLITE, ONNX)}


@pytest.fixture
def write(tmp_path, monkeypatch, builtin_bytes):
    """Writes a file in the working folder, which starts with a.tflite, b.tflite and c.onnx. No content: a model."""
    monkeypatch.chdir(tmp_path)

    def write(name, content=None):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        content = builtin_bytes[path.suffix.lower()] if content is None else content
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    for name in ("a.tflite", "b.tflite", "c.onnx"):
        write(name)
    return write
