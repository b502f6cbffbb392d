"""The quality pass's memory and time beside a bare loop's: `python benchmarks/quality.py [EXAMPLES]`."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

import numpy as np

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

SHAPE = (3, 32, 32)
REPEATS = 3
MOST_MEMORY, MOST_TIME = 1.01, 1.2
"""The first allows a megabyte, for the rows in `examples` and for how runs differ."""


def write_model(path: Path, layers: int) -> None:
    import onnx
    from onnx import helper

    random, widths = np.random.default_rng(0), [SHAPE[0], *[16] * layers, 10]
    weights, nodes = [], []
    for n, (before, after) in enumerate(pairwise(widths)):
        values = random.normal(0, (2 / 9 / before) ** 0.5, (after, before, 3, 3)).astype("f4")
        weights.append(onnx.numpy_helper.from_array(values, f"w{n}"))
        nodes.append(helper.make_node("Conv", [f"x{n}", f"w{n}"], [f"c{n}"], pads=[1] * 4))
        nodes.append(helper.make_node("Relu", [f"c{n}"], [f"x{n + 1}"]))
    nodes.append(helper.make_node("ReduceMean", [f"x{layers + 1}"], ["y"], axes=[2, 3], keepdims=0))
    ends = ([helper.make_tensor_value_info(name, 1, shape)] for name, shape in (("x0", [1, *SHAPE]), ("y", [1, 10])))
    graph = helper.make_graph(nodes, "convolutions", *ends, weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)


def write_examples(path: Path, count: int) -> None:
    random = np.random.default_rng(count)
    np.savez(path, x0=random.random((count, *SHAPE), np.float32), labels=random.integers(0, 10, count))


def bare_secs(model: Path, data: Path) -> float:
    """Loads the model and the examples, and counts the right answers."""
    import onnxruntime

    began = time.perf_counter()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session, arrays = onnxruntime.InferenceSession(model, options), np.load(data)
    examples = zip(arrays["x0"], arrays["labels"], strict=True)
    sum(session.run(None, {"x0": each[None]})[0].argmax() == label for each, label in examples)
    return time.perf_counter() - began


def swept(folder: Path, *words: str) -> tuple[float, int]:
    """The seconds that a run takes, and the peak memory of its largest process in bytes."""
    run = [str(Path(sys.executable).with_name("inferlap")), "run", "model.onnx", "profile=false", *words]
    # A child begins with its parent's peak, so a small process stands between.
    report = "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, capture_output=True); "
    report += "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)"
    began = time.perf_counter()
    peak = subprocess.check_output([sys.executable, "-c", report, *run, "protocol.rounds=1"], cwd=folder)
    return time.perf_counter() - began, int(peak)


def main(count: int) -> int:
    with tempfile.TemporaryDirectory() as name:
        model, few, many = (Path(name, each) for each in ("model.onnx", "few.npz", "many.npz"))
        write_examples(few, count // 10)
        write_examples(many, count)
        layers = 10
        for _ in range(2):  # The model is made to take 1 ms on this machine.
            write_model(model, layers)
            layers = max(1, round(layers * 1e-3 * (count // 10) / bare_secs(model, few)))
        write_model(model, layers)
        _, few_bytes = swept(model.parent, f"quality.data={few}")
        ratios = []
        for _ in range(REPEATS):
            (plain_secs, _), (scored_secs, many_bytes) = (
                swept(model.parent),
                swept(model.parent, f"quality.data={many}"),
            )
            bare = bare_secs(model, many)
            ratios.append((scored_secs - plain_secs) / bare)
            print(f"bare {bare:.2f} s ({bare / count * 1e3:.2f} ms each); the pass {scored_secs - plain_secs:.2f} s")
    memory, slowdown = many_bytes / few_bytes, statistics.median(ratios)
    print(f"memory: {few_bytes / 2**20:.0f} MiB for {count // 10:,} examples, {memory:.3f}× that for {count:,}")
    print(f"time: {slowdown:.2f}× the bare loop's")
    return int(memory > MOST_MEMORY or slowdown > MOST_TIME)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 10_000))
