"""inferlap works outside the checkout. The dependencies are this environment's, so that nothing is downloaded."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from inferlap.cli import COMMANDS
from support import missing

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[2]
PIP = (sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check")
OFFLINE = ("--no-deps", "--no-index", "--no-build-isolation")


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def from_wheel(source):
    run(*PIP, "wheel", *OFFLINE, "--wheel-dir", source / "dist", source)
    (wheel,) = (source / "dist").glob("inferlap-*-py3-none-any.whl")
    return wheel


def from_git(source):
    if not shutil.which("git"):
        missing("git")
    for words in ("init", "add .", "-c user.name=test -c user.email=test@example.invalid commit -m source"):
        run("git", *words.split(), cwd=source)
    return f"git+file://{source}"


@pytest.mark.parametrize("packaged", [from_wheel, from_git])
def test_it_runs_in_an_empty_folder(tmp_path, packaged):
    source, venv, empty = (tmp_path / name for name in ("source", "venv", "empty"))
    for name in ("orchestrator", "backends", "conf"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__", "*.egg-info"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    # A folder that a .pth file names is searched, but its own .pth files, and so the editable install, are not.
    (site,) = venv.glob("lib/*/site-packages")
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    run(venv / "bin/python", *PIP[1:], "install", *OFFLINE, "--ignore-installed", packaged(source))
    shutil.rmtree(source)
    empty.mkdir()

    def inferlap(*words):
        return run(venv / "bin/inferlap", *words, cwd=empty, env={**os.environ, "PYTHONPATH": ""})

    assert str(site) in run(venv / "bin/python", "-c", "import inferlap; print(inferlap.__file__)", cwd=empty)
    assert "latency" in inferlap("run", "protocol.rounds=2", "protocol.turns=2", "counters=software")
    assert [row["status"] for row in json.loads(inferlap("show", "--json"))] == ["ok"] * 4
    assert json.loads(inferlap("inspect", "mlp", "memory=j784s4", "--json"))["macs"] == 109_184
    inferlap("report", "-o", "report.html")
    assert "mlp" in (empty / "report.html").read_text()
    assert list(site.glob("inferlap_backends/opencl/*.c"))
    assert all(f"inferlap {command}" in inferlap(command, "--help") for command in COMMANDS)
