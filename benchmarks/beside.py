"""What several benchmarks share: the bare script, and reading a sweep's turns."""

import json
import signal
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def bare_process(model: Path, threads: int, medians: bool = False) -> Iterator[Callable[[float], dict]]:
    """Gives a function that lets it run for some seconds. In between it is stopped, so that its pool cannot spin."""
    command = [sys.executable, Path(__file__).with_name("bare.py"), model, str(threads), *["medians"] * medians]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:

        def run(secs: float) -> dict:
            process.send_signal(signal.SIGCONT)
            process.stdin.write(f"{secs}\n".encode())
            process.stdin.flush()
            line = process.stdout.readline()
            process.send_signal(signal.SIGSTOP)
            return json.loads(line)

        try:
            yield run
        finally:
            process.kill()


def bare(model: Path, threads: int, secs: float, medians: bool = False) -> dict:
    with bare_process(model, threads, medians) as run:
        return run(secs)


def turns_us(trials: list[dict], samples: list[dict], statistic: Callable[[list], float]) -> list[list[float]]:
    """For each round of one case, that statistic of each turn."""
    turns = defaultdict(lambda: defaultdict(list))
    for sample in samples:
        if sample["phase"] == "measured":
            turns[sample["trial_id"]][sample["turn"]].append(sample["time_ns"] / 1000)
    return [[statistic(times) for times in turns[trial["trial_id"]].values()] for trial in trials]
