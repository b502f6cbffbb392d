"""Brings Ray up on the nodes of the allocation that this process runs in, and takes it down again."""

import os
import queue
import re
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

from inferlap.errors import InferlapError
from inferlap.executors import ray
from inferlap.executors.base import Assignment, CohortAborted, Executor, ExecutorEvent, Notice, WorkerLost
from inferlap.executors.ray import settings, tokens
from inferlap.executors.slurm import member
from inferlap.executors.slurm.commands import ask
from inferlap.job import Plan

_START_SECS = 300.0
"""Many nodes that import Ray from one network file system can take minutes."""
_STOP_SECS = 20.0
_SIGNAL_SECS = 1.0
"""How much later than the death of a node's processes the news of Slurm's signal may arrive."""
_TASK_DIED = re.compile(r"srun: error: (\S+: task|Node failure)")
_MEMBER = (sys.executable, "-P", "-m", member.__name__)
_OF_THE_OUTER_STEP = ("SLURM_CPU_BIND", "SLURM_CPUS_PER_TASK", "SRUN_CPUS_PER_TASK", "SLURM_TRES_PER_TASK")


@dataclass(frozen=True)
class AllocatedNode:
    """A node of the allocation, as a task there sees it."""

    name: str
    cpus: int
    driver_ip: str
    """The address from which this process reached the node."""


class MemberGroup:
    """The process of the head, or the `srun` of all workers, and what its members report."""

    def __init__(self, command: Sequence[str], env: Mapping[str, str]) -> None:
        self.stopping = threading.Event()
        """Set once Slurm has signalled a member, or when none is left."""
        self._lines: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        self._process = subprocess.Popen(
            command,
            env=env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            start_new_session=True,
        )
        threading.Thread(target=self._read, daemon=True).start()

    def wait_for(self, count: int) -> tuple[list[str], list[str]]:
        """Waits until that many members are up or have failed. Returns what those that are up said, and the rest."""
        up: list[str] = []
        others: list[str] = []
        deadline = time.monotonic() + _START_SECS
        with suppress(queue.Empty):
            while count and (line := self._lines.get(timeout=max(0, deadline - time.monotonic()))) is not None:
                word, _, text = line.partition(" ")
                if word in (member.UP, member.FAILED):
                    (up if word == member.UP else others).append(text)
                    count -= 1
                else:
                    others.append(line)
                    count -= bool(_TASK_DIED.match(line))
        if not up:
            raise InferlapError("\n".join(["Ray did not start in the allocation.", *others]))
        return up, others

    def close(self) -> None:
        assert self._process.stdin
        self._process.stdin.close()
        try:
            self._process.wait(_STOP_SECS)
        except subprocess.TimeoutExpired:
            self._process.terminate()

    def _read(self) -> None:
        for line in self._process.stdout or ():
            if line.startswith(member.STOPPED):
                self.stopping.set()
            else:
                self._lines.put(line.rstrip())
        self.stopping.set()
        self._lines.put(None)


class SlurmExecutor:
    """The Ray executor, which stops the sweep when Slurm takes the nodes away. No case has failed for that."""

    def __init__(self, cluster: Executor, workers: MemberGroup, warnings: Sequence[str]) -> None:
        self.retries = cluster.retries
        self._cluster, self._workers, self._warnings = cluster, workers, warnings

    def gather(self) -> list[ExecutorEvent]:
        events = self._cluster.gather()
        self._check(0)
        return [*map(Notice, self._warnings), *events]

    def start(self, assignment: Assignment) -> None:
        self._cluster.start(assignment)

    def wait(self, handle: Callable[[ExecutorEvent], None]) -> None:
        def checked(event: ExecutorEvent) -> None:
            self._check(_SIGNAL_SECS if isinstance(event, WorkerLost | CohortAborted) else 0)
            handle(event)

        self._cluster.wait(checked)
        self._check(0)

    def _check(self, patience_secs: float) -> None:
        if self._workers.stopping.wait(patience_secs):
            raise InferlapError("Slurm is ending the job, or the job has lost all of its nodes.")


@contextmanager
def connect(plan: Plan) -> Iterator[Executor]:
    """Starts a head beside this process and a worker on every node, for the length of a sweep."""
    token = tokens.variables(tokens.fresh())
    env = {name: value for name, value in os.environ.items() if not name.startswith(_OF_THE_OUTER_STEP)} | token
    nodes = _survey(env)
    with _running([*_MEMBER, "head", _head_ip(nodes)], env) as head:
        (address,), _ = head.wait_for(1)
        with _running([*_srun(), *_MEMBER, "worker", address], env) as workers:
            _, problems = workers.wait_for(len(nodes))
            on_ray = replace(plan, executor=replace(plan.executor, address=address))
            with settings.exported(token), ray.connect(on_ray) as cluster:
                yield SlurmExecutor(cluster, workers, [*problems, *_sharing(nodes)])


@contextmanager
def _running(command: Sequence[str], env: Mapping[str, str]) -> Iterator[MemberGroup]:
    group = MemberGroup(command, env)
    try:
        yield group
    finally:
        group.close()


def _srun() -> list[str]:
    """The command that starts one task on each node, with all that the job has there. No task's end stops another."""
    count = os.environ.get("SLURM_JOB_NUM_NODES", "1")
    shape = [f"--nodes={count}", f"--ntasks={count}", "--ntasks-per-node=1", "--whole", "--overlap", "--mpi=none"]
    return ["srun", *shape, "--no-kill", "--kill-on-bad-exit=0", "--wait=0", "--export=ALL", "--job-name=inferlap"]


def _survey(env: Mapping[str, str]) -> list[AllocatedNode]:
    script = 'echo "node $SLURMD_NODENAME $SLURM_CPUS_ON_NODE $SLURM_LAUNCH_NODE_IPADDR"'
    lines = ask(*_srun(), "sh", "-c", script, env=env).splitlines()
    found = (line.split()[1:] for line in lines if line.startswith("node "))
    return sorted((AllocatedNode(name, int(cpus), ip) for name, cpus, ip in found), key=lambda node: node.name)


def _head_ip(nodes: Sequence[AllocatedNode]) -> str:
    """This machine's address on the nodes' network. Its own node may have seen it on loopback."""
    return next((node.driver_ip for node in nodes if not node.driver_ip.startswith("127.")), "127.0.0.1")


def _sharing(nodes: Sequence[AllocatedNode]) -> list[str]:
    """A warning, if Slurm may run other jobs on any of these nodes."""
    job = ask("scontrol", "show", "job", os.environ["SLURM_JOB_ID"]).split()
    if "OverSubscribe=NO" in job:
        return []
    listed = ask("sinfo", "--all", "--Node", "--noheader", "--format=%N %c")
    cpus = dict(line.split() for line in listed.splitlines())
    shared = [
        f"{node.name} ({node.cpus} of {cpus.get(node.name, '?')} CPUs)"
        for node in nodes
        if "OverSubscribe=YES" in job or str(node.cpus) != cpus.get(node.name)
    ]
    advice = "Other jobs there can disturb the timing. Ask for whole nodes, with Slurm's `exclusive`."
    return [f"This job has shared nodes: {', '.join(shared)}. {advice}"] if shared else []
