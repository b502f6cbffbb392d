"""Keeps two sweeps on one machine from measuring on the same cores at once."""

import fcntl
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

from inferlap.errors import InferlapError
from inferlap.target.machine.sysfs import CPUS, ROOT


@contextmanager
def cores_held(cpus: Iterable[int], waiting: Callable[[], object]) -> Iterator[None]:
    """Holds these cores, and calls `waiting` if another sweep has one of them.

    The lock is on the core's own folder in sysfs, which every user can open and nobody must clean up.
    INFERLAP_LOCK_DIR names another place, for containers that share cores but not that mount.
    """
    root = Path(os.environ.get("INFERLAP_LOCK_DIR") or ROOT / CPUS)
    tell_once = cache(waiting)
    with ExitStack() as stack:
        for cpu in sorted(set(cpus)):  # One order, so that two sweeps never wait for each other.
            stack.enter_context(held(root / f"cpu{cpu}", tell_once))
        yield


@contextmanager
def held(folder: Path, waiting: Callable[[], object]) -> Iterator[None]:
    """Holds the lock on a folder, and calls `waiting` first if another process has it."""
    descriptor = _opened(folder)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            waiting()
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _opened(folder: Path) -> int:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        return os.open(folder, os.O_RDONLY)
    except OSError as error:
        advice = "Set INFERLAP_LOCK_DIR to a folder that you can write."
        raise InferlapError(f"The cores cannot be locked in {folder.parent}: {error.strerror}. {advice}") from None
