"""What inferlap adds to a measurement, each figure beside its alternative: `python benchmarks/overhead.py MODELS`.

With `--older INFERLAP`, the command of an earlier release runs beside this one's.
"""

import argparse
import io
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from statistics import fmean, median

import big_graph
import ops_memory
import pyarrow.parquet as pq
from beside import bare_process, turns_us

import inferlap
from inferlap.analysis.ratio import paired
from inferlap.node.node import Node

MODELS = (
    "tflm_hello_world_int8.tflite",
    "mnist_opset7.onnx",
    "tiny_resnet8_fp32.tflite",
    "tiny_vww_fp32.onnx",
    "mobilenet_v1_0.25_224_fp32.tflite",
    "light_resnet50.onnx",
)
TIMING_TABLES = ("trials", "turns", "samples")
PARTS = ("bare", "start", "graph", "memory")
BIN = Path(sys.executable).parent


def measured(node: Node, words: list[str], between=lambda event: None) -> dict[str, list[dict]]:
    commit = node.measure(inferlap.plan(*words, "profile=false").cohorts[0], "overhead", between)
    return {name: pq.read_table(io.BytesIO(data)).to_pylist() for name, data in commit.tables.items()}


def against_bare(node: Node, model: Path, threads: int, processes: int) -> None:
    """Short rounds alternate with short runs of a bare process, so that each pair meets the same noise.

    The bare loop reads the clock once a block, so it knows only means. Its like is a turn's mean; `latency_us` is made
    from medians, which leave interrupts out.
    """
    ours, theirs, extra_bytes = {fmean: {}, median: {}}, {}, []
    rounds, turns = (1, 3) if "resnet50" in model.name else (10, 3)
    words = [f"model={model}", f"threads={threads}", f"protocol.rounds={rounds}", f"protocol.turns={turns}"]
    for number in range(processes):
        with bare_process(model, threads) as run:
            bares = []
            tables = measured(node, words, lambda _, run=run, bares=bares: bares.append(run(0.02)))
        theirs[number] = [median(each["blocks_us"]) for each in bares]
        for statistic, found in ours.items():
            found[number] = [median(each) for each in turns_us(tables["trials"], tables["samples"], statistic)]
        extra_bytes.append(tables["summary"][0]["peak_rss_bytes"] - bares[-1]["peak_rss_bytes"])
    bare_us = median(us for each in theirs.values() for us in each)
    means, medians = (paired(theirs, found) for found in ours.values())
    print(
        f"| {model.name} | {threads} | {bare_us:.2f} | {means.value:.3f} ({means.low:.3f}–{means.high:.3f}) "
        f"| {medians.value:.3f} | {median(extra_bytes) / 1e6:+.0f} |",
        flush=True,
    )


def harness_ms(command: Path, model: Path) -> float:
    """The time from one default trial's first turn to the next's, less the load and the inferences in between."""
    with tempfile.TemporaryDirectory() as folder:
        secs(command, "run", f"model={model}", "protocol.rounds=12", "profile=false", f"out={folder}")
        trials, turns, samples = (pq.read_table(f"{folder}/{each}.parquet").to_pylist() for each in TIMING_TABLES)
    in_model_ns = Counter({trial["trial_id"]: trial["init_ns"] for trial in trials})
    for turn in turns:
        in_model_ns[turn["trial_id"]] += turn["wall_ns"]
    for sample in (each for each in samples if each["phase"] != "measured"):
        in_model_ns[sample["trial_id"]] += sample["time_ns"]
    starts_ns = [turn["start_ns"] for turn in turns if turn["turn"] == 0]
    return ((starts_ns[-1] - starts_ns[0]) / (len(starts_ns) - 1) - fmean(in_model_ns.values())) / 1e6


def secs(*command: object) -> float:
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        subprocess.run(list(map(str, command)), cwd=folder, capture_output=True, check=True)
        return time.perf_counter() - began


def bare_rows(models: Path, processes: int) -> None:
    print("| model | threads | bare loop, µs | mean over it (95% interval) | median over it | peak memory, MB |")
    print("|---|---|---|---|---|---|")
    with Node() as node:
        for name in MODELS:
            for threads in (1, 2):
                against_bare(node, models / name, threads, processes)


def start_costs(commands: list[Path], model: Path) -> None:
    """The commands take turns, and each figure is a median."""
    quick = ("run", f"model={model}", "protocol=quick", "profile=false")
    plan = ("plan", f"model={model}", "threads=range(1,101)", "batch=range(1,101)", "--json")
    figures = {
        "The harness's own time in a LiteRT trial, ms": (5, lambda each: harness_ms(each, model)),
        "A quick run over litert-benchmark": (
            15,
            lambda each: secs(each, *quick) / secs(BIN / "litert-benchmark", "--model", model),
        ),
        "plan of 10,000 cases, s": (3, lambda each: secs(each, *plan)),
        "inferlap --help, s": (5, lambda each: secs(each, "--help")),
    }
    for name, (repeats, measure) in figures.items():
        sides = zip(*([measure(each) for each in commands] for _ in range(repeats)), strict=True)
        print(f"{name}:", "; older: ".join(f"{median(s):.2f} ({min(s):.2f}–{max(s):.2f})" for s in sides), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=lambda text: Path(text).resolve())
    parser.add_argument("--older", type=Path, help="the `inferlap` command of an earlier release")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS, help="the parts to run")
    parser.add_argument("--processes", type=int, default=12, help="bare ones for each row")
    arguments = parser.parse_args()
    commands = [BIN / "inferlap", *filter(None, [arguments.older])]
    parts = {
        "bare": lambda: bare_rows(arguments.models, arguments.processes),
        "start": lambda: start_costs(commands, arguments.models / "tiny_resnet8_fp32.tflite"),
        "graph": lambda: big_graph.compare(commands[0], arguments.older),
        "memory": lambda: ops_memory.compare(commands[0], arguments.older),
    }
    for part in arguments.only:
        parts[part]()
        print()


if __name__ == "__main__":
    main()
