"""Every example plans, and those that need no device and no model of the user's run."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from inferlap.graph.onnx.writer import write_builtin
from support import need_backend

pytestmark = pytest.mark.slow
EXAMPLES = Path(__file__).parents[2] / "examples"
BRIEFLY = ("protocol.rounds=2", "protocol.turns=2", "profile=false")
TEAM = "team/conf/config.yaml"


@pytest.fixture(autouse=True)
def copied(inferlap):
    shutil.copytree(EXAMPLES, inferlap.folder, dirs_exist_ok=True)


def test_the_readme_lists_every_example():
    readme = (EXAMPLES / "README.md").read_text()
    assert [
        each.name for each in EXAMPLES.iterdir() if each.name != "README.md" and f"({each.name}" not in readme
    ] == []


def test_the_runtimes(inferlap):
    rows = inferlap.json("run", "runtimes.yaml", "threads=1", *BRIEFLY)
    assert sorted(row["ran_on"].partition("+")[0] for row in rows) == ["CPU", "CPUExecutionProvider", "XNNPACK"]


def test_the_choice(inferlap):
    # A busy machine can stall an inference for longer than any limit on the p99.
    (best,) = inferlap.json("tune", "choice.yaml", "batch=1,64", "budget.p99_us=1min", *BRIEFLY)["best"]
    assert best["batch"] == 64


def test_the_server(inferlap):
    rows = inferlap.json("run", "server.yaml", "protocol.duration_secs=0.3", "protocol.rounds=2")
    assert [row["rate_per_s"] for row in rows] == [200, 1000]


def test_the_language_models(inferlap):
    need_backend("llamacpp")
    (inferlap.folder / "models").mkdir()
    (inferlap.folder / "models/small.gguf").write_bytes(b"GGUF\3\0\0\0" + bytes(16))
    cases = inferlap.json("plan", "llm.yaml")["cases"]
    assert [(case["backend"], case["axes"]["model.phase"], case["axes"]["model.tokens"]) for case in cases] == [
        ("llamacpp", phase, tokens) for phase in ("prefill", "decode") for tokens in ("128", "512")
    ]


def test_the_boards(inferlap):
    assert inferlap.json("plan", "boards.yaml")["targets"] == ["local", "ssh://pi@kitchen", "adb://"]


def test_the_nightly_sweep(inferlap):
    config = inferlap.json("plan", "nightly.yaml", "--cfg", "job")
    assert re.search(r"nights/\d{4}-\d\d-\d\d$", config["out"])


def test_the_teams_folder(inferlap):
    planned = inferlap.json("plan", TEAM, "model=glob(*)", "+experiment=threads,runtimes", "target=pi")
    assert {case["model"] for case in planned["cases"]} == {"camera", "keywords"}
    assert {case["backend"] for case in planned["cases"]} == {"litert", "onnxruntime"}
    assert {case["threads"] for case in planned["cases"]} == {1, 2, -1}
    assert planned["targets"] == ["ssh://pi@kitchen"]
    (row,) = inferlap.json("run", TEAM, "budget.p99_us=1min", *BRIEFLY, env={"GIT_COMMIT": "4f2a9c1"})
    assert (row["model"], json.loads(row["tags"])) == ("keywords", {"commit": "4f2a9c1"})


def test_the_workflow_fails_on_a_slower_model(inferlap):
    for side, model in (("old", "mlp"), ("new", "mobilenet_v1")):
        (inferlap.folder / side / "models").mkdir(parents=True)
        write_builtin(model, inferlap.folder / side / "models/net.onnx")
    step = yaml.safe_load((EXAMPLES / "ci/latency.yml").read_text())["jobs"]["latency"]["steps"][-1]
    summary = inferlap.folder / "summary.md"
    env = {**os.environ, "PATH": f"{Path(inferlap.program).parent}:{os.environ['PATH']}"}
    env["GITHUB_STEP_SUMMARY"] = str(summary)
    briefly = 'inferlap() { command inferlap "$@" protocol.rounds=6 protocol.turns=3 profile=false; }\n'
    assert subprocess.run(["bash", "-e", "-c", briefly + step["run"]], cwd=inferlap.folder, env=env).returncode == 1
    assert "regression" in summary.read_text().lower()
