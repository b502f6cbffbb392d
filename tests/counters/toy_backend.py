"""A backend whose steps fault in a known number of pages. `backend.quirk` adds what real runtimes sometimes do."""

import mmap
import os
import threading

from inferlap.backend import Backend, Hooks, Option, Ran, Session, Step
from inferlap.graph import TFLITE

PAGES = (10, 30)


def touch(pages):
    with mmap.mmap(-1, pages * mmap.PAGESIZE) as memory:
        memory[:: mmap.PAGESIZE] = bytes(pages)


class ToyHooks(Hooks):
    """Operators 0 and 1 are fused, 2 never runs, and the last step is the runtime's own."""

    steps = (Step("fused", "FUSED", (0, 1)), Step("own", "COPY"))

    def __init__(self, quirk):
        self.quirk = quirk

    def attach(self, read, record):
        def run():
            if self.quirk == "crashing_hooks":
                os._exit(9)
            for place, pages in enumerate(PAGES):
                before = read()
                touch(pages)
                record(place, before, read())

        return run


class ToySession(Session):
    def __init__(self, quirk):
        self.quirk = quirk
        if quirk == "reset":
            self.reset = lambda: touch(100)

    def run(self):
        if self.quirk == "passing_thread":
            thread = threading.Thread(target=touch, args=[sum(PAGES)])
            thread.start()
            thread.join()
        else:
            touch(sum(PAGES))

    def inputs(self):
        return []

    def feed(self, arrays):
        pass

    def outputs(self):
        return {}

    def ran(self):
        return Ran("1", "cpu", remote_host="board" if self.quirk == "remote" else None)

    def hooks(self, graph):
        return ToyHooks(self.quirk)


class Toy(Backend):
    formats = (TFLITE,)
    options = {"quirk": Option(str, "plain", "What it does oddly.")}  # noqa: RUF012

    def open(self, setup):
        return ToySession(setup.options["quirk"])
