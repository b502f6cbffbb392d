"""The code inside a fork server, and inside the trials that it forks. `process` is the target's end of both."""

import faulthandler
import gc
import os
import shutil
import signal
import sys
import tempfile
import traceback
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle
from pathlib import Path
from typing import NoReturn

from inferlap.target.faults import Fault, explain
from inferlap.target.processes.channel import receive, send
from inferlap.target.trial.lifetime import die_with_parent

_CORE = ("numpy.random", *(f"inferlap.target.trial.{name}" for name in ("model", "inputs", "outputs")))


def serve(descriptor: int) -> NoReturn:
    """Imports the runtime, then forks on request until the target closes the connection or dies."""
    target = Connection(descriptor)
    os.set_inheritable(descriptor, False)
    children: dict[int, str] = {}
    try:
        send(target, _preload(receive(target)))
        while True:
            # A child is reaped only on request, so the target never signals a process id that was reused.
            if pid := receive(target):
                send(target, _reap(pid, children.pop(pid)))
            else:
                scratch = f"inferlap-trial-{os.urandom(8).hex()}"
                children[pid := _fork(target, scratch)] = scratch
                send(target, pid)
    except (EOFError, OSError):
        for pid, scratch in children.items():
            with suppress(ProcessLookupError):
                os.killpg(pid, signal.SIGKILL)
            _reap(pid, scratch)
    os._exit(0)


def _preload(modules: tuple[str, ...]) -> str | None:
    try:
        for module in (*_CORE, *modules):
            import_module(module)
    except Exception as error:
        traceback.print_exc()
        return explain(error)
    tempfile.gettempdir()  # Finding it takes a write, which each trial is then spared.
    gc.freeze()  # A collection in a trial would otherwise walk, and so copy, all of the server's pages.
    return None


def _reap(pid: int, scratch: str) -> int:
    """Returns a trial's exit code, and deletes its temporary files, which one that was killed has left behind."""
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    # A backend puts large files under the same name in /var/tmp, where the usual folder takes memory.
    for parent in (tempfile.gettempdir(), "/var/tmp"):
        shutil.rmtree(Path(parent, scratch), ignore_errors=True)
    return code


def _fork(target: Connection, scratch: str) -> int:
    channel, log = recv_handle(target), recv_handle(target)
    server = os.getpid()
    if pid := os.fork():
        os.setpgid(pid, pid)
        os.close(channel)
        os.close(log)
        return pid
    try:
        target.close()
        die_with_parent()
        if os.getppid() == server:
            os.set_inheritable(channel, False)
            os.dup2(log, sys.stdout.fileno())
            os.dup2(log, sys.stderr.fileno())
            faulthandler.enable()
            (folder := Path(tempfile.gettempdir(), scratch)).mkdir(0o700)
            tempfile.tempdir = os.environ["TMPDIR"] = str(folder)
            signal.signal(signal.SIGINT, signal.default_int_handler)
            _answer(Connection(channel))
    finally:
        os._exit(1)


def _answer(target: Connection) -> None:
    """The first message makes a program. Each later one names a stage of it, and is answered with its next value.

    The program is closed when the target asks for no stage, or interrupts the one that is running.
    """
    program = None
    stages: dict[str, Iterator[object]] = {}
    try:
        make, arguments = receive(target)
        program = make(*arguments)
        send(target, None)
        while stage := receive(target):
            if stage not in stages:
                stages[stage] = iter(getattr(program, stage)())
            send(target, next(stages[stage], None))
    except (Exception, SystemExit) as error:
        traceback.print_exc()
        send(target, Fault.of(error))
    finally:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        if program:
            program.close()
        target.send_bytes(b"")
