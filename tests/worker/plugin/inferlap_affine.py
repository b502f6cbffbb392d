"""A third party's backend. A model is a JSON file with a matrix; `backend.quirk=` makes it misbehave."""

import json
import os
import signal
import sys
import time
from pathlib import Path

from inferlap.backend import Backend, Hooks, Metric, ModelError, Option, Ran, Session, Step
from inferlap.graph import Format, InputSpec


class AffineHooks(Hooks):
    steps = (Step("product", "MatMul", macs=4), Step("nap", "Sleep"))

    def __init__(self, session):
        self.session = session

    def attach(self, read, record):
        def run():
            for place, step in enumerate((self.session.multiply, self.session.nap)):
                before = read()
                step()
                record(place, before, read())

        return run


class AffineSession(Session):
    def __init__(self, setup):
        import numpy as np

        try:
            self.matrix = np.array(json.loads(setup.path.read_text()), np.float32)
        except ValueError as error:
            raise ModelError(f"{setup.path.name} is not JSON: {error}") from None
        self.quirk, self.nap_secs = setup.options["quirk"], setup.options["nap_us"] / 1e6
        self.opened = time.monotonic()
        if self.quirk == "wrong" or (self.quirk == "racy" and setup.threads > 1):
            self.matrix *= 1.01
        if self.quirk == "greedy":
            self.hoard = np.ones(200 * 2**20, np.uint8)
        if self.quirk == "slow_reset":
            self.reset = lambda: time.sleep(0.02)
        self.awake_siblings = 0

    def inputs(self):
        return [InputSpec("x", "float32", ("batch", len(self.matrix)))]

    def feed(self, arrays):
        self.x = arrays["x"]

    def multiply(self):
        self.y = self.x @ self.matrix

    def nap(self):
        if self.nap_secs:
            time.sleep(self.nap_secs * (4 if self.quirk == "heats" and time.monotonic() > self.opened + 0.6 else 1))

    def run(self):
        self.multiply()
        self.nap()
        if self.quirk == "killed":
            os.kill(os.getpid(), signal.SIGKILL)
        elif self.quirk == "crashes":
            os.kill(os.getpid(), signal.SIGSEGV)
        elif self.quirk == "stalls" and time.monotonic() > self.opened + 0.3:
            self.quirk = "none"
            time.sleep(0.4)
        elif self.quirk == "spies":
            parent = os.getppid()
            for pid in set(Path(f"/proc/{parent}/task/{parent}/children").read_text().split()) - {str(os.getpid())}:
                self.awake_siblings += Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "T"
                self.siblings = 1

    def outputs(self):
        if self.quirk == "mute":
            raise RuntimeError("no outputs today")
        return {"y": self.y}

    def ran(self):
        return Ran("1.0", "numpy")

    def metrics(self):
        heavy = sum(name in sys.modules for name in ("hydra", "ray", "pyarrow", "scipy", "psutil", "pydantic"))
        return [
            Metric("rows", len(self.x), "rows", rate="rows_per_s"),
            Metric("heavy_modules", heavy, "modules"),
            Metric("siblings", getattr(self, "siblings", 0), "processes"),
            Metric("awake_siblings", self.awake_siblings, "processes"),
        ]

    def hooks(self, graph):
        return AffineHooks(self)


class Affine(Backend):
    formats = default_for = (Format("affine", "an affine model", (".affine",)),)
    options = {  # noqa: RUF012
        "quirk": Option(str, "none", "How to misbehave."),
        "nap_us": Option(int, 0, "How long an inference sleeps."),
    }

    def exclusive(self, device, options):
        return options["quirk"] == "exclusive"

    def environment(self, setup):
        if setup.options["quirk"] == "raises":
            raise KeyError("a bug in the descriptor")
        return {}

    def open(self, setup):
        return AffineSession(setup)
