"""The short form of the fault benchmark."""

import subprocess
import sys

import faults
import pytest

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("executor", "each"), [("local", 2), ("ray", 1)])
def test_faults_of_every_kind_lose_nothing(namespaces, executor, each):
    words = [faults.__file__, f"--executor={executor}", f"--each={each}", "--cohorts=20"]
    done = subprocess.run([sys.executable, *words], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    for name, kind in faults.KINDS.items():
        assert not getattr(kind, executor) or f"{each} {name}\n" in done.stdout
