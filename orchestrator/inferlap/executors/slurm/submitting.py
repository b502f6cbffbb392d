"""Turns a plan into a batch job, and back into a plan inside that job."""

import base64
import hashlib
import os
import pickle
import re
import shlex
import shutil
import signal
import sys
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol, TextIO

import inferlap
from inferlap.errors import ConfigError
from inferlap.executors.slurm import JOB_FLAG
from inferlap.executors.slurm.commands import ask
from inferlap.job import Plan
from inferlap.store.folder import Address, Place, is_sweep, new_folder, place
from inferlap.store.reading import Results
from inferlap.store.writing import Writer

_NOT_ONE_JOB = ("array", "clusters", "help", "parsable", "quiet", "test-only", "usage", "version", "wait", "wrap")
_PART_OF_A_NODE = ("cpus-per-task", "cpus-per-gpu", "mincpus", "oversubscribe")


class Measure(Protocol):
    """A function that measures a plan, such as `driver.execute`."""

    def __call__(
        self, plan: Plan, *, retry_failed: bool = False, progress: bool = False, command: Sequence[str] = ()
    ) -> Results: ...


@dataclass(frozen=True)
class JobOrder:
    """What a job is to measure.

    It holds the plan and not the sweep file, because `compare` and `tune` regroup a sweep's cases, and because a
    compute node often cannot download the models.
    """

    measure: Measure
    plan: Plan
    retry_failed: bool
    command: tuple[str, ...] = ()
    """The command that the job's log offers for resuming. A process that follows the job offers its own."""


@dataclass(frozen=True)
class QueuedJob:
    """A job that Slurm has accepted, and the place of its results."""

    job_id: str
    out: Place


def submit(order: JobOrder) -> QueuedJob:
    """Puts the order into Slurm's queue."""
    with _reserved_folder(order.plan) as folder:
        order = replace(order, plan=replace(order.plan, out=folder))
        printed = ask("sbatch", "--parsable", *_sbatch_flags(order.plan), text=_script(order))
    return QueuedJob(printed.split()[-1].partition(";")[0], folder)


def carry_out(source: TextIO) -> None:
    """Reads the order that the batch script holds, and measures it."""
    # Batch scripts are often warned of their time limit with this signal.
    signal.signal(signal.SIGUSR1, signal.default_int_handler)
    if (version := source.readline().strip()) != inferlap.__version__:
        raise ConfigError(
            f"This job was submitted by inferlap {version}, and its node has {inferlap.__version__}. Submit it again."
        )
    order: JobOrder = pickle.loads(zlib.decompress(base64.b64decode(source.read())))
    if isinstance(order.plan.out, Path) and not is_sweep(order.plan.out):
        raise ConfigError(f"The job's node does not see {order.plan.out}. Choose an out= on a shared file system.")
    order.measure(order.plan, retry_failed=order.retry_failed, progress=True, command=order.command)


@contextmanager
def _reserved_folder(plan: Plan) -> Iterator[Place]:
    """Makes the results folder now, so that a wrong one is refused before the wait in the queue.

    A new folder is removed again if the block's job is refused. A bucket has been read in planning, and is left alone:
    writing there would take it over from a job that may be running.
    """
    out = place(plan.out) if plan.out else None
    if isinstance(out, Address):
        yield out
        return
    is_new = not (out and out.exists())
    folder = (out or new_folder(plan.name)).absolute()
    with Writer(folder, plan.config, [case.case_id for case in plan.cases]):
        pass
    try:
        yield folder
    except ConfigError:
        if is_new:
            shutil.rmtree(folder)
        raise


def _script(order: JobOrder) -> str:
    """The batch script. The order is encoded, so that neither the shell nor sbatch reads any of the user's text."""
    encoded = base64.encodebytes(zlib.compress(pickle.dumps(order))).decode()
    command = shlex.join([sys.executable, "-P", "-m", "inferlap", "run", JOB_FLAG])
    return f"#!/bin/sh\nexec {command} <<'END-OF-ORDER'\n{inferlap.__version__}\n{encoded}END-OF-ORDER\n"


def _sbatch_flags(plan: Plan) -> list[str]:
    """inferlap's defaults, overridden by `executor.sbatch`. `true` gives a bare flag, and `false` leaves one out."""
    given = {_option_name(name): value for name, value in plan.executor.sbatch.items()}
    # The job outlives a lost node. If Slurm puts it back into the queue, it must not empty the log that is followed.
    options = {"nodes": str(plan.executor.nodes or 1), "no-kill": "true", "open-mode": "append"}
    if not given.keys() & _PART_OF_A_NODE:
        options["exclusive"] = "true"
    if "job-name" not in given:
        # Jobs with the same results folder wait for each other, since it takes one writer at a time.
        folder = hashlib.sha256(os.fsencode(str(plan.out))).hexdigest()[:8]
        options |= {"job-name": f"inferlap-{folder}", "dependency": "singleton"}
    return [
        f"--{name}" if value.lower() == "true" else f"--{name}={value}"
        for name, value in (options | given).items()
        if value.lower() != "false"
    ]


def _option_name(key: str) -> str:
    name = key.lower().replace("_", "-").removeprefix("--")
    if not re.fullmatch(r"[a-z][a-z0-9-]+", name):
        raise ConfigError(f"executor.sbatch.{key} is not the long name of an option of sbatch, such as partition.")
    if name == "nodes":
        raise ConfigError(f"Use executor.nodes in place of executor.sbatch.{key}.")
    if name in _NOT_ONE_JOB:
        raise ConfigError(f"Leave out executor.sbatch.{key}: inferlap submits one job of its own, and follows it.")
    return name
