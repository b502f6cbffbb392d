"""Injects faults into running sweeps at seeded random moments, and checks that nothing is lost, doubled or left behind.

    sudo python benchmarks/faults.py [--seed N] [--each N] [--kind KIND ...]

A head and two workers run in namespaces (see lab.py). The exit status is 1 if any sweep ends wrong.
"""

import argparse
import random
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import lab as labs
import naps
import psutil
import pyarrow.parquet as pq
from lab import ADDRESS, PATIENCE_SECS, Lab, Machine, send, until

import inferlap
from inferlap.store.tables import TABLES

CASES_EACH, ROUNDS, TURNS = 3, 2, 3

# The command itself, which dies at a given step of its writing once the trigger file names the step.
DRIVER = """
import os, signal, sys
from inferlap.cli import main

out, trigger, *words = sys.argv[1:]
steps = 0

def count(event, args):
    global steps
    if event in ("open", "os.rename", "os.remove") and str(args[0]).startswith(out) and os.path.exists(trigger):
        steps += 1
        if steps >= os.path.getsize(trigger):
            os.kill(os.getpid(), signal.SIGKILL)

sys.addaudithook(count)
sys.exit(main(["run", *words, f"out={out}"]))
"""


class Sweep:
    """One results folder, and the driver that is filling it."""

    def __init__(self, lab: Lab, number: int, executor: str, cohorts: int, rng: random.Random) -> None:
        self.lab, self.rng, self.executor, self.cases = lab, rng, executor, cohorts * CASES_EACH
        self.out = lab.work / "disk" / f"sweep{number}"
        self.trigger, self.log = lab.work / "trigger", lab.work / f"sweep{number}.log"
        self.words = [
            *naps.sweep(lab.work / f"models{number}", cohorts, CASES_EACH, rounds=ROUNDS, turns=TURNS, nap_us=10_000),
            "protocol.timeout_secs=5",
            *([f"executor.address={ADDRESS}", "executor.retries=8"] if executor == "ray" else []),
        ]
        self.committed: set[tuple[str, str]] = set()
        self.problems: list[str] = []
        self.partition: threading.Timer | None = None
        self.hangs = 0
        self.start()

    def start(self, *flags: str) -> None:
        """Returns once the driver has committed something, so that each start makes progress."""
        with self.log.open("a") as log:
            before = log.tell()
            command = [sys.executable, "-c", DRIVER, self.out, self.trigger, *self.words, *flags]
            self.driver = self.lab.head.start(*command, stdout=subprocess.DEVNULL, stderr=log)
        until(lambda: not self.running or b" more on " in self.log.read_bytes()[before:])

    @property
    def running(self) -> bool:
        return self.driver.poll() is None

    def heal(self) -> None:
        """Waits for the end of a partition."""
        if self.partition:
            self.partition.join()

    def remember_commits(self) -> None:
        rows = inferlap.load(self.lab.head.inside(self.out)).summary.to_pylist()
        self.committed |= {(row["case_id"], row["cohort_id"]) for row in rows if row["status"] == "ok"}

    def resume(self, status: int) -> bool:
        """After a fault that ends the driver with that status. False if the sweep ended before the fault struck."""
        ended = self.driver.wait(PATIENCE_SECS)
        self.trigger.unlink(missing_ok=True)
        self.lab.head.inside(self.out.with_name("ballast")).unlink(missing_ok=True)
        if ended != status:
            return False
        self.remember_commits()
        if self.executor == "local":
            self.problems += self.lab.strays()
        self.start()
        return True

    def victim(self, candidates: Callable[[Machine], list[psutil.Process]]) -> psutil.Process | None:
        while self.running:
            if found := [each for worker in self.lab.workers for each in candidates(worker)]:
                return self.rng.choice(found)
            time.sleep(0.05)
        return None

    def check(self) -> list[str]:
        status = self.driver.wait(PATIENCE_SECS)
        self.heal()
        folder = self.lab.head.inside(self.out)
        # With no other node at hand, a hung trial is rightly a `timeout` row.
        late = [row for row in inferlap.load(folder).summary.to_pylist() if row["status"] == "timeout"]
        if status == 1 and 0 < len(late) <= self.hangs:
            self.remember_commits()
            self.start("--retry-failed")
            status = self.driver.wait(PATIENCE_SECS)
        tables = {name: pq.read_table(folder / f"{name}.parquet").to_pylist() for name in TABLES}
        cases = {(row["case_id"], row["cohort_id"]): row for row in tables["summary"]}
        timed = [row for row in tables["trials"] if row["kind"] == "timing"]
        measured = Counter(
            (row["case_id"], row["cohort_id"]) for row in tables["samples"] if row["phase"] == "measured"
        )
        holds = {
            f"the driver exits with 0, not {status}": status == 0,
            "each case once": len(tables["summary"]) == len({case for case, _ in cases}) == self.cases,
            "every case ok": all(row["status"] == "ok" for row in tables["summary"]),
            "no finished cohort lost or measured again": self.committed <= cases.keys(),
            "each trial once": Counter((row["case_id"], row["cohort_id"]) for row in timed)
            == dict.fromkeys(cases, ROUNDS),
            "each sample once": all(measured[key] == row["count"] for key, row in cases.items()),
            "nothing pending": not (folder / "pending").exists(),
        }
        return [*self.problems, *(f"expected {what}" for what, held in holds.items() if not held), *self.lab.strays()]


