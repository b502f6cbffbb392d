"""Every session that is opened is closed, however its trial ends."""

import os
import signal
import subprocess
import time

import pytest

from support import warning

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("words", "status", "sessions"),
    [
        ("profile=true", 0, 3),
        ("backend.quirk=breaks", 1, 1),
        ("backend.nap_us=60000000 protocol.timeout_secs=3", 1, 1),
    ],
)
def test_after_its_end_an_error_and_a_timeout(affine, tmp_path, words, status, sessions):
    affine(*words.split(), f"env.SESSION_LOG={tmp_path / 'log'}", status=status)
    assert (tmp_path / "log").read_text().split() == ["open", "close"] * sessions


def test_a_failure_to_close_is_told_and_costs_no_figure(affine):
    rows = affine("backend.quirk=none,clings")["summary"]
    assert [(row["status"], warning(row, "close") is not None) for row in rows] == [("ok", False), ("ok", True)]


def test_after_ctrl_c(affine, inferlap, plugin, tmp_path):
    (log := tmp_path / "log").touch()
    command = [inferlap.program, "run", "model=m.affine", "batch=1,2", "protocol.turns=9999", f"env.SESSION_LOG={log}"]
    with subprocess.Popen(command, cwd=tmp_path, env={**os.environ, **plugin}) as process:
        while log.read_text().count("open") < 2 and process.poll() is None:
            time.sleep(0.05)
        time.sleep(0.5)
        process.send_signal(signal.SIGINT)
    assert process.returncode == 130
    assert log.read_text().count("close") == log.read_text().count("open") >= 2
