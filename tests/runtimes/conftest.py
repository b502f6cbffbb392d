import os
from pathlib import Path

import numpy as np
import pytest

from inferlap import plugins
from inferlap.backend import Setup
from inferlap.graph import ONNX, TFLITE, InputRequest
from support import missing


@pytest.fixture(scope="session")
def tflite_python():
    return os.environ.get("INFERLAP_TFLITE_PYTHON") or missing("tflite-runtime's environment in INFERLAP_TFLITE_PYTHON")


@pytest.fixture(scope="session")
def builtin(tmp_path_factory):
    """The file of a built-in model, by a name such as `mlp.onnx`."""
    folder = tmp_path_factory.mktemp("builtin")

    def path(name):
        if not (file := folder / name).exists():
            (ONNX if file.suffix == ".onnx" else TFLITE).write_builtin(file.stem, file)
        return file

    return path


@pytest.fixture(scope="session")
def opened():
    """A session in this process that has run once, on the given inputs or seeded ones, and the model's graph."""

    def open_session(path: Path, request=None, arrays=None, device="cpu", **options):
        backend = plugins.backend("onnxruntime" if path.suffix == ".onnx" else "litert")
        defaults = {name: option.default for name, option in backend.options.items()}
        setup = Setup(path, path.suffix[1:], device, options=defaults | options, request=request or InputRequest())
        session, random = backend.open(setup), np.random.default_rng(0)
        specs = session.inputs()
        shapes = setup.request.shapes(specs)
        session.feed(arrays or {each.name: np.array(random.random(shapes[each.name]), each.dtype) for each in specs})
        session.run()
        return session, backend.graph(setup)

    return open_session