def signal_to(candidates: Callable[[Machine], list[psutil.Process]], number: int) -> Callable[[Sweep], bool]:
    def inject(sweep: Sweep) -> bool:
        return bool((victim := sweep.victim(candidates)) and send(victim, number))

    return inject


def actors(machine: Machine) -> list[psutil.Process]:
    return machine.named("ray::Agent") if machine.trials() else []


def first_to_go(machine: Machine) -> list[psutil.Process]:
    """The process that the kernel would kill if this machine ran out of memory."""
    with suppress(OSError):
        if machine.trials():
            return [max(machine.processes(), key=lambda each: int(Path(f"/proc/{each.pid}/oom_score").read_text()))]
    return []


def hang_trial(sweep: Sweep) -> bool:
    """A stopped trial would be continued at its next turn, so it is kept stopped."""
    if not (victim := sweep.victim(Machine.trials)):
        return False
    began = time.monotonic()
    while send(victim, signal.SIGSTOP) and time.monotonic() - began < 30:
        time.sleep(0.001)
    sweep.hangs += 1
    return time.monotonic() - began > 3


def power_cut(sweep: Sweep) -> bool:
    sweep.heal()
    if not (victim := sweep.victim(actors)):
        return False
    for worker in sweep.lab.workers:
        if victim in worker.processes():
            worker.power_off()
            worker.start_node("--address", ADDRESS)
            worker.wait_for_node()
            return True
    return False


def partition(sweep: Sweep) -> bool:
    """Some heal before the driver notices, and some after."""
    sweep.heal()
    if not sweep.running:
        return False
    worker = sweep.rng.choice(sweep.lab.workers)
    sweep.lab.plug(worker, False)
    sweep.partition = threading.Timer(sweep.rng.choice([4, 27]), sweep.lab.plug, [worker, True])
    sweep.partition.start()
    return True


def kill_driver(sweep: Sweep) -> bool:
    sweep.driver.kill()
    return sweep.resume(-signal.SIGKILL)


def interrupt(sweep: Sweep) -> bool:
    sweep.driver.send_signal(sweep.rng.choice([signal.SIGINT, signal.SIGTERM]))
    return sweep.resume(130)


def kill_in_commit(sweep: Sweep) -> bool:
    sweep.trigger.write_bytes(b"." * sweep.rng.randint(1, 4))
    return sweep.resume(-signal.SIGKILL)


def kill_in_compaction(sweep: Sweep) -> bool:
    sweep.trigger.write_bytes(b"." * sweep.rng.randint(5, 30))
    sweep.driver.terminate()
    return sweep.resume(-signal.SIGKILL)


