"""Makes this process a Ray driver, either of a new local instance or of an existing cluster."""

import logging
import os
import signal
import socket
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from inferlap.errors import ConfigError
from inferlap.executors.ray import settings, tokens

_ANSWER_SECS = 10.0
_LONGEST_TEMP_DIR = 20
"""Ray's socket paths below it must fit in 107 bytes."""


@contextmanager
def session(address: str | None) -> Iterator[bool]:
    """Connects to Ray for the length of the block, and yields whether the nodes may be other machines."""
    if address is None and "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ:
        address = os.environ.get("RAY_ADDRESS", "auto")  # Under `ray job submit`.
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        yield True
        return
    with ExitStack() as stack:
        if address is None:
            _start_local(stack)
        else:
            _join(stack, address)
        yield address is not None


def scratch_folder() -> AbstractContextManager[str]:
    """A temporary folder whose path is short enough for Ray's sockets."""
    short = len(tempfile.gettempdir()) <= _LONGEST_TEMP_DIR
    return tempfile.TemporaryDirectory(prefix="inferlap-", dir=None if short else "/tmp", ignore_cleanup_errors=True)


def _endpoint(address: str) -> tuple[str, int]:
    try:
        parts = urlsplit(f"//{address}")
        if parts.hostname and parts.port and not parts.path:
            return parts.hostname, parts.port
    except ValueError:
        pass
    raise ConfigError(f"{address} is not the address of a Ray head. Give HOST:PORT, such as 10.0.0.1:6379.")


def reach(address: str) -> str:
    """Checks that a head answers, and returns this machine's address on the way to it.

    Ray itself would try a wrong address for minutes.
    """
    try:
        with socket.create_connection(_endpoint(address), timeout=_ANSWER_SECS) as connection:
            return str(connection.getsockname()[0])
    except OSError as error:
        raise ConfigError(
            f"No Ray head answers at {address}: {error.strerror or error}. Start one with `inferlap node --head`."
        ) from error


def _start_local(stack: ExitStack) -> None:
    scratch = stack.enter_context(scratch_folder())
    token = tokens.variables(tokens.for_local_instance())
    stack.enter_context(settings.exported(settings.NODE | settings.NO_ROUTE_LOOKUP | token))
    with settings.exported(settings.own_home(Path(scratch))):
        _init(
            stack,
            address="local",
            num_cpus=1,
            num_gpus=0,
            include_dashboard=False,
            object_store_memory=settings.OBJECT_STORE_BYTES,
            _temp_dir=scratch,
        )


def _join(stack: ExitStack, address: str) -> None:
    variables = settings.PRIVATE | settings.NO_ROUTE_LOOKUP
    if address != "auto":
        reach(address)
    if token := tokens.given():
        variables |= tokens.variables(token)
    stack.enter_context(settings.exported(variables))
    import ray

    try:
        _init(stack, address=address)
    except (ray.exceptions.RayError, RuntimeError, ConnectionError, ValueError) as error:
        first_line = str(error).strip().partition("\n")[0]
        raise ConfigError(
            f"Cannot use the Ray cluster at {address}: {first_line}\n"
            "Run this on one of the cluster's nodes, with its token in RAY_AUTH_TOKEN or RAY_AUTH_TOKEN_PATH, "
            "and with its versions of Python and Ray."
        ) from error


def _init(stack: ExitStack, **options: Any) -> None:
    import ray

    stack.callback(ray.shutdown)
    handler = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(log_to_driver=False, logging_level=logging.ERROR, **options)
    finally:
        # Ray's own handler exits with 15, and skips the message that says how to resume.
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)
