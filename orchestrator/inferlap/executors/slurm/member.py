"""One Ray node of an allocation: `python -m inferlap.executors.slurm.member head|worker ADDRESS`.

It ends when its input is closed, and so also when the driver is killed.
"""

import os
import signal
import socket
import sys
import threading
from contextlib import suppress

from inferlap.errors import InferlapError
from inferlap.executors.ray.serving import RayNodeOptions, serve_head, serve_worker

UP, FAILED, STOPPED = "inferlap-up", "inferlap-failed", "inferlap-stopped"
"""The first word of each line that a member prints for the driver."""


def _report(word: str, text: str) -> None:
    with suppress(OSError):
        os.write(sys.stdout.fileno(), f"{word} {' '.join(text.split())}\n".encode())


def _stop(*_: object) -> None:
    """Slurm's signal and the end of the input often come together, and the second must not cut the clean-up short."""
    for number in (signal.SIGTERM, signal.SIGUSR1):
        signal.signal(number, signal.SIG_IGN)
    _report(STOPPED, "")
    raise KeyboardInterrupt


def _stop_at_end_of_input() -> None:
    os.read(sys.stdin.fileno(), 1)
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)


def _head(ip: str) -> None:
    # Other jobs on this machine may have heads too.
    with socket.create_server((ip, 0)) as free:
        port = free.getsockname()[1]
    serve_head(RayNodeOptions(None, {}, ip, measures=False), port, False, lambda _: _report(UP, f"{ip}:{port}"))


def _worker(name: str, address: str) -> None:
    # Only with a task plugin does Slurm itself keep a job to its cores.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(os.environ["SLURM_CPUS_ON_NODE"])])
    serve_worker(RayNodeOptions(name, {}, None, measures=True), address, lambda _: _report(UP, name))


def _main(role: str, address: str) -> None:
    for number in (signal.SIGTERM, signal.SIGUSR1):
        signal.signal(number, _stop)
    threading.Thread(target=_stop_at_end_of_input, daemon=True).start()
    name = "The head" if role == "head" else os.environ["SLURMD_NODENAME"]
    try:
        if role == "head":
            _head(address)
        else:
            _worker(name, address)
    except (InferlapError, OSError) as error:
        _report(FAILED, f"{name} cannot be used. {error}")


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        _main(*sys.argv[1:])
