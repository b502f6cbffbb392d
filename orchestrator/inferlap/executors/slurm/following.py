"""Follows a job from the machine that submitted it: its place in the queue, its log and its end."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from inferlap.errors import ConfigError, InferlapError
from inferlap.executors.slurm.commands import SlurmRefusal, ask
from inferlap.executors.slurm.submitting import JobOrder, QueuedJob, submit
from inferlap.report.progress import ProgressDisplay
from inferlap.store.durable import uninterrupted

_LEAST_PAUSE_SECS, _MOST_PAUSE_SECS = 1.0, 15.0
"""One controller serves all of a cluster's users, so a long job is asked about less often."""
_WRONG_USE = "2:0"
_ENDINGS = {
    "COMPLETED": "has ended",
    "CANCELLED": "was cancelled",
    "TIMEOUT": "reached its time limit",
    "DEADLINE": "reached its deadline",
    "PREEMPTED": "was preempted",
    "NODE_FAIL": "lost a node",
    "BOOT_FAIL": "got a node that did not start",
    "OUT_OF_MEMORY": "ran out of memory",
    "FAILED": "stopped before the sweep's end",
    "FORGOTTEN": "has ended, and Slurm no longer knows how",
}


@dataclass(frozen=True)
class JobStatus:
    """What `scontrol` tells about a job."""

    state: str
    reason: str = ""
    start_time: str = ""
    nodes: str = ""
    exit_code: str = ""
    log: str = ""

    def __str__(self) -> str:
        if self.state == "RUNNING":
            return f"RUNNING on {self.nodes}"
        reason = f" ({self.reason})" if self.reason not in ("", "None") else ""
        expected = self.state == "PENDING" and self.start_time[:1].isdigit()
        return self.state + reason + (f", expected to start at {self.start_time}" if expected else "")


def status_of(job_id: str) -> JobStatus:
    """Asks Slurm about a job. Raises `SlurmRefusal` if the controller does not answer."""
    try:
        shown = ask("scontrol", "show", "job", job_id)
    except SlurmRefusal as refusal:
        if "Invalid job id" in str(refusal):
            return JobStatus("FORGOTTEN")
        raise

    def field(pattern: str) -> str:
        return match[1] if (match := re.search(rf"\s{pattern}", shown)) else ""

    words = (rf"{name}=(\S*)" for name in ("JobState", "Reason", "StartTime", "NodeList", "ExitCode"))
    return JobStatus(*map(field, (*words, "StdErr=(.*)")))


@contextmanager
def submitted(order: JobOrder, shown: ProgressDisplay) -> Iterator["JobFollower"]:
    """Submits the order, and cancels its job if Ctrl-C ends the block."""
    follower = None
    try:
        # Otherwise a job could be left in the queue whose id nobody knows.
        with uninterrupted():
            follower = JobFollower(submit(order), shown)
        yield follower
    except KeyboardInterrupt:
        if follower:
            follower.cancel()
        raise


class JobFollower:
    """Shows a job's state whenever that changes, and each line that the job adds to its log."""

    def __init__(self, job: QueuedJob, shown: ProgressDisplay) -> None:
        self.out = job.out
        self._job_id, self._shown = job.job_id, shown
        self._log = ""
        self._read_bytes = 0
        self._last_line = ""
        self._told = ""

    def wait(self) -> None:
        """Returns once the job has measured the whole sweep, and raises if it ends before."""
        status = self._follow()
        if status.state == "COMPLETED":
            return
        log = f"Its log is {self._log}, which ends with: {self._last_line}"
        unseen = "No log of it can be read here. If it ran, check that the nodes can write to this working folder."
        error = ConfigError if status.exit_code == _WRONG_USE else InferlapError
        raise error(f"Job {self._job_id} {_ENDINGS[status.state]}: {status}. {log if self._last_line else unseen}")

    def cancel(self) -> None:
        """Cancels the job, and waits until it has stored what it has."""
        self._shown.say(f"Cancelling job {self._job_id}. A second Ctrl-C stops the wait for its end.")
        ask("scancel", self._job_id)
        self._follow()

    def _follow(self) -> JobStatus:
        began = time.monotonic()
        while True:
            try:
                status = status_of(self._job_id)
            except SlurmRefusal as refusal:
                self._tell(f"Job {self._job_id} goes on, but its state is unknown. {refusal}")
            else:
                self._log = status.log or self._log
                if status.state in _ENDINGS:
                    self._show_log()
                    return status
                self._tell(f"Job {self._job_id} is {status}.")
            self._show_log()
            time.sleep(min(_MOST_PAUSE_SECS, max(_LEAST_PAUSE_SECS, (time.monotonic() - began) / 30)))

    def _tell(self, text: str) -> None:
        if text != self._told:
            self._shown.say(text)
        self._told = text

    def _show_log(self) -> None:
        # The file is opened anew each time, which makes a network file system look for what was added.
        with suppress(OSError), Path(self._log).open("rb") as log:
            log.seek(self._read_bytes)
            for line in (each for each in log if each.endswith(b"\n")):
                self._read_bytes += len(line)
                self._last_line = line.decode(errors="replace").rstrip()
                self._shown.say(self._last_line)
