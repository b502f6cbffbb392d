"""The command in the surroundings of a nightly job: closed streams, no home, a shared machine, Ctrl-C."""

import os
import shlex
import signal
import subprocess
from pathlib import Path

import naps
import pyarrow.parquet as pq
import pytest
from lab import until

from inferlap.target.machine.locks import cores_held
from support import missing

pytestmark = pytest.mark.slow

SHORT = "run mlp protocol.rounds=1 protocol.turns=1 profile=false out=out"
SAMPLE = Path(__file__).parents[2] / "results/format-2"


def shell(inferlap, line):
    line = line.replace("inferlap", shlex.quote(inferlap.program), 1)
    done = subprocess.run(["bash", "-c", line], cwd=inferlap.folder, capture_output=True, text=True)
    assert "Traceback" not in done.stderr and "Exception" not in done.stderr, done.stderr
    return done


def statuses(folder):
    return pq.read_table(folder / "summary.parquet")["status"].to_pylist()


@pytest.mark.parametrize("ending", ["<&- >&- 2>&-", "2>&1 | true"])
def test_a_sweep_is_measured_though_nobody_reads_its_output(inferlap, ending):
    shell(inferlap, f"inferlap {SHORT} threads=1,2 backend=litert,onnxruntime protocol.max_secs=1,2 {ending}")
    assert statuses(inferlap.folder / "out") == ["ok"] * 8


@pytest.mark.parametrize("ending", [">&-", "--ops | head -1", "--json | head -c 1", "--csv 2>&1 | true"])
def test_show_ends_quietly_when_its_reader_has_gone(inferlap, ending):
    assert not shell(inferlap, f"inferlap show {SAMPLE} {ending}").stderr


def test_a_failed_write_names_its_place(inferlap):
    assert "Cannot write the output: No space" in shell(inferlap, f"inferlap show {SAMPLE} >/dev/full").stderr
    assert "/dev/full: No space" in shell(inferlap, f"inferlap show {SAMPLE} --perfetto /dev/full").stderr


@pytest.mark.parametrize("user", ["env -u HOME unshare --user --map-user=54321", "env HOME=/proc"])
def test_a_user_without_a_home_can_measure(inferlap, user):
    if subprocess.run([*user.split(), "true"], capture_output=True).returncode:
        missing("user namespaces")
    (scratch := inferlap.folder / "scratch").mkdir()
    done = shell(inferlap, f"env -u XDG_CACHE_HOME TMPDIR=$PWD/scratch {user} inferlap {SHORT}")
    assert done.returncode == 0 and not list(scratch.iterdir()), done.stderr


def test_a_sweep_that_waits_for_another_says_so_at_once(inferlap):
    with cores_held(os.sched_getaffinity(0), lambda: None):
        run = subprocess.Popen([inferlap.program, *SHORT.split()], cwd=inferlap.folder, stderr=subprocess.PIPE)
        assert b"Waiting for another sweep" in run.stderr.readline()
    run.communicate()
    assert run.returncode == 0


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_trial_that_is_ended_leaves_no_temporary_file(inferlap, number):
    (scratch := inferlap.folder / "scratch").mkdir()
    words = [inferlap.program, "run", "mlp", "protocol=sustained", "protocol.duration_secs=300"]
    with subprocess.Popen(words, cwd=inferlap.folder, env={**os.environ, "TMPDIR": str(scratch)}) as run:
        assert until(lambda: any((each / "left").touch() is None for each in sustained_trials(scratch)))
        run.send_signal(number)
    assert until(lambda: not list(scratch.iterdir()), 30)


def sustained_trials(scratch):
    """The temporary folders that are still there after a second, which that of reading the graph is not."""
    before = set(scratch.glob("inferlap-trial-*"))
    until(lambda: False, 1)
    return before & set(scratch.glob("inferlap-trial-*"))


def test_more_time_measures_only_what_had_run_out_of_it(inferlap):
    words = naps.sweep(inferlap.folder / "models", 1, 1)
    (inferlap.folder / "models/slow.nap").write_text("400000 1\n")

    def rows(limit, status):
        found = inferlap.json("run", *words, f"protocol.timeout_secs={limit}", "out=out", env=naps.ENV, status=status)
        return {row["model"]: row for row in found}, len(found)

    (first, _), (second, count) = rows(0.9, 1), rows(60, 0)
    assert [first["slow.nap"]["status"], second["slow.nap"]["status"], count] == ["timeout", "ok", 2]
    assert second["m00000.nap"] == first["m00000.nap"]
    assert rows(60, 0) == rows(90, 0) == (second, 2)
