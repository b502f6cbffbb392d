import subprocess
import sys
from pathlib import Path

import pytest
from filelock import FileLock

from inferlap.plugins import missing_runtime
from support import missing


@pytest.fixture(scope="session", autouse=True)
def tensorflow_installed():
    if reason := missing_runtime("tensorflow"):
        missing(reason)


@pytest.fixture(scope="session")
def made(tensorflow_installed, tmp_path_factory, worker_id):
    """The folder that make_models.py fills, once for all test processes."""
    base = tmp_path_factory.getbasetemp()
    folder = (base if worker_id == "master" else base.parent) / "tensorflow-models"
    with FileLock(f"{folder}.lock"):
        if not (folder / "lambda.keras").exists():
            folder.mkdir(exist_ok=True)
            subprocess.run([sys.executable, Path(__file__).with_name("make_models.py"), folder], check=True)
    return folder
