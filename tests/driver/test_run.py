"""`inferlap run` on the local executor: its output, stopping it, and resuming."""

import json
import os
import pty
import shlex
import signal
import subprocess
import sys
from contextlib import suppress

import naps
import psutil
import pyarrow.parquet as pq
import pytest
from lab import until

pytestmark = pytest.mark.slow


def resume(inferlap, *words, **kwargs):
    """Runs into the folder `out`, and gives its summary rows."""
    kwargs["env"] = naps.ENV | kwargs.get("env", {})
    return inferlap.json("run", *words, "out=out", **kwargs)


def table(folder, name):
    return pq.read_table(folder / "out" / f"{name}.parquet").to_pylist()


def test_a_batch_log_has_plain_lines_and_the_table_goes_to_standard_output(inferlap, tmp_path):
    done = inferlap("run", *naps.sweep(tmp_path / "models", 2, 2), env=naps.ENV)
    assert "[2/4] m00000.nap" in done.stderr
    assert " left\n" in done.stderr
    assert "\x1b" not in done.stderr + done.stdout
    (folder,) = tmp_path.glob("results/*")
    assert f"Results: results/{folder.name}" in done.stdout
    assert len(inferlap.json("show")) == 4


def test_a_terminal_gets_a_bar_and_failures_as_plain_text(inferlap, tmp_path):
    words = naps.sweep(tmp_path / "models", 2, 2)
    (tmp_path / "models/m00001.nap").rename(tmp_path / "models/[red]bad\x1b[2J.nap")
    screen, terminal = pty.openpty()
    env = os.environ | naps.ENV | {"TRIVIAL_BROKEN": "bad", "TERM": "xterm", "COLUMNS": "200"}
    command, shown = [inferlap.program, "run", *words], b""
    with subprocess.Popen(command, cwd=tmp_path, env=env, stdout=subprocess.DEVNULL, stderr=terminal) as run:
        os.close(terminal)
        with os.fdopen(screen, "rb", buffering=0) as reader, suppress(OSError):  # A terminal ends with an error.
            while piece := reader.read(4096):
                shown += piece
    drawn = shown.decode()
    assert run.returncode == 1
    assert "━" in drawn
    assert "[red]bad\\x1b[2J.nap" in drawn
    assert "\x1b[2J" not in drawn


def test_a_wider_sweep_adds_only_new_cases_and_pairs_them_with_the_baseline(inferlap, tmp_path):
    first = resume(inferlap, *naps.sweep(tmp_path / "models", 1, 2, rounds=2))
    assert resume(inferlap, *naps.sweep(tmp_path / "models", 1, 2, rounds=2)) == first
    *old, new = resume(inferlap, *naps.sweep(tmp_path / "models", 1, 3, rounds=2))
    assert old == first
    assert (new["baseline_id"], new["ratio"] > 0) == (first[0]["case_id"], True)
    again = [row for row in table(tmp_path, "trials") if row["kind"] == "baseline"]
    assert {(row["case_id"], row["cohort_id"]) for row in again} == {(first[0]["case_id"], new["cohort_id"])}
    assert {row["trial_id"] for row in again} <= {row["trial_id"] for row in table(tmp_path, "samples")}


def test_a_changed_model_is_a_new_case(inferlap, tmp_path):
    words = naps.sweep(tmp_path / "models", 1, 1)
    (first,) = resume(inferlap, *words)
    (tmp_path / "models/m00000.nap").write_text("5 changed")
    old, new = resume(inferlap, *words)
    assert old == first
    assert new["case_id"] != old["case_id"]


def test_new_passes_are_added_without_timing_again(inferlap, tmp_path):
    words = ["model=mlp", "protocol.rounds=1", "protocol.turns=2"]
    first = resume(inferlap, *words, "profile=false")
    assert resume(inferlap, *words, "counters=software") == first
    trials = table(tmp_path, "trials")
    assert [row["kind"] for row in trials].count("timing") == 1
    assert table(tmp_path, "ops")
    assert table(tmp_path, "counters")
    resume(inferlap, *words, "counters=software")
    assert table(tmp_path, "trials") == trials


