"""OpenVINO, ExecuTorch and PyTorch beside their own tools: `python benchmarks/runtimes.py FOLDER [PAIRS]`.

The folder holds ResNet-18, or gets it from `resnet18.py`. Each backend's median is divided by that of `benchmark_app`
or of a bare loop, run just after it on the same core. Then one command times the model on five runtimes.
"""

import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

from beside import bare_process

import inferlap
from inferlap.graph import ONNX

SECS = 2
FIVE = "pytorch", "executorch", "onnxruntime", "openvino", "tvm"


def sweep(*words: str) -> tuple[list[dict], dict]:
    """The rows of `summary`, and the metrics by case and name."""
    with tempfile.TemporaryDirectory() as out:
        results = inferlap.run(*words, f"out={out}")
        metrics = {(each["case_id"], each["name"]): each["value"] for each in results["metrics"].to_pylist()}
        return results["summary"].to_pylist(), metrics


def benchmark_app_us(model: Path, shape: str) -> float:
    settings = (
        f"-d CPU -api sync -hint none -nstreams 1 -nthreads 1 -pin NO -infer_precision f32 -t {SECS} -shape {shape}"
    )
    core = str(max(os.sched_getaffinity(0)))
    command = ["taskset", "-c", core, Path(sys.executable).with_name("benchmark_app"), "-m", model, *settings.split()]
    env = {**os.environ, "OPENVINO_TELEMETRY_OPTOUT": "1"}
    printed = subprocess.run(command, env=env, capture_output=True, text=True, check=True).stdout
    value, unit = re.search(r"Median:\s+([\d.]+) (\w+)", printed).groups()
    return float(value) * {"us": 1, "ms": 1000}[unit]


def beside(backend: str, model: Path, pairs: int, peer: str, peer_us: Callable[[], float]) -> None:
    words = f"model={model}", f"backend={backend}", "protocol=sustained", f"protocol.duration_secs={SECS}"
    times = [(sweep(*words, "profile=false")[0][0]["p50_us"], peer_us()) for _ in range(pairs)]
    ratios = [ours / theirs for ours, theirs in times]
    spread = f"{median(ratios):.3f} ({min(ratios):.3f}–{max(ratios):.3f})"
    print(f"| {backend} | {model.name} | {median(ours for ours, _ in times):.0f} | {peer} | {spread} |", flush=True)


def peers(folder: Path, pairs: int) -> None:
    print("| backend | model | median, µs | beside | ratio |\n|---|---|---|---|---|")
    ONNX.write_builtin("mlp", folder / "mlp.onnx")
    for model, shape in ((folder / "resnet18.onnx", "[1,3,224,224]"), (folder / "mlp.onnx", "[1,784]")):
        beside("openvino", model, pairs, "benchmark_app", partial(benchmark_app_us, model, shape))
    for backend, model in (("executorch", folder / "resnet18.pte"), ("pytorch", folder / "resnet18.pt2")):
        with bare_process(model, 1, medians=True) as run:
            run(0)
            beside(backend, model, pairs, "a bare loop", lambda: median(run(SECS)["blocks_us"]))


def five_runtimes(folder: Path, rounds: int) -> None:
    files = ",".join(str(folder / f"resnet18.{suffix}") for suffix in ("pt2", "pte", "onnx"))
    words = f"model={files}", "model.name=resnet18", f"backend={','.join(FIVE)}", "protocol.turns=4"
    rows, metrics = sweep(*words, f"protocol.rounds={rounds}")
    print(
        "\n| backend | ran on | latency, ms | ratio | outputs match | largest difference | operators' sum over plain |"
    )
    print("|---|---|---|---|---|---|---|")
    for row in rows:
        assert row["status"] == "ok", row["error"]
        share = metrics[row["case_id"], "ops_sum_us"] / metrics[row["case_id"], "ops_plain_us"]
        times = f"{row['latency_us'] / 1000:.1f} | {row['ratio']:.2f}"
        outputs = f"{row['outputs_match']} | {row['output_error']:.1e}"
        print(f"| {row['backend']} | {row['ran_on']} | {times} | {outputs} | {share:.2f} |")


if __name__ == "__main__":
    models, repeats = Path(sys.argv[1]).resolve(), int(sys.argv[2]) if sys.argv[2:] else 3
    if not (models / "resnet18.onnx").exists():
        subprocess.run([sys.executable, Path(__file__).with_name("resnet18.py"), models], check=True)
    peers(models, repeats)
    five_runtimes(models, repeats)
