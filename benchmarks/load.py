"""The protocols `throughput` and `server` beside MLPerf's LoadGen and bare processes, in alternating runs.

    python benchmarks/load.py MODEL.tflite|MODEL.onnx [--runs 5] [--secs 3] [--streams 2]

Give it a model of about 1 ms, with float inputs of fixed shapes. The targets: throughput within 5% of LoadGen's Offline
scenario and at least 0.97 of bare processes, and a p99 at half load within the spread of LoadGen's Server scenario.
"""

import argparse
import multiprocessing
import os
import queue
import re
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

import inferlap
from inferlap.target.machine import topology

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
WARM_UP_SECS = 0.1


def bare_inference(model: Path, cpu: int) -> Callable[[], object]:
    """Pins the calling thread, and loads the model as a user's own script would."""
    os.sched_setaffinity(0, [cpu])
    rng = np.random.default_rng(0)
    run: Callable[[], object]
    if model.suffix == ".tflite":
        from ai_edge_litert.interpreter import Interpreter

        interpreter = Interpreter(str(model), num_threads=1)
        interpreter.allocate_tensors()
        for each in interpreter.get_input_details():
            interpreter.set_tensor(each["index"], rng.random(each["shape"]).astype(each["dtype"]))
        run = interpreter.invoke
    else:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(model, options)
        shapes = {each.name: [n if isinstance(n, int) else 1 for n in each.shape] for each in session.get_inputs()}
        feeds = {name: rng.random(shape, np.float32) for name, shape in shapes.items()}
        run = lambda: session.run(None, feeds)  # noqa: E731
    back_to_back_per_s(run, WARM_UP_SECS)
    return run


def back_to_back_per_s(run: Callable[[], object], secs: float) -> float:
    began, count = time.perf_counter(), 0
    while (now := time.perf_counter()) < began + secs:
        run()
        count += 1
    return count / (now - began)


def bare_process(model: Path, cpu: int, secs: float, barrier: Any) -> float:
    run = bare_inference(model, cpu)
    barrier.wait()
    return back_to_back_per_s(run, secs)


def loadgen(model: Path, cpu: int, scenario: str, rate_per_s: float, secs: float, seed: int) -> float:
    """Offline gives samples a second, and Server its p99 in µs. A worker thread serves a queue, as in MLPerf's code."""
    import mlperf_loadgen as lg

    requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
    loaded = threading.Event()

    def work() -> None:
        run = bare_inference(model, cpu)
        loaded.set()
        while samples := requests.get():
            for sample in samples:
                run()
                lg.QuerySamplesComplete([lg.QuerySampleResponse(sample.id, 0, 0)])

    worker = threading.Thread(target=work)
    worker.start()
    loaded.wait()
    os.sched_setaffinity(0, os.sched_getaffinity(0) - {cpu} or {cpu})
    settings, logs = lg.TestSettings(), lg.LogSettings()
    settings.scenario, settings.mode = getattr(lg.TestScenario, scenario), lg.TestMode.PerformanceOnly
    settings.offline_expected_qps = settings.server_target_qps = rate_per_s
    settings.min_duration_ms, settings.min_query_count, settings.schedule_rng_seed = int(secs * 1000), 1, seed
    logs.enable_trace = False
    with tempfile.TemporaryDirectory() as folder:
        logs.log_output.outdir = folder
        system, library = lg.ConstructSUT(requests.put, lambda: None), lg.ConstructQSL(1, 1, id, id)
        lg.StartTestWithLogSettings(system, library, settings, logs)
        requests.put(None)
        worker.join()
        summary = Path(folder, "mlperf_log_summary.txt").read_text()
    label, unit = ("Samples per second", 1) if scenario == "Offline" else (r"99\.00 percentile latency \(ns\)", 1000)
    return float(re.findall(rf"{label}\s*: (\S+)", summary)[0]) / unit


def ours(model: Path, column: str, secs: float, *words: str) -> float:
    with tempfile.TemporaryDirectory() as out:
        common = f"protocol.duration_secs={secs}", "protocol.rounds=1", "profile=false", f"out={out}"
        (value,) = inferlap.run(model, *words, *common)["summary"][column].to_pylist()
    return float(value)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--secs", type=float, default=3)
    parser.add_argument("--streams", type=int, default=2, help="how many run beside as many bare processes")
    args = parser.parse_args()
    model, secs, context = args.model.resolve(), args.secs, multiprocessing.get_context("spawn")
    cpus = topology.choose(topology.usable_cores(), "auto", args.streams)[0]

    def fresh(function: Callable[..., float], *calls: tuple[Any, ...]) -> float:
        """The sum of the calls' results, each from a new process."""
        with ProcessPoolExecutor(len(calls), context) as pool:
            return sum(each.result() for each in [pool.submit(function, *call) for call in calls])

    to_offline, to_bare, our_p99_us, their_p99_us = [], [], [], []
    with context.Manager() as manager:
        half_per_s = round(fresh(bare_process, (model, cpus[0], secs, manager.Barrier(1))) / 2)
        for seed in range(args.runs):
            one = ours(model, "throughput_per_s", secs, "protocol=throughput")
            to_offline.append(one / fresh(loadgen, (model, cpus[0], "Offline", one, secs, seed)))
            several = ours(model, "throughput_per_s", secs, "protocol=throughput", f"protocol.streams={len(cpus)}")
            barrier = manager.Barrier(len(cpus))
            to_bare.append(several / fresh(bare_process, *((model, cpu, secs, barrier) for cpu in cpus)))
            served = "protocol=server", f"protocol.rate_per_s={half_per_s}", f"seed={seed}"
            our_p99_us.append(ours(model, "p99_us", secs, *served))
            their_p99_us.append(fresh(loadgen, (model, cpus[0], "Server", half_per_s, secs, seed)))

    figures = {
        "throughput over LoadGen's Offline": to_offline,
        f"throughput over {len(cpus)} bare processes'": to_bare,
        f"inferlap's p99 at {half_per_s} a second, µs": our_p99_us,
        "LoadGen's": their_p99_us,
    }
    for name, values in figures.items():
        print(f"{name:48} median {median(values):9.3f}   from {min(values):9.3f} to {max(values):9.3f}")
    within_spread = min(their_p99_us) <= median(our_p99_us) <= max(their_p99_us)
    return 0 if abs(median(to_offline) - 1) <= 0.05 and median(to_bare) >= 0.97 and within_spread else 1


if __name__ == "__main__":
    sys.exit(main())
