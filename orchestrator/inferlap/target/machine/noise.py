"""Takes turns of plain work, so that `doctor` can judge a machine's noise without a model."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from inferlap.target.machine.reference import Reference
from inferlap.target.rounds import TurnTaken
from inferlap.target.trial.threads import UsageWatch

TURNS, TURN_SECS = 60, 0.01


def plain_turns(cpu: int) -> list[TurnTaken]:
    """Turns on that core. Each one's value is the share of it that other programs took."""
    with closing(Reference()) as reference, ThreadPoolExecutor(1, "", os.sched_setaffinity, (0, {cpu})) as pinned:
        return [
            TurnTaken(0, before=reference.read([cpu]), value=pinned.submit(_work).result(), after=reference.read([cpu]))
            for _ in range(TURNS)
        ]


def _work() -> float:
    watch, deadline = UsageWatch(1), time.monotonic() + TURN_SECS
    while time.monotonic() < deadline:
        pass
    return watch.stop().preempted_share
