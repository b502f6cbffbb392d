"""Whether latencies and verdicts can be trusted on this machine: `python benchmarks/trust.py MODELS [--share 0.1]`.

`reruns.py` has the part on latencies. The gate's slowdowns are real: a chain of 40 matrix products against chains of 41
and 42. The usual method does the same work beside it: A for a second, then B for a second, and a regression if B's mean
is over the margin.
"""

import argparse
import itertools
import math
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean, geometric_mean, median

import neighbour
import numpy as np
import onnx
import reruns
from beside import bare
from onnx import TensorProto, helper, numpy_helper
from reruns import share

import inferlap

MARGIN = 0.02
SIZES = {"20 µs": (1, 32), "1 ms": (64, 128), "100 ms": (512, 512)}
REAL = ("tiny_resnet8_fp32.tflite", "tiny_kws_int8.tflite", "tiny_vww_fp32.onnx")


@dataclass
class Cell:
    work: str
    threads: int
    crowded: bool
    pairs: dict[int, int]
    """By the length of the second chain. For a real model, 40 stands for its copy."""
    verdicts: dict[int, list] = field(default_factory=dict)
    secs: dict[int, list[float]] = field(default_factory=dict)
    usual: dict[int, list[float]] = field(default_factory=dict)


CELLS = (
    Cell("1 ms", 1, False, {40: 100, 42: 100, 41: 4}),
    Cell("1 ms", 1, True, {40: 8, 42: 8}),
    Cell("1 ms", 2, False, {40: 5, 42: 5}),
    Cell("1 ms", 2, True, {40: 3, 42: 3}),
    Cell("20 µs", 1, False, {40: 5, 42: 5}),
    Cell("100 ms", 1, False, {40: 3, 42: 3}),
    *(Cell(name, 1, False, {40: 3}) for name in REAL),
)
USUAL_EVERY = 5
"""The usual method runs after every fifth pair, from the first."""
COHORTS = 3


def write_chain(path: Path, length: int, rows: int, width: int) -> Path:
    rng = np.random.default_rng(0)
    weights = [np.linalg.qr(rng.normal(size=(width, width)))[0].astype(np.float32) for _ in range(length)]
    graph = helper.make_graph(
        [helper.make_node("MatMul", [f"x{n}", f"w{n}"], [f"x{n + 1}"]) for n in range(length)],
        "chain",
        [helper.make_tensor_value_info("x0", TensorProto.FLOAT, [rows, width])],
        [helper.make_tensor_value_info(f"x{length}", TensorProto.FLOAT, [rows, width])],
        [numpy_helper.from_array(weight, f"w{n}") for n, weight in enumerate(weights)],
    )
    onnx.save(helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]), path)
    return path


class Trust:
    def __init__(self, models: Path, folder: Path, share: float) -> None:
        self.models, self.folder, self.share = models, folder, share
        self.runs = itertools.count()

    def scaled(self, count: int) -> int:
        return math.ceil(count * self.share)

    def words(self, models: Iterable[Path], label: str, *more: str) -> tuple:
        out = self.folder / f"{next(self.runs):04} {label}"
        return {"matrix": {"model": list(map(str, models))}, "out": str(out)}, "profile=false", *more

    def compare(self, cell: Cell) -> None:
        if cell.work in SIZES:
            baseline = write_chain(self.folder / "baseline.onnx", 40, *SIZES[cell.work])
            others = {n: write_chain(self.folder / f"chain{n}.onnx", n, *SIZES[cell.work]) for n in cell.pairs}
        else:
            baseline = self.models / cell.work
            others = {40: shutil.copyfile(baseline, self.folder / f"copy{baseline.suffix}")}
        order = sorted((number, n) for n, count in cell.pairs.items() for number in range(self.scaled(count)))
        with neighbour.running() if cell.crowded else nullcontext():
            for number, n in order:
                began = time.perf_counter()
                label = f"{cell.work} {cell.threads} {cell.crowded} {n}"
                (found,) = inferlap.compare(*self.words((baseline, others[n]), label, f"threads={cell.threads}"))
                cell.secs.setdefault(n, []).append(time.perf_counter() - began)
                cell.verdicts.setdefault(n, []).append(found)
                if number % USUAL_EVERY == 0:
                    a, b = (fmean(bare(model, cell.threads, 1.0)["blocks_us"]) for model in (baseline, others[n]))
                    cell.usual.setdefault(n, []).append(b / a)

    def run(self, models: Sequence[Path], label: str) -> list[dict]:
        return inferlap.run(*self.words(models, label))["summary"].to_pylist()

    def crowding(self) -> None:
        first = self.models / REAL[0]
        more = ("tiny_vww_fp32.tflite", "tiny_resnet8_int8.tflite", "mobilenet_v1_0.25_224_fp32.tflite")
        more += ("mediapipe_face_short_fp16.tflite", "tiny_vww_qdq.onnx")
        full = [first, *(self.models / name for name in (*REAL[1:], *more))]
        ratios = [
            self.run(full, "cohort")[0]["latency_us"] / self.run([first], "alone")[0]["latency_us"]
            for _ in range(self.scaled(COHORTS))
        ]
        each = ", ".join(f"{ratio:.3f}" for ratio in ratios)
        print(f"\n{first.name} in a cohort of 8, over itself alone: median {median(ratios):.3f} ({each})")


def print_cell(cell: Cell) -> None:
    for n, found in cell.verdicts.items():
        # A longer chain is slower by about its length, but its cache use differs too: the truth is the mean of all.
        truth = 1.0 if n == 40 else geometric_mean(each.ratio for each in found)
        counts = (sum(each.verdict == name for each in found) for name in ("pass", "inconclusive", "regression"))
        columns = (
            cell.work,
            cell.threads,
            "yes" if cell.crowded else "no",
            "none" if n == 40 else f"{truth - 1:+.1%}",
            *counts,
            share(each.ratio_low <= truth <= each.ratio_high for each in found),
            f"{median(cell.secs[n]):.1f}",
            share(ratio > 1 + MARGIN for ratio in cell.usual[n]),
        )
        print("|", " | ".join(map(str, columns)), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path)
    parser.add_argument("--share", type=float, default=1.0, help="of the pairs and reruns: a short form for tuning")
    parser.add_argument("--keep", type=Path, help="a new folder in which to keep every sweep")
    parser.add_argument("--only", choices=["latency", "gate"], help="one of the two parts")
    parser.add_argument("--command", type=Path, default=Path(sys.executable).with_name("inferlap"), help="to rerun")
    arguments = parser.parse_args()
    began = time.monotonic()
    with tempfile.TemporaryDirectory() as scratch:
        (folder := arguments.keep or Path(scratch)).mkdir(exist_ok=True)
        os.environ["XDG_CACHE_HOME"] = str(Path(scratch, "cache"))  # No floor of an earlier run helps this one.
        trust = Trust(arguments.models.resolve(), folder.resolve(), arguments.share)
        if arguments.only != "gate":
            reruns.measure(trust.models, trust.folder, trust.scaled(reruns.RERUNS), arguments.command)
        if arguments.only != "latency":
            print(
                "\n| work | threads | neighbour | slowdown | pass | inconclusive | regression | intervals that hold it "
                "| median s | usual method: regression |\n|" + "---|" * 10
            )
            for cell in CELLS:
                trust.compare(cell)
                print_cell(cell)
            trust.crowding()
    print(f"\nThis took {(time.monotonic() - began) / 60:.0f} minutes.")


if __name__ == "__main__":
    main()
