"""Whether operator times add up, and what they cost: `python benchmarks/ops_sum.py MODELS [MODEL ...]`."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import median

import inferlap

MODELS = (
    "tiny_resnet8_fp32.tflite",
    "tiny_resnet8_int8.tflite",
    "tiny_kws_int8.tflite",
    "tiny_vww_fp32.tflite",
    "mobilenet_v1_0.25_224_fp32.tflite",
    "mobilenet_v1_0.25_128_quant.tflite",
    "mediapipe_face_short_fp16.tflite",
    "mediapipe_selfie_seg.tflite",
    "tiny_vww_fp32.onnx",
    "tiny_vww_qdq.onnx",
    "tiny_gpt2_past.onnx",
    "mnist_external/mnist.onnx",
    "light_resnet50.onnx",
)
VAD, VAD_INPUTS = "silero_vad.onnx", {"input": {"shape": [1, 576]}, "state": {"shape": [2, 1, 128]}}
INFERLAP = Path(sys.executable).with_name("inferlap")


def sums(models: Sequence[object]) -> None:
    print("| model | threads | plain, µs | operators' sum over plain | profiled over plain |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as out:
        results = inferlap.run({"matrix": {"model": models, "threads": [1, 2]}}, f"out={out}")
        metrics = {(each["case_id"], each["name"]): each["value"] for each in results["metrics"].to_pylist()}
        for row in results["summary"].to_pylist():
            plain, total, hooked = (metrics[row["case_id"], f"ops_{name}_us"] for name in ("plain", "sum", "hooked"))
            print(f"| {row['model']} | {row['threads']} | {plain:.0f} | {total / plain:.2f} | {hooked / plain:.2f} |")


def secs(*words: object) -> float:
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        subprocess.run([INFERLAP, *words], cwd=folder, capture_output=True, check=True)
        return time.perf_counter() - began


def pass_cost(models: Path) -> None:
    for name in ("tiny_resnet8_fp32.tflite", "tiny_vww_fp32.onnx"):
        # Ten rounds is the least that a default run takes, so the pass's share is at its largest.
        run = ("run", f"model={models / name}", "protocol.rounds=10")
        ratio = median(secs(*run, "profile=true") / secs(*run, "profile=false") for _ in range(3))
        print(f"{name}: the ops pass adds {ratio - 1:.0%} to a default run")


def inspect_times(models: Path) -> None:
    files = [*models.glob("*.tflite"), *models.glob("*.onnx"), *models.glob("*.pb"), *models.glob("*_savedmodel")]
    tries = {path.name: [secs("inspect", path) for _ in range(5)] for path in files}
    for name in sorted(tries, key=lambda name: median(tries[name])):
        print(f"inspect {name}: median {median(tries[name]):.2f} s, slowest {max(tries[name]):.2f} s")


if __name__ == "__main__":
    folder, others = Path(sys.argv[1]).resolve(), sys.argv[2:]
    sums([*(str(folder / name) for name in MODELS), {"path": str(folder / VAD), "inputs": VAD_INPUTS}, *others])
    pass_cost(folder)
    inspect_times(folder)