def test_failed_cases_stay_failed_until_they_are_retried(inferlap, tmp_path):
    words = naps.sweep(tmp_path / "models", 2, 1)
    first = resume(inferlap, *words, env={"TRIVIAL_BROKEN": "m00001"}, status=1)
    assert [row["status"] for row in first] == ["ok", "failed"]
    (log,) = {row["log"] for row in table(tmp_path, "trials")} - {None}
    assert (tmp_path / "out" / log).exists()
    again = inferlap("run", *words, "out=out", env=naps.ENV, status=1)
    assert "--retry-failed" in again.stderr
    kept, retried = resume(inferlap, *words, "--retry-failed")
    assert (kept, retried["status"]) == (first[0], "ok")
    assert {row["status"] for row in table(tmp_path, "trials")} == {"ok"}


def test_the_exit_status_is_about_the_plans_rows_and_its_budget(inferlap, tmp_path):
    words = naps.sweep(tmp_path / "models", 2, 1, nap_us=1000)
    resume(inferlap, *words, env={"TRIVIAL_BROKEN": "m00001"}, status=1)
    samples = table(tmp_path, "samples")
    (tmp_path / "models/m00001.nap").unlink()
    for budget, within in (("budget.p99_us=10", False), ("budget.p99_us=1e9", True), ("name=none", None)):
        rows = resume(inferlap, *words, budget, status=int(within is False))
        assert [row["within_budget"] for row in rows if row["status"] == "ok"] == [within]
    assert table(tmp_path, "samples") == samples


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_stopped_run_keeps_its_cohorts_and_prints_how_to_resume(inferlap, tmp_path, stop):
    words = [*naps.sweep(tmp_path / "it's here", 2, 2), "name=a b", "protocol.timeout_secs=600"]
    slow = tmp_path / "it's here/m00001.nap"
    slow.write_text("600000000")
    with subprocess.Popen(
        [inferlap.program, "run", *words], cwd=tmp_path, env=os.environ | naps.ENV, stderr=subprocess.PIPE, text=True
    ) as run:
        assert any(line.startswith("[2/4]") for line in run.stderr)
        (folder,) = tmp_path.glob("results/*")
        shown = inferlap.json("show")
        assert "Another inferlap is writing" in inferlap("run", *words, f"out={folder}", env=naps.ENV, status=2).stderr
        assert until(lambda: len(psutil.Process(run.pid).children(recursive=True)) > 1)
        children = psutil.Process(run.pid).children(recursive=True)
        run.send_signal(stop)
        said = run.stderr.read()
    assert (run.returncode, len(shown)) == (130, 2)
    assert until(lambda: not any(each.is_running() and each.status() != "zombie" for each in children))
    assert pq.read_table(folder / "summary.parquet").num_rows == 2

    slow.write_text("0 quick")
    program, *command = shlex.split(said.splitlines()[-1])
    rows = inferlap.json(*command, env=naps.ENV)
    assert (program, rows[:2], len(rows)) == ("inferlap", shown, 4)


def test_the_python_api_returns_the_tables_and_prints_nothing(tmp_path):
    script = """
import inferlap, json
results = inferlap.run({"model": "mlp", "profile": False, "protocol": {"rounds": 1, "turns": 1}}, "out=here")
print(json.dumps([results.summary["status"].to_pylist(), inferlap.load("here")["samples"].equals(results.samples)]))
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert (done.stderr, json.loads(done.stdout)) == ("", [["ok"], True])


def test_a_local_run_imports_no_ray(inferlap, tmp_path):
    done = inferlap("run", *naps.sweep(tmp_path / "models", 1, 1), env=naps.ENV | {"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "pyarrow" in imported
    assert "ray" not in imported
