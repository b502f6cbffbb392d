"""Inside a fork server, and inside the processes that it forks. `worker.process` is the node's end of both."""

import ctypes
import faulthandler
import gc
import os
import signal
import sys
import traceback
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle
from typing import NoReturn

from inferlap.worker.trial.channel import Fault, explain, send

_PR_SET_PDEATHSIG = 1
_prctl = ctypes.CDLL(None).prctl
_CORE = ("numpy.random", "inferlap.worker.trial.runner")


def serve(descriptor: int) -> NoReturn:
    """Imports the runtime, then forks on request until the node closes the connection or dies."""
    node = Connection(descriptor)
    os.set_inheritable(descriptor, False)
    children: set[int] = set()
    try:
        send(node, _preload(node.recv()))
        while True:
            # A child is reaped only on request, so the node never signals a process id that was reused.
            if pid := node.recv():
                children.discard(pid)
                send(node, os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
            else:
                children.add(pid := _fork(node))
                send(node, pid)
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


def _fork(node: Connection) -> int:
    channel, log = recv_handle(node), recv_handle(node)
    server = os.getpid()
    if pid := os.fork():
        os.setpgid(pid, pid)
        os.close(channel)
        os.close(log)
        return pid
    try:
        node.close()
        _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        if os.getppid() == server:
            os.set_inheritable(channel, False)
            os.dup2(log, sys.stdout.fileno())
            os.dup2(log, sys.stderr.fileno())
            faulthandler.enable()
            _answer(Connection(channel))
    finally:
        os._exit(1)


def _answer(node: Connection) -> NoReturn:
    """The first message makes an object; each later one calls a method of it."""
    target = None
    while True:
        try:
            name, arguments = node.recv()
            if target is None:
                target = name(*arguments)
                send(node, None)
            else:
                send(node, getattr(target, name)(*arguments))
        except (Exception, SystemExit) as error:
            traceback.print_exc()
            send(node, Fault.of(error))
