"""External delegates, with a real library built from C."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from inferlap.backend import ModelError
from inferlap.graph import InputRequest
from support import missing, warning

pytestmark = pytest.mark.slow

TI_BUILD = """
from tflite_runtime.interpreter import Interpreter

Interpreter.get_TI_benchmark_data = lambda self: {
    "ts:run_start": 1_000, "ts:run_end": 9_000,
    "ts:subgraph_0_proc_start": 2_000, "ts:subgraph_0_proc_end": 7_000,
    "ddr:read_start": 100, "ddr:read_end": 4_196, "ddr:write_start": 50, "ddr:write_end": 562,
}
"""


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    compiler = shutil.which("cc") or missing("a C compiler")
    built = tmp_path_factory.mktemp("delegate") / "libsoftmax.so"
    source = Path(__file__).with_name("softmax_delegate.c")
    subprocess.run([compiler, "-shared", "-fPIC", "-o", built, source, "-lm"], check=True)
    return built


def test_a_delegate_runs_its_share_and_the_rest_goes_to_xnnpack(inferlap, library):
    shutil.copy(library, inferlap.folder)
    swept = inferlap.sweep("model=mlp", "backend.delegate=null,libsoftmax.so", "profile=true")
    plain, delegated = sorted(swept["summary"], key=lambda row: len(row["ran_on"]))
    assert (plain["ran_on"], delegated["ran_on"]) == ("XNNPACK", "SoftmaxDelegate+XNNPACK")
    assert (delegated["delegated_share"], delegated["partitions"]) == (0.25, 1)
    assert "libsoftmax.so took 1 of the model's 4 operators" in warning(delegated, "delegation")
    ops = [op for op in swept["ops"] if op["case_id"] == delegated["case_id"]]
    assert [op["ran_on"] for op in ops] == ["XNNPACK"] * 3 + ["SoftmaxDelegate"]
    assert ops[-1]["time_us"] > 0


def test_options_reach_the_delegate(inferlap, library):
    row = inferlap.sweep("model=mlp", f"backend.delegate={library}", "backend.delegate_options.enabled=false").row
    assert (row["ran_on"], row["delegated_share"], row["partitions"]) == ("XNNPACK", 0, 0)
    assert "took 0 of" in warning(row, "delegation")


def test_a_delegate_that_does_not_start_gives_no_latency(inferlap, library):
    libraries = f"backend.delegate={library},libnowhere.so,libm.so.6"
    swept = inferlap.sweep("model=mlp", libraries, "backend.delegate_options.device=missing", status=1)
    assert {(row["status"], row["latency_us"]) for row in swept["summary"]} == {("unsupported", None)}
    errors = {Path(json.loads(row["settings"])["backend"]["delegate"]).name: row["error"] for row in swept["summary"]}
    assert "no such device" in errors["libsoftmax.so"]
    assert "libnowhere.so: cannot open" in errors["libnowhere.so"]
    assert "is no external delegate" in errors["libm.so.6"]


@pytest.mark.parametrize("backend", ["litert", "tflite-runtime"])
def test_each_trial_makes_one_delegate_and_destroys_it_after_its_interpreter(inferlap, library, backend, request):
    log = inferlap.folder / "delegate.log"
    words = [f"backend={backend}", f"backend.delegate={library}", "profile=true"]
    if backend == "tflite-runtime":
        words.append(f"backend.python={request.getfixturevalue('tflite_python')}")
    trials = inferlap.sweep("model=mlp", *words, env={"DELEGATE_LOG": str(log)})["trials"]
    assert {trial["kind"] for trial in trials} == {"timing", "ops"}
    assert log.read_text().splitlines() == ["created", "kernel freed", "destroyed"] * len(trials)


@pytest.mark.parametrize(
    ("signature", "options", "life"),
    [("absent", {}, ["created", "kernel freed", "destroyed"]), (None, {"device": "broken"}, ["created", "destroyed"])],
)
def test_a_delegate_is_destroyed_when_the_model_does_not_open(
    opened, builtin, library, tmp_path, monkeypatch, signature, options, life
):
    monkeypatch.setenv("DELEGATE_LOG", str(log := tmp_path / "delegate.log"))
    # The error is kept, as in a trial, so that the garbage collector cannot do the work.
    with pytest.raises(ModelError) as kept:
        opened(builtin("mlp.tflite"), InputRequest(signature=signature), delegate=library, delegate_options=options)
    assert log.read_text().splitlines() == life, kept.value


def test_tidl_asks_for_its_artifacts(inferlap):
    assert "artifacts_folder" in inferlap("plan", "model=mlp", "backend=tidl", status=2).stderr


def test_tidl_figures_are_stored_from_a_stand_in_for_the_board(inferlap, library, tflite_python):
    shutil.copy(library, inferlap.folder / "libtidl_tfl_delegate.so")
    (inferlap.folder / "sitecustomize.py").write_text(TI_BUILD)
    swept = inferlap.sweep(
        "model=mlp",
        "backend=tidl",
        "backend.delegate_options.artifacts_folder=artifacts",
        f"backend.python={tflite_python}",
        f"env.PYTHONPATH={inferlap.folder}",
    )
    assert swept.row["ran_on"].startswith("SoftmaxDelegate")
    assert {row["name"]: row["value"] for row in swept["metrics"] if row["name"].startswith("tidl_")} == {
        "tidl_run_us": 8,
        "tidl_subgraph_0_proc_us": 5,
        "tidl_ddr_read_bytes": 4096,
        "tidl_ddr_write_bytes": 512,
    }
