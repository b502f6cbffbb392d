"""The half of `trust.py` that is about latencies: reruns of real models, against long runs of a bare loop."""

import itertools
import json
import math
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, median

import neighbour
from beside import bare

import inferlap

THREADS = (1, 2)
RERUNS = 8
BARE_SECS = 2.5
"""Of each bare process. One runs for each model and thread count before every pass over the neighbours."""
UNDISTURBED_SHARE = 0.01


@dataclass(frozen=True)
class Rerun:
    model: str
    neighbour: str
    secs: float
    rows: Sequence[dict]


def models(folder: Path) -> dict[str, Path]:
    """On a Zen 4 core they take 5 µs, 300 µs and 12 ms."""
    built_in = inferlap.plan("model=mlp,mobilenet_v1", "backend=litert").cases
    small, large = (case.model.bundle.path for case in built_in)
    return {"mlp": small, "resnet8": folder / "tiny_resnet8_fp32.tflite", "mobilenet_v1": large}


def measure(folder: Path, out: Path, count: int, command: Path) -> None:
    """Runs the whole command with its defaults, but for the ops pass, so that its time is what a user waits for."""
    reruns, blocks_us, paths = [], defaultdict(list), models(folder)
    for number in range(count):
        for name, threads in itertools.product(paths, THREADS):
            blocks_us[name, threads] += bare(paths[name], threads, BARE_SECS, medians=True)["blocks_us"]
        for kind, name in itertools.product(neighbour.KINDS, paths):
            words = f"model={paths[name]}", "threads=1,2", "profile=false", f"out={out / f'{name}-{kind}-{number}'}"
            with neighbour.running(kind):
                began = time.perf_counter()
                done = subprocess.run([command, "run", *words, "--json"], capture_output=True, check=True)
                reruns.append(Rerun(name, kind, time.perf_counter() - began, json.loads(done.stdout)))
        print(f"{number + 1} of {count} reruns", file=sys.stderr)
    (out / "bare.json").write_text(json.dumps(list(blocks_us.items())))
    report(reruns, blocks_us)


def report(reruns: Sequence[Rerun], blocks_us: dict[tuple[str, int], list[float]]) -> None:
    truth_us = {case: sorted(blocks)[int(UNDISTURBED_SHARE * len(blocks))] for case, blocks in blocks_us.items()}
    print(
        "\n| model | threads | undisturbed, µs | bare blocks within 5% of it | median block over it |\n|" + "---|" * 5
    )
    for (name, threads), us in truth_us.items():
        blocks = blocks_us[name, threads]
        calm = fmean(block <= 1.05 * us for block in blocks)
        print(f"| {name} | {threads} | {us:.4g} | {calm:.0%} | {median(blocks) / us:.2f} |")
    columns = {f"{threads} thread{'s' * (threads > 1)}": figures(reruns, threads, truth_us) for threads in THREADS}
    print("\n| figure |", " | ".join(columns), "|\n|---|---|---|")
    for figure in next(iter(columns.values())):
        print(f"| {figure} |", " | ".join(each[figure] for each in columns.values()), "|")
    off = [each.rows for each in reruns if quotient_is_off(*each.rows)]
    secs = [each.secs for each in reruns]
    print(f"\nQuotients over 10% from their ratio: {len(off)} of {len(reruns)};", end=" ")
    print(f"unexplained: {sum(not warns(two, 'quotient') for _, two in off)}.")
    print(f"A cohort of two took a median of {median(secs):.1f} s, and at most {max(secs):.1f} s.")


def figures(reruns: Sequence[Rerun], threads: int, truth_us: dict[tuple[str, int], float]) -> dict[str, str]:
    found = [(each, each.rows[THREADS.index(threads)], truth_us[each.model, threads]) for each in reruns]
    errors = [(each, row, abs(row["latency_us"] / us - 1)) for each, row, us in found]
    series = defaultdict(list)
    for each, row, _ in found:
        series[each.model].append(row["latency_us"])
    steps = (max(pair) / min(pair) for each in series.values() for pair in itertools.pairwise(each))
    widths = ((row["latency_high_us"] - row["latency_low_us"]) / 2 / row["latency_us"] for _, row, _ in found)
    return {
        "Latencies within 5% of the undisturbed value": share(error <= 0.05 for _, _, error in errors),
        **{
            f"… with the neighbour `{kind}`": share(
                error <= 0.05 for each, _, error in errors if each.neighbour == kind
            )
            for kind in neighbour.KINDS
        },
        **{f"… of {name}": share(error <= 0.05 for each, _, error in errors if each.model == name) for name in series},
        "… of those with neither `noisy` nor `apart`": share(e <= 0.05 for _, row, e in errors if not doubts(row)),
        "Over 15% off with no warning": str(sum(error > 0.15 and not doubts(row) for _, row, error in errors)),
        "Intervals that hold it": share(row["latency_low_us"] <= us <= row["latency_high_us"] for _, row, us in found),
        "Their median half-width": f"±{median(widths):.1%}",
        "Successive runs over 5% apart": share(step > 1.05 for step in steps),
        "Quiet turns, a median of": f"{median(row['quiet_share'] for _, row, _ in found):.0%}",
    }


def quotient_is_off(one: dict, two: dict) -> bool:
    return abs(math.log(two["latency_us"] / one["latency_us"] / two["ratio"])) > math.log(1.1)


def doubts(row: dict) -> bool:
    return warns(row, "noisy") or warns(row, "apart")


def warns(row: dict, code: str) -> bool:
    return any(each.startswith(f"{code}:") for each in row["warnings"])


def share(flags: Iterable[bool]) -> str:
    found = list(flags)
    return f"{sum(found)} of {len(found)}"
