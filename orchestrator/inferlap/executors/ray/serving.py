"""Runs one Ray node for as long as this process lives. `ray stop` would end every Ray process on the machine."""

import ctypes
import os
import re
import signal
import socket
import subprocess
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from inferlap.errors import ConfigError, InferlapError
from inferlap.executors.ray import settings, tokens
from inferlap.executors.ray.session import reach, scratch_folder

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_STOP_SECS = 10.0
_REJOIN_SECS = 2.0
_READY = "Ray runtime started"
_OUTPUT_LINES = 40


@dataclass(frozen=True)
class RayNodeOptions:
    """The flags of `inferlap node` that apply to a head and to a joining node alike."""

    name: str | None
    labels: Mapping[str, str]
    ip: str | None
    measures: bool


def serve_head(options: RayNodeOptions, port: int, dashboard: bool, say: Callable[[str], None]) -> None:
    """Runs a cluster's head until this process is stopped, and tells the user how to join it."""
    ip = options.ip or _own_address()
    _check_free(ip, port)
    token, export = tokens.for_head()
    words = ["--head", f"--port={port}", f"--include-dashboard={dashboard}", "--no-monitor"]
    with scratch_folder() as home:
        variables = tokens.variables(token) | settings.own_home(Path(home))
        with _ray_node(ip, [*words, *_ray_words(options)], variables) as ended:
            say(
                f"The head is up at {ip}:{port}. Ctrl-C or SIGTERM stops it.\n"
                f"Nodes and sweeps need its token:  {export}\n"
                f"Add a node:   inferlap node --address {ip}:{port}\n"
                f"Run a sweep:  inferlap run SWEEP.yaml executor=ray executor.address={ip}:{port}"
            )
            raise InferlapError(f"The head has died:\n{ended()}")


def serve_worker(options: RayNodeOptions, address: str, say: Callable[[str], None]) -> None:
    """Runs a node of the cluster at `address`. It joins again whenever Ray gives it up, as after a partition."""
    if not (token := tokens.given()):
        raise ConfigError(
            "A node needs its cluster's token. Copy the file that the head names, and set RAY_AUTH_TOKEN_PATH to it."
        )
    variables = tokens.variables(token)
    words = [f"--address={address}", *_ray_words(options)]
    joined = False
    while True:
        try:
            ip = reach(address)
            # In the head's temporary folder, two nodes of one machine could choose the same socket.
            with (
                scratch_folder() as temp,
                _ray_node(options.ip or ip, [*words, f"--temp-dir={temp}"], variables) as ended,
            ):
                joined = True
                say(f"This node has joined {address}. Ctrl-C or SIGTERM stops it.")
                ended()
            say(f"Ray has stopped on this node. It joins again once {address} answers.")
        except ConfigError:
            if not joined:
                raise
            time.sleep(_REJOIN_SECS)


def _ray_words(options: RayNodeOptions) -> list[str]:
    return [
        f"--num-cpus={int(options.measures)}",
        "--num-gpus=0",
        f"--object-store-memory={settings.OBJECT_STORE_BYTES}",
        "--include-log-monitor=false",
        "--labels=" + ",".join(f"{key}={value}" for key, value in options.labels.items()),
        *([f"--node-name={options.name}"] if options.name else []),
    ]


@contextmanager
def _ray_node(ip: str, words: Sequence[str], variables: Mapping[str, str]) -> Iterator[Callable[[], str]]:
    """Yields, once Ray is up, a function that waits for its end and returns its last output."""
    prctl = ctypes.CDLL(None).prctl
    # What Ray orphans when it crashes becomes this process's child, and so can be ended.
    prctl(_PR_SET_CHILD_SUBREAPER, 1)
    ray = subprocess.Popen(
        [sys.executable, "-u", "-P", "-m", f"{__package__}.internals", ip, "--block", "--log-style=pretty", *words],
        env={**os.environ, **settings.NODE, **variables},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        start_new_session=True,
        preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGTERM),
    )
    output: deque[str] = deque(maxlen=_OUTPUT_LINES)

    def read_until(text: str) -> bool:
        for line in ray.stdout or ():
            output.append(re.sub(r"\x1b\[[0-9;]*m", "", line.rstrip()))
            if text in line:
                return True
        return False

    def ended() -> str:
        output.clear()
        read_until("Remaining processes will be killed")
        return "\n".join(output)

    try:
        if not read_until(_READY):
            raise ConfigError(_why_not_started(output))
        yield ended
    finally:
        _stop(ray)


def _why_not_started(output: Sequence[str]) -> str:
    if any("authentication" in line.casefold() for line in output):
        return "The head refuses this node's token. Give it the head's, in RAY_AUTH_TOKEN_PATH or RAY_AUTH_TOKEN."
    said = [line for line in output if line and not line.startswith(("Traceback", "  "))]
    return "Ray did not start:\n" + "\n".join(said[-5:])


def _stop(ray: subprocess.Popen[str]) -> None:
    try:
        ray.terminate()
        with suppress(subprocess.TimeoutExpired):
            ray.wait(_STOP_SECS)
    finally:
        while left := psutil.Process().children(recursive=True):
            for process in left:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            psutil.wait_procs(left, timeout=1)


def _own_address() -> str:
    """Picks this machine's address from its interfaces. Ray would look for a route to a public DNS server."""
    up = {name for name, state in psutil.net_if_stats().items() if state.isup}
    addresses = (each for name, found in psutil.net_if_addrs().items() if name in up for each in found)
    usable = (each.address for each in addresses if each.family == socket.AF_INET)
    return next((each for each in usable if not each.startswith(("127.", "169.254."))), "127.0.0.1")


def _check_free(ip: str, port: int) -> None:
    try:
        socket.create_server((ip, port)).close()
    except (OSError, OverflowError) as error:
        raise ConfigError(f"A head cannot listen on {ip}:{port}: {error}. Choose another --port or --ip.") from error
