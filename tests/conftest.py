"""Fixtures that every test may use."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from hypothesis import settings

from support import missing

os.environ.update(ORT_DISABLE_TELEMETRY="1", RAY_USAGE_STATS_ENABLED="0", HF_HUB_DISABLE_TELEMETRY="1")
os.environ.update(OPENVINO_TELEMETRY_OPTOUT="1")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keeps builds, floors and core locks apart from the user's, and from other test processes'."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("INFERLAP_LOCK_DIR", str(tmp_path_factory.mktemp("locks")))
        yield


@pytest.fixture(scope="session")
def models():
    """The folder of real models that INFERLAP_MODELS names."""
    folder = os.environ.get("INFERLAP_MODELS")
    if not folder or not Path(folder, "models.tsv").exists():
        missing("the real models: set INFERLAP_MODELS, or MODELS for make")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def plugin(tmp_path_factory):
    """The environment in which tests/plugin, a third party's backend, is installed."""
    folder = tmp_path_factory.mktemp("plugin")
    source = shutil.copytree(Path(__file__).with_name("plugin"), folder / "source")
    install = ["install", "--quiet", "--no-index", "--no-build-isolation", "--target", folder / "site", source]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    return {"PYTHONPATH": str(folder / "site")}


class Command:
    """The installed `inferlap` command, run in a folder of its own."""

    program = str(Path(sys.executable).with_name("inferlap"))

    def __init__(self, folder):
        self.folder = folder
        self.runs = 0

    def __call__(self, *words, status=0, env=None, prefix=()):
        done = subprocess.run(
            [*prefix, self.program, *map(str, words)],
            cwd=self.folder,
            env={**os.environ, "COLUMNS": "200", **(env or {})},
            capture_output=True,
            text=True,
        )
        assert "Traceback" not in done.stderr, done.stderr
        assert status is None or done.returncode == status, done.stdout + done.stderr
        return done

    def json(self, *words, **kwargs):
        return json.loads(self(*words, "--json", **kwargs).stdout)

    def sweep(self, *words, **kwargs):
        """A very short run, unless the words say otherwise."""
        self.runs += 1
        out = self.folder / f"out{self.runs}"
        given = {str(word).partition("=")[0] for word in words}
        short = {} if "protocol" in given else {"protocol.rounds": 2, "protocol.turns": 2}
        defaults = [f"{key}={value}" for key, value in {**short, "profile": "false"}.items() if key not in given]
        return Swept(out, self("run", *words, *defaults, f"out={out}", **kwargs))


class Swept:
    """A results folder, read with plain pyarrow: `swept["summary"]` is a list of dicts."""

    def __init__(self, out, done):
        self.out, self.stdout, self.stderr = out, done.stdout, done.stderr

    def __getitem__(self, table):
        return pq.read_table(self.out / f"{table}.parquet").to_pylist()

    @property
    def row(self):
        (only,) = self["summary"]
        return only


@pytest.fixture
def inferlap(tmp_path):
    return Command(tmp_path)


@pytest.fixture(scope="module")
def module_inferlap(tmp_path_factory):
    """For a sweep that several tests of a module read."""
    return Command(tmp_path_factory.mktemp("module"))
