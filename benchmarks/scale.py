"""Whether the driver scales: time against the number of cases, its memory, `show`, and how many nodes it can feed.

    python benchmarks/scale.py [--cases 1000 10000] [--cohorts 4]

The exit status is 1 if a target is missed.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import naps
import psutil
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from lab import INFERLAP

import inferlap
from inferlap.job import COHORT_SIZE
from inferlap.store.encoding import Commit
from inferlap.store.writing import Writer

MOST_GROWTH = 1.25
"""The time per case of the largest sweep, over that of the smallest."""
MOST_MEMORY_MB = 500
MOST_SHOW_SECS = 2.0
LEAST_NODES = 200
BUSY_SHARE = 0.95


def timed(*words: object) -> tuple[float, float]:
    """The command's seconds, and its own process's peak memory in MB."""
    began, peak_kb = time.monotonic(), 0
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen([INFERLAP, *map(str, words)], env=os.environ | naps.ENV, stdout=log, stderr=log)
        while process.poll() is None:
            with suppress(OSError, IndexError):
                peak_kb = int(Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0])
            time.sleep(0.02)
        if process.returncode:
            log.seek(0)
            sys.exit(log.read()[-3000:])
    return time.monotonic() - began, peak_kb * 1024 / 1e6


def trivial_sweep(folder: Path, cases: int) -> tuple[float, float, float]:
    """Seconds per case, peak MB, and the seconds of `show`."""
    out, cohorts = folder / f"out{cases}", cases // COHORT_SIZE
    secs, peak_mb = timed("run", *naps.sweep(folder / f"models{cases}", cohorts, COHORT_SIZE), f"out={out}")
    rows = pq.read_table(out / "summary.parquet").num_rows
    assert rows == cohorts * COHORT_SIZE, rows
    show_secs = statistics.median(timed("show", out)[0] for _ in range(3))
    print(f"{rows:6} cases: {secs:.1f} s, {secs / rows * 1e3:.1f} ms a case, {peak_mb:.0f} MB, show {show_secs:.2f} s")
    return secs / rows, peak_mb, show_secs


def real_cohorts(out: Path, cohorts: int, rounds: int) -> tuple[float, float]:
    """Seconds per full cohort of `mlp` under Ray: on the node, and of the driver's CPU in all its threads."""
    seeds = ",".join(map(str, range(1 + cohorts * (COHORT_SIZE - 1))))
    words = ["model=mlp", "backend=litert", f"seed={seeds}", f"protocol.rounds={rounds}", "executor=ray", f"out={out}"]
    with subprocess.Popen(
        [INFERLAP, "run", *words], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as run:
        driver = psutil.Process(run.pid)
        lines = [(line, time.monotonic(), sum(driver.cpu_times()[:2])) for line in run.stderr]
    ends = [clocks for line, *clocks in lines if " more on " in line]
    if run.returncode or len(ends) != cohorts:
        sys.exit("".join(line for line, *_ in lines))
    wall_secs, cpu_secs = ((last - first) / (cohorts - 1) for first, last in zip(ends[0], ends[-1], strict=True))
    return wall_secs, cpu_secs


def commit_secs(measured: Path, out: Path) -> float:
    """The wall time to store one of those cohorts on this disk, with its waits for fsync."""
    results = inferlap.load(measured)
    cohort_id = results.summary["cohort_id"][0]
    tables = {}
    for name in results.keys() - {"hosts"}:
        pq.write_table(results[name].filter(pc.field("cohort_id") == cohort_id), sink := pa.BufferOutputStream())
        tables[name] = bytes(sink.getvalue())
    times = []
    with Writer(out, "") as writer:
        for _ in range(20):
            began = time.monotonic()
            writer.commit(Commit(tables))
            times.append(time.monotonic() - began)
    return statistics.median(times)


def nodes_kept_busy(cohort_secs: float, cost_secs: float) -> int:
    """With N nodes the driver's load is N × cost / cohort, and a node waits cost / (1 − load) for its next cohort."""
    return int(cohort_secs / cost_secs - BUSY_SHARE / (1 - BUSY_SHARE))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cases", type=int, nargs="+", default=[1000, 10_000])
    parser.add_argument("--cohorts", type=int, default=4, help="real cohorts for the driver's cost; 2 or more")
    parser.add_argument("--rounds", type=int, default=10, help="of each of those")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        per_case, peaks_mb, shows = zip(*(trivial_sweep(folder, cases) for cases in sorted(args.cases)), strict=True)
        cohort_secs, cpu_secs = real_cohorts(folder / "real", args.cohorts, args.rounds)
        disk_secs = commit_secs(folder / "real", folder / "again")
    nodes = nodes_kept_busy(cohort_secs, cpu_secs + disk_secs)
    print(f"A real cohort: {cohort_secs:.1f} s; driver CPU {cpu_secs * 1e3:.0f} ms, a commit {disk_secs * 1e3:.1f} ms")
    growth = per_case[-1] / per_case[0]
    targets = {
        f"time per case grows {growth:.2f}×; at most {MOST_GROWTH}×": growth <= MOST_GROWTH,
        f"the driver peaks at {max(peaks_mb):.0f} MB; at most {MOST_MEMORY_MB}": max(peaks_mb) <= MOST_MEMORY_MB,
        f"show takes {max(shows):.2f} s; at most {MOST_SHOW_SECS}": max(shows) <= MOST_SHOW_SECS,
        f"it keeps {nodes} nodes {BUSY_SHARE:.0%} busy, by estimate; at least {LEAST_NODES}": nodes >= LEAST_NODES,
    }
    for target, met in targets.items():
        print(f"{'met   ' if met else 'MISSED'} {target}")
    return int(not all(targets.values()))


if __name__ == "__main__":
    sys.exit(main())
