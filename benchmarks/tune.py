"""python benchmarks/tune.py MODELS [--repeats 10] [--tiny]: how much sooner does `tune` find a sweep's winner?

The 52 cases are three exports of one real model, with the options of two runtimes. The full sweep is measured once, and
each different pick is then compared with its winner once, in paired turns. Neither side profiles operators.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from functools import cache
from pathlib import Path
from statistics import fmean

import inferlap
from inferlap.analysis.choosing.choice import choices
from inferlap.report.reading.rows import summary_rows

MARGIN = 0.02
MOST_TIME = 0.25
LEAST_HITS = 0.9


def sweep(models: Path, tiny: bool) -> dict:
    options = {"optimization": ["all", "extended", "basic"], "spinning": [True, False], "inter_op_threads": [1, 2]}
    onnx = {"name": "onnxruntime", **({} if tiny else options)}
    entries = [{"path": str(models / f"tiny_vww_{each}.onnx"), "backend": onnx} for each in ("fp32", "qdq")]
    entries.append({"path": str(models / "tiny_vww_fp32.tflite"), "backend": {"xnnpack": [True, False]}})
    short = {"protocol": {"rounds": 2, "turns": 2}} if tiny else {}
    return {"matrix": {"model": entries, "threads": [1, 2]}, "profile": False, **short}


def timed(*words: object) -> tuple[float, object]:
    """Runs the whole command, so that the time is what a user waits for."""
    began = time.perf_counter()
    command = [Path(sys.executable).with_name("inferlap"), *map(str, words), "--json"]
    done = subprocess.run(command, capture_output=True, check=True)
    return time.perf_counter() - began, json.loads(done.stdout)


def entry(models: Path, name: str, settings: str) -> dict:
    case = json.loads(settings)
    return {"path": str(models / case["model"]["name"]), "name": name, **{k: case[k] for k in ("backend", "threads")}}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=lambda text: Path(text).resolve(), help="the folder of real models")
    parser.add_argument("--repeats", type=int, default=10, help="how many races (default 10)")
    parser.add_argument("--tiny", action="store_true", help="only check that it runs")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder, config = Path(name), sweep(args.models, args.tiny)
        (file := folder / "sweep.yaml").write_text(json.dumps(config))
        full_secs, rows = timed("run", file, "compare.by=model", f"out={folder / 'full'}")
        (choice,) = choices(summary_rows(inferlap.load(folder / "full")))
        print(f"The full sweep of {len(rows)} cases took {full_secs:.0f} s. Its winner: {choice.best.axes}")

        @cache
        def over_the_winner(case_id: str, settings: str) -> tuple[float, str]:
            if case_id == choice.best.case_id:
                return 1.0, "the same case"
            pair = [entry(args.models, "winner", choice.best.settings), entry(args.models, "pick", settings)]
            words = "compare.by=model", "compare.max_secs=20", f"out={folder / case_id}"
            (found,) = inferlap.compare({**config, "matrix": {"model": pair}}, *words)
            return found.ratio, f"{found.ratio - 1:+.1%}, {found.verdict}"

        shares, hits = [], 0
        for number in range(args.repeats):
            secs, found = timed("tune", file, f"out={folder / f'race{number}'}")
            (pick,) = found["best"]
            ratio, said = over_the_winner(pick["case_id"], pick["settings"])
            shares.append(secs / full_secs)
            hits += ratio <= 1 + MARGIN
            print(f"{secs:5.1f} s, {shares[-1]:.0%} of the sweep; {said}; {pick['axes']}", flush=True)
    print(f"A race took a mean of {fmean(shares):.0%} of the sweep's time, and at most {max(shares):.0%}.")
    print(f"{hits} of {args.repeats} picks are within {MARGIN:.0%} of its winner.")
    return int(fmean(shares) > MOST_TIME or hits < LEAST_HITS * args.repeats)


if __name__ == "__main__":
    sys.exit(main())
