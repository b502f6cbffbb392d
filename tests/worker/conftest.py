import shutil
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def plugin(tmp_path_factory):
    """The environment in which the third party's package is installed."""
    folder = tmp_path_factory.mktemp("plugin")
    source = shutil.copytree(Path(__file__).with_name("plugin"), folder / "source")
    install = ["install", "--quiet", "--no-index", "--no-build-isolation", "--target", folder / "site", source]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    return {"PYTHONPATH": str(folder / "site")}


@pytest.fixture
def affine(inferlap, plugin):
    """Runs a sweep on that backend."""
    (inferlap.folder / "m.affine").write_text("[[1, 2], [3, 4]]")
    return lambda *words, **kwargs: inferlap.sweep("model=m.affine", *words, env=plugin, **kwargs)