def fill_disk(sweep: Sweep) -> bool:
    with suppress(OSError), sweep.lab.head.inside(sweep.out.with_name("ballast")).open("wb", buffering=0) as ballast:
        while True:
            ballast.write(bytes(1 << 20))
    return sweep.resume(1)


class Kind(NamedTuple):
    """A fault, and how many of it go into the sweeps on each executor."""

    strike: Callable[[Sweep], bool]
    ray: int
    local: int


KINDS = {
    "killed-trial": Kind(signal_to(Machine.trials, signal.SIGKILL), ray=14, local=0),
    "killed-worker": Kind(signal_to(actors, signal.SIGKILL), ray=9, local=0),
    "killed-raylet": Kind(signal_to(lambda machine: machine.named("raylet/raylet"), signal.SIGKILL), ray=3, local=0),
    "killed-node": Kind(power_cut, ray=3, local=0),
    "partition": Kind(partition, ray=4, local=0),
    "hung-trial": Kind(hang_trial, ray=5, local=0),
    "hung-worker": Kind(signal_to(actors, signal.SIGSTOP), ray=3, local=0),
    "out-of-memory": Kind(signal_to(first_to_go, signal.SIGKILL), ray=6, local=0),
    "killed-driver": Kind(kill_driver, ray=3, local=8),
    "interrupt": Kind(interrupt, ray=2, local=5),
    "killed-in-commit": Kind(kill_in_commit, ray=4, local=16),
    "killed-in-compaction": Kind(kill_in_compaction, ray=1, local=8),
    "full-disk": Kind(fill_disk, ray=2, local=6),
}


def inject(lab: Lab, waiting: dict[str, list[str]], rng: random.Random, cohorts: int) -> tuple[Counter[str], int, int]:
    """Runs sweeps until every fault has struck one. Returns the faults, the sweeps, and those that ended wrong."""
    (lab.work / "disk").mkdir()
    lab.head.shell(f"mount -t tmpfs -o size=32m results {lab.work / 'disk'}")
    struck: Counter[str] = Counter()
    sweeps = wrong = 0
    for executor, kinds in waiting.items():
        rng.shuffle(kinds)
        while kinds:
            sweeps += 1
            sweep, here = Sweep(lab, sweeps, executor, cohorts, rng), []
            while kinds and sweep.running:
                time.sleep(rng.uniform(0, 1.5 if executor == "ray" else 0.4))
                sweep.remember_commits()
                if sweep.running and KINDS[kinds[-1]].strike(sweep):
                    here.append(kinds.pop())
            problems = sweep.check()
            print(f"sweep {sweeps} ({executor}): {' '.join(here)}: {'; '.join(problems) or 'ok'}", flush=True)
            struck.update(here)
            if problems:
                wrong += 1
                print(sweep.log.read_text(), flush=True)
                if not here:
                    return struck, sweeps, wrong
    return struck, sweeps, wrong


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--each", type=int, help="at most this many of each kind on each executor")
    parser.add_argument("--kind", nargs="+", choices=KINDS, default=list(KINDS), metavar="KIND", help=", ".join(KINDS))
    parser.add_argument("--executor", nargs="+", choices=["ray", "local"], default=["ray", "local"])
    parser.add_argument("--cohorts", type=int, default=60, help="in each sweep")
    args = parser.parse_args()
    if not labs.possible():
        parser.error("this needs root, unshare, nsenter and ip")
    waiting = {
        executor: [kind for kind in args.kind for _ in range(getattr(KINDS[kind], executor))[: args.each]]
        for executor in args.executor
    }
    began = time.monotonic()
    with labs.lab(naps.ENV) as lab:
        if waiting.get("ray"):
            lab.start_cluster("--no-measure", alpha=[], beta=[])
        struck, sweeps, wrong = inject(lab, waiting, random.Random(args.seed), args.cohorts)
    for kind, count in sorted(struck.items()):
        print(f"{count:4} {kind}")
    print(f"{struck.total()} faults in {sweeps} sweeps, in {time.monotonic() - began:.0f} s. {wrong} ended wrong.")
    return int(wrong > 0)


if __name__ == "__main__":
    sys.exit(main())
