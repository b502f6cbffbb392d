"""What several benchmarks share: the bare script, and reading a sweep's turns."""

import json
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from statistics import median


def bare(model: Path, threads: int, secs: float) -> dict:
    command = [sys.executable, Path(__file__).with_name("bare.py"), model, str(threads), str(secs)]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)


def turns_us(trials: list[dict], samples: list[dict]) -> list[list[float]]:
    """For each round of one case, each turn's median."""
    turns = defaultdict(lambda: defaultdict(list))
    for sample in samples:
        if sample["phase"] == "measured":
            turns[sample["trial_id"]][sample["turn"]].append(sample["time_ns"] / 1000)
    return [[median(times) for times in turns[trial["trial_id"]].values()] for trial in trials]
