"""A laptop with boards and phones beside it, each in a network namespace of its own."""

import json
import os
import sys
from itertools import count
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from support import missing

sys.path.append(str(Path(__file__).parents[2] / "benchmarks"))
import boards
import lab as labs
import naps

SHORT = {"protocol.rounds": 2, "protocol.turns": 2, "profile": "false"}


class Laptop(boards.Workbench):
    """Runs the real command on the lab's head."""

    def __init__(self, lab):
        super().__init__(lab)
        self._numbers = count()

    def __call__(self, *words, status=0, env=None):
        done = self.laptop.run(labs.INFERLAP, *words, env={"COLUMNS": "400", **(env or {})})
        assert "Traceback" not in done.stderr and done.returncode == status, done.stdout + done.stderr
        return done

    def words(self, *words):
        """The words of a very short run into a new folder, unless these say otherwise."""
        given = {str(word).partition("=")[0] for word in words}
        defaults = {**SHORT, "out": f"out{next(self._numbers)}"}
        return ["run", *words, *(f"{key}={value}" for key, value in defaults.items() if key not in given)]

    def sweep(self, *words, **options):
        """Its tables, each as a list of dicts, and under `stderr` what it said."""
        words = self.words(*words)
        stderr = self(*words, **options).stderr
        return {**self.tables(next(word for word in words if str(word).startswith("out="))[4:]), "stderr": stderr}

    def tables(self, out):
        return {path.stem: pq.read_table(path).to_pylist() for path in (self.lab.work / out).glob("*.parquet")}

    def doctor(self, *words, **options):
        topics = json.loads(self("doctor", *words, "--json", **options).stdout)
        return {each["name"]: each for findings in topics.values() for each in findings}


@pytest.fixture(scope="module")
def laptop():
    if not (labs.possible() and boards.possible()):
        missing("network namespaces, with ssh, sshd, adb and adbd")
    with labs.lab(naps.ENV) as lab:
        yield Laptop(lab)


@pytest.fixture(scope="session")
def board_python():
    """Python 3.10 with only numpy and tflite-runtime."""
    return os.environ.get("INFERLAP_BOARD_PYTHON") or missing("a board's environment: `make board-python`")


@pytest.fixture(scope="module")
def kitchen(laptop, board_python):
    """The board at ssh://kitchen."""
    return laptop.board("kitchen", board_python)
