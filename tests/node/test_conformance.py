import os
import subprocess
import sys

import pytest

from inferlap import conformance
from support import missing, need_backend

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("backend", ["litert", "onnxruntime", "openvino", "tensorflow", "tvm"])
def test_built_in_backend(backend):
    need_backend(backend)
    conformance.check(backend)


def test_tflite_runtime():
    if not (python := os.environ.get("INFERLAP_TFLITE_PYTHON")):
        missing("make tflite-runtime")
    conformance.check("tflite-runtime", "mlp", f"backend.python={python}")


@pytest.mark.parametrize(("quirk", "status", "said"), [("none", 0, "keeps its contract"), ("racy", 1, "`outputs`")])
def test_an_author_checks_a_backend_from_its_own_package(tmp_path, plugin, quirk, status, said):
    (tmp_path / "m.affine").write_text("[[1, 2], [3, 4]]")
    command = [sys.executable, "-m", "inferlap.conformance", "affine", "m.affine", f"backend.quirk={quirk}"]
    done = subprocess.run(command, cwd=tmp_path, env={**os.environ, **plugin}, capture_output=True, text=True)
    assert done.returncode == status
    assert said in done.stdout + done.stderr
