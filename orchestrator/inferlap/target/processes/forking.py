"""The code inside a fork server, and inside the trials that it forks. `process` is the target's end of both."""

import ctypes
import faulthandler
import gc
import os
import signal
import sys
import traceback
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle
from typing import NoReturn

from inferlap.target.faults import Fault, explain
from inferlap.target.processes.channel import send

_PR_SET_PDEATHSIG = 1
_prctl = ctypes.CDLL(None).prctl
_CORE = ("numpy.random", *(f"inferlap.target.trial.{name}" for name in ("model", "inputs", "outputs")))


def serve(descriptor: int) -> NoReturn:
    """Imports the runtime, then forks on request until the target closes the connection or dies."""
    target = Connection(descriptor)
    os.set_inheritable(descriptor, False)
    children: set[int] = set()
    try:
        send(target, _preload(target.recv()))
        while True:
            # A child is reaped only on request, so the target never signals a process id that was reused.
            if pid := target.recv():
                children.discard(pid)
                send(target, os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
            else:
                children.add(pid := _fork(target))
                send(target, pid)
    except (EOFError, OSError):
        for pid in children:
            with suppress(ProcessLookupError):
                os.killpg(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
    os._exit(0)


def _preload(modules: tuple[str, ...]) -> str | None:
    try:
        for module in (*_CORE, *modules):
            import_module(module)
    except Exception as error:
        traceback.print_exc()
        return explain(error)
    gc.freeze()  # A collection in a trial would otherwise walk, and so copy, all of the server's pages.
    return None


def _fork(target: Connection) -> int:
    channel, log = recv_handle(target), recv_handle(target)
    server = os.getpid()
    if pid := os.fork():
        os.setpgid(pid, pid)
        os.close(channel)
        os.close(log)
        return pid
    try:
        target.close()
        _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        if os.getppid() == server:
            os.set_inheritable(channel, False)
            os.dup2(log, sys.stdout.fileno())
            os.dup2(log, sys.stderr.fileno())
            faulthandler.enable()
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
        make, arguments = target.recv()
        program = make(*arguments)
        send(target, None)
        while stage := target.recv():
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
