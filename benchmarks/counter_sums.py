"""The operators' task clock over the whole model's: `python benchmarks/counter_sums.py MODELS`.

Each figure is the median of several runs, with their range. It is 1 if the hooks add nothing to any operator.
"""

import argparse
import tempfile
from pathlib import Path
from statistics import median

import inferlap

MODELS = ("tiny_resnet8_fp32.tflite", "mobilenet_v1_0.25_224_fp32.tflite")
THREADS = (1, 2)
CLOCK = "perf::TASK-CLOCK"


def sum_over_total(model: Path, threads: int) -> float:
    with tempfile.TemporaryDirectory() as out:
        words = (f"model={model}", "backend=litert", f"threads={threads}", "counters=software", f"out={out}")
        rows = inferlap.run(*words, "profile=false", "protocol.rounds=1").counters.to_pylist()
    clocks = {row["op_index"]: row for row in rows if row["event"] == CLOCK}
    total = clocks.pop(None)
    if total["reason"]:
        raise SystemExit(total["reason"])
    return sum(row["value"] or 0 for row in clocks.values()) / total["value"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path)
    parser.add_argument("--runs", type=int, default=5)
    given = parser.parse_args()
    print("| model | threads | sum over total |\n|---|---|---|")
    for name in MODELS:
        for threads in THREADS:
            found = [sum_over_total(given.models / name, threads) for _ in range(given.runs)]
            print(f"| {name} | {threads} | {median(found):.2f} ({min(found):.2f}–{max(found):.2f}) |", flush=True)


if __name__ == "__main__":
    main()
