"""The time of `show`, `compare --history` and `report` on 1,000 nightly sweeps. Run it with no arguments.

One real sweep is measured. The nights are copies of it, with ids and dates of their own, 1% of scatter, and one step.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from datetime import timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

MEASURED = ("model=mlp,mobilenet_v1", "backend=litert,onnxruntime", "protocol=quick")
SCATTER, STEP, STEP_AT = 0.01, 1.1, 0.7


def inferlap(*words: object) -> tuple[str, float, float]:
    """Runs the command, and returns its output, its wall time and its CPU time in seconds."""
    start, cpu_before = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    done = subprocess.run([sys.executable, "-m", "inferlap", *map(str, words)], stdout=subprocess.PIPE, text=True)
    if not done.stdout:
        sys.exit(f"inferlap {words[0]} printed nothing, and exited with {done.returncode}.")
    return done.stdout, time.perf_counter() - start, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - cpu_before


def write_nights(sweep: Path, parent: Path, count: int) -> None:
    tables = {path.name: pq.read_table(path) for path in sweep.glob("*.parquet")}
    marker, rng = json.loads((sweep / "sweep.json").read_text()), np.random.default_rng(0)
    for night in range(count):
        folder = parent / f"night-{night:04}"
        folder.mkdir(parents=True)
        (folder / "sweep.json").write_text(json.dumps(marker | {"sweep_id": folder.name}))
        for name, table in tables.items():
            columns = {"sweep_id": [folder.name] * len(table)}
            if name == "summary.parquet":
                factors = rng.lognormal(0, SCATTER, len(table)) * (STEP if night >= STEP_AT * count else 1)
                for column in ("latency_us", "latency_low_us", "latency_high_us"):
                    columns[column] = table[column].to_numpy() * factors
                columns["started_at"] = [at - timedelta(days=count - night) for at in table["started_at"].to_pylist()]
            changed = pa.table({each: columns.get(each, table[each]) for each in table.column_names}, table.schema)
            pq.write_table(changed, folder / name, compression="zstd")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sweeps", type=int, default=1000)
    parser.add_argument("--results", type=Path, help="copy this results folder, and run no sweep")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep the nights here, or use those that are there")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        sweep, parent = args.results or scratch / "sweep", args.keep or scratch / "nights"
        if not parent.exists():
            if not args.results:
                inferlap("run", *MEASURED, f"out={sweep}")
            write_nights(sweep, parent, args.sweeps)
        for words in (["show"], ["report", "-o", scratch / "report.html"], ["compare", "--json", "--history"]):
            output, wall_secs, cpu_secs = inferlap(*words, parent)
            print(f"{words[0]}: {wall_secs:.1f} s, with {cpu_secs:.1f} s of CPU")
        print("The step began in:", *(each["began_in"] for each in json.loads(output)))


if __name__ == "__main__":
    main()
