"""What inferlap adds to a measurement, each figure beside its alternative: `python benchmarks/overhead.py MODELS`."""

import argparse
import io
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import fmean, median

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


def harness_ms(node: Node, model: Path) -> float:
    """A default trial's wall time, less the load and the time that the protocol spends on inferences."""
    began = time.perf_counter()
    tables = measured(node, [f"model={model}", "protocol.rounds=20"])
    wall_ms = (time.perf_counter() - began) * 1000
    in_model_ns = sum(trial["init_ns"] for trial in tables["trials"])
    in_model_ns += sum(turn["wall_ns"] for turn in tables["turns"])
    in_model_ns += sum(sample["time_ns"] for sample in tables["samples"] if sample["phase"] != "measured")
    return (wall_ms - in_model_ns / 1e6) / len(tables["trials"])


def secs(*command: object) -> float:
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        subprocess.run(list(map(str, command)), cwd=folder, capture_output=True, check=True)
        return time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=lambda text: Path(text).resolve())
    parser.add_argument("--processes", type=int, default=12, help="bare ones for each row; 0 leaves the rows out")
    arguments = parser.parse_args()
    resnet8 = arguments.models / "tiny_resnet8_fp32.tflite"

    print("| model | threads | bare loop, µs | mean over it (95% interval) | median over it | peak memory, MB |")
    print("|---|---|---|---|---|---|")
    with Node() as node:
        for name in MODELS if arguments.processes else ():
            for threads in (1, 2):
                against_bare(node, arguments.models / name, threads, arguments.processes)
        harness_ms(node, resnet8)
        print(f"\nharness time per LiteRT trial: {harness_ms(node, resnet8):.0f} ms")

    quick = (BIN / "inferlap", "run", f"model={resnet8}", "protocol=quick", "profile=false")
    pairs = [(secs(*quick), secs(BIN / "litert-benchmark", "--model", resnet8)) for _ in range(15)]
    ours, theirs = (median(side) for side in zip(*pairs, strict=True))
    print(f"a quick run: {ours:.2f} s; litert-benchmark: {theirs:.2f} s; ratio {median(a / b for a, b in pairs):.2f}")
    plan = (BIN / "inferlap", "plan", f"model={resnet8}", "threads=range(1,101)", "batch=range(1,101)", "--json")
    print(f"plan of 10,000 cases: {median(secs(*plan) for _ in range(3)):.2f} s")
    print(f"inferlap --help: {median(secs(BIN / 'inferlap', '--help') for _ in range(5)):.2f} s")


if __name__ == "__main__":
    main()
