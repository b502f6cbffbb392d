"""What the TVM tests need, and a way to use the backend inside the test's process."""

import shutil
from dataclasses import replace
from importlib import import_module
from importlib.util import find_spec

import numpy as np
import pytest

from inferlap.backend import Setup
from inferlap.graph import InputRequest
from inferlap_backends.tvm import TVM
from support import missing


@pytest.fixture(scope="session")
def tvm():
    if find_spec("tvm") is None:
        missing("the extra tvm")
    if not shutil.which("g++"):
        missing("g++")
    # In a trial's order, which leaves PyTorch out.
    return {name: import_module(name) for name in TVM.preload}["tvm"]


@pytest.fixture(scope="session")
def pocl(tvm):
    import pyopencl

    try:
        platforms = pyopencl.get_platforms()
    except pyopencl.Error:
        platforms = []
    if not any("Portable" in platform.name for platform in platforms):
        missing("pocl-opencl-icd")


def case_of(path, device="cpu", options=None, **request):
    file_format = next(each for each in TVM.formats if path.suffix in each.suffixes)
    defaults = {name: option.default for name, option in TVM.options.items()}
    return Setup(path, file_format.name, device, 1, {**defaults, **(options or {})}, InputRequest(**request))


@pytest.fixture(scope="session")
def case():
    return case_of


@pytest.fixture
def opened(tvm, tmp_path_factory, monkeypatch):
    """Builds and opens a model. Importing TVM takes seconds, which a command would spend again for every test."""
    # As in a trial. They must not reach the commands of later tests.
    monkeypatch.setenv("TVM_NUM_THREADS", "1")
    monkeypatch.setenv("TVM_BIND_THREADS", "0")

    def open_model(*arguments, **request):
        setup, folder = case_of(*arguments, **request), tmp_path_factory.mktemp("built")
        TVM().build(setup, folder)
        return TVM().open(replace(setup, built=folder))

    return open_model


@pytest.fixture(scope="session")
def onnx_file(tmp_path_factory):
    """Saves a model given in ONNX's text syntax, with seeded weights of the given shapes."""

    def save(name, text, **weights):
        import onnx

        model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 17]> {text}')
        random = np.random.default_rng(0)
        for weight, shape in weights.items():
            values = random.uniform(-0.5, 0.5, shape).astype(np.float32)
            model.graph.initializer.append(onnx.numpy_helper.from_array(values, weight))
        path = tmp_path_factory.mktemp("onnx") / f"{name}.onnx"
        onnx.save(model, path)
        return path

    return save


@pytest.fixture(scope="session")
def decoder(tvm, tmp_path_factory):
    """A one-layer decoder with a cache object, compiled as its users would."""
    from tvm.relax.frontend import nn

    width, vocabulary = 16, 32

    class Decoder(nn.Module):
        def __init__(self):
            self.embedding = nn.Embedding(vocabulary, width)
            self.qkv = nn.Linear(width, 3 * width, bias=False)
            self.head = nn.Linear(width, vocabulary)
            self.keys, self.values = nn.KVCache(16, [width]), nn.KVCache(16, [width])

        def prefill(self, ids, total):
            embedded = self.embedding(ids)
            query, key, value = nn.split(self.qkv(embedded), 3, axis=1)
            self.keys.append(key)
            self.values.append(value)
            scores = nn.softmax(nn.matmul(query, nn.permute_dims(self.keys.view(total))))
            return self.head(embedded + nn.matmul(scores, self.values.view(total)))

        decode = prefill

    packed = {"param_mode": "packed", "effect_mode": "packed"}
    module, _ = Decoder().export_tvm(
        {
            "prefill": {"ids": nn.spec.Tensor(["n"], "int32"), "total": int, "$": packed},
            "decode": {"ids": nn.spec.Tensor([1], "int32"), "total": int, "$": packed},
        }
    )
    path = tmp_path_factory.mktemp("decoder") / "decoder.so"
    tvm.compile(tvm.relax.get_pipeline("zero")(module), "llvm").export_library(str(path))
    return path
