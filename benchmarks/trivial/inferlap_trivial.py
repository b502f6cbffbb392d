"""A backend with no runtime, which leaves only inferlap's own cost. Put this folder on PYTHONPATH to install it.

A model is a `.nap` file. Its first word is how many microseconds an inference sleeps.
"""

import os
import time
from collections.abc import Mapping
from functools import partial
from typing import ClassVar

from inferlap.backend import Backend, ModelError, Option, Ran, Session, Setup
from inferlap.graph import Format

NAP = Format("nap", "a time to sleep for", (".nap",))


class Napping(Session):
    def __init__(self, setup: Setup) -> None:
        if "TRIVIAL_BROKEN" in os.environ and os.environ["TRIVIAL_BROKEN"] in setup.path.name:
            raise ModelError("TRIVIAL_BROKEN names this model.")
        self.run = partial(time.sleep, float(setup.path.read_text().split()[0]) / 1e6)

    def inputs(self):
        return []

    def feed(self, arrays):
        pass

    def outputs(self):
        return {}

    def ran(self):
        return Ran("1.0", "nothing")


class Trivial(Backend):
    formats = default_for = (NAP,)
    options: ClassVar[Mapping[str, Option]] = {"variant": Option(int, 0, "Makes another case, and changes nothing.")}

    def open(self, setup: Setup) -> Session:
        return Napping(setup)
