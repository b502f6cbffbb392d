"""Latency under Ray against the local executor, in alternating runs.

    python benchmarks/ray_overhead.py [MODEL ...] [--pairs 8]

A local run has no Ray process beside it, and a Ray run starts its own instance. The exit status is 1 if a model's
median ratio is more than 2% from 1.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from itertools import cycle, islice

from lab import INFERLAP

TOLERANCE = 0.02


def measure(models: list[str], executor: str, rounds: int) -> dict[str, dict]:
    with tempfile.TemporaryDirectory() as out:
        words = [f"model={','.join(models)}", f"executor={executor}", f"protocol.rounds={rounds}", "profile=false"]
        done = subprocess.run([INFERLAP, "run", *words, f"out={out}", "--json"], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return {row["model"]: row for row in json.loads(done.stdout)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", default=["mlp", "mobilenet_v1"], metavar="MODEL")
    parser.add_argument("--pairs", type=int, default=8)
    parser.add_argument("--rounds", type=int, default=5, help="of each run")
    args = parser.parse_args()
    orders = islice(cycle([("ray", "local"), ("local", "ray")]), args.pairs)
    pairs = [{executor: measure(args.models, executor, args.rounds) for executor in order} for order in orders]
    missed = False
    for model in pairs[0]["local"]:
        rows = [(pair["local"][model], pair["ray"][model]) for pair in pairs]
        # A run whose latency did not settle says more about the machine than about the executor.
        usable = [
            pair for pair in rows if all(not any(each.startswith("noisy") for each in row["warnings"]) for row in pair)
        ] or rows
        ratios = sorted(ray["latency_us"] / local["latency_us"] for local, ray in usable)
        ratio = statistics.median(ratios)
        missed |= abs(ratio - 1) > TOLERANCE
        local_us = statistics.median(local["latency_us"] for local, _ in usable)
        quiet = [statistics.mean(pair[side]["quiet_share"] for pair in rows) for side in (0, 1)]
        print(
            f"{model}: local {local_us:.1f} µs; Ray over local {ratio:.3f} ({ratios[0]:.3f} to {ratios[-1]:.3f} in "
            f"{len(usable)} of {len(rows)} pairs); quiet turns {quiet[0]:.0%} local, {quiet[1]:.0%} Ray"
        )
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
