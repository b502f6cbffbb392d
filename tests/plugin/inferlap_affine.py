"""A third party's backend. A model is a JSON file with a matrix; `backend.quirk=` makes it misbehave."""

import json
import mmap
import os
import signal
import sys
import threading
import time
from dataclasses import replace
from pathlib import Path

from inferlap.backend import Backend, Hooks, Metric, ModelError, Option, Ran, Session, Step
from inferlap.graph import Format, Graph, InputSpec, Operator


def fault_in(pages):
    if pages:
        with mmap.mmap(-1, pages * mmap.PAGESIZE) as memory:
            memory[:: mmap.PAGESIZE] = bytes(pages)


def note(word):
    if log := os.environ.get("SESSION_LOG"):
        with Path(log).open("a") as file:
            print(word, file=file)


class AffineHooks(Hooks):
    """With a graph, operators 0 and 1 are fused, 2 is in no step, and the step of 3 never runs."""

    def __init__(self, session, graph):
        self.session = session
        self.steps = [Step("product", "MatMul", (0, 1) if graph else (), macs=4), Step("nap", "Sleep")]
        if graph:
            self.steps.append(Step("branch", "If", (3,)))

    def attach(self, read, record):
        def run():
            if self.session.quirk == "crashing_hooks":
                os._exit(9)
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
        self.pages = setup.options["pages"]
        self.runs = 0
        if self.quirk == "wrong" or (self.quirk == "racy" and setup.threads > 1):
            self.matrix *= 1.01
        if self.quirk == "greedy":
            self.hoard = np.ones(200 * 2**20, np.uint8)
        if self.quirk == "slow_reset":
            self.reset = lambda: (time.sleep(0.02), fault_in(10 * self.pages))
        if self.quirk == "remote":
            self.device_time_ns = lambda: 7000
        self.siblings = self.awake_siblings = 0
        note("open")

    def close(self):
        note("close")
        if self.quirk == "clings":
            raise RuntimeError("no closing today")

    def inputs(self):
        return [InputSpec("x", "float32", ("batch", len(self.matrix)))]

    def feed(self, arrays):
        self.x = arrays["x"]

    def multiply(self):
        self.y = self.x @ self.matrix
        fault_in(self.pages)

    def nap(self):
        fault_in(3 * self.pages)
        if self.nap_secs:
            time.sleep(self.nap_secs * (4 if self.quirk == "heats" and self.runs > 25 else 1))

    def run(self):
        self.runs += 1
        self.multiply()
        if self.quirk == "passing_thread":
            thread = threading.Thread(target=self.nap)
            thread.start()
            thread.join()
        else:
            self.nap()
        if self.quirk == "killed":
            os.kill(os.getpid(), signal.SIGKILL)
        elif self.quirk == "breaks":
            raise RuntimeError("no inference today")
        elif self.quirk == "crashes":
            os.kill(os.getpid(), signal.SIGSEGV)
        elif self.quirk == "lone" and self.runs == 3 and os.getpid() != os.getpgrp():
            os.kill(os.getpid(), signal.SIGKILL)  # Only a stream that the trial forked dies.
        elif self.quirk == "stalls" and self.runs == 10:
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
        return Ran("1.0", "numpy", remote_host="board" if self.quirk == "remote" else None)

    def metrics(self):
        heavy = sum(name in sys.modules for name in ("hydra", "ray", "pyarrow", "scipy", "psutil", "pydantic"))
        return [
            Metric("rows", len(self.x), "rows", rate="rows_per_s"),
            Metric("heavy_modules", heavy, "modules"),
            Metric("siblings", self.siblings, "processes"),
            Metric("awake_siblings", self.awake_siblings, "processes"),
        ]

    def hooks(self, graph):
        return AffineHooks(self, graph)


class Affine(Backend):
    formats = default_for = (Format("affine", "an affine model", (".affine",)),)
    devices = ("cpu", "gpu_hidden", "npu")
    options = {  # noqa: RUF012
        "quirk": Option(str, "none", "How to misbehave."),
        "nap_us": Option(int, 0, "How long an inference sleeps."),
        "pages": Option(int, 0, "How many pages the first step faults in. The second takes three times as many."),
        "graph": Option(bool, False, "Whether the model has a static graph."),
    }

    def exclusive(self, device, options):
        return options["quirk"] == "exclusive"

    def environment(self, setup):
        if setup.options["quirk"] == "raises":
            raise KeyError("a bug in the descriptor")
        return {}

    def graph(self, setup):
        operators = tuple(Operator(name, name, (), (), 0, 0) for name in ("MatMul", "Relu", "Identity", "If"))
        return Graph((), (), operators, (), ()) if setup.options["graph"] else None

    def open(self, setup):
        return AffineSession(setup)


class CompiledAffine(Affine):
    """It builds a copy of the model. While the file that SWAP_WHILE_BUILDING names exists, it copies another."""

    default_for = ()
    builds = True

    def build(self, setup, folder):
        original = setup.path.read_text()
        if swaps := Path(os.environ["SWAP_WHILE_BUILDING"]).exists():
            setup.path.write_text("not the model")
        (folder / "built").write_text(setup.path.read_text())
        if swaps:
            setup.path.write_text(original)

    def open(self, setup):
        return AffineSession(replace(setup, path=setup.built / "built"))
