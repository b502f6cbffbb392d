"""Reads the kernel's files under /sys and /proc, one at a time, so that a file that fails costs only its own fact.

Real kernels refuse single files: a Jetson's idle thermal zone answers EAGAIN, and an offline cluster's clock EBUSY.
Each function that reads the machine takes a `root`, so that a test can give it an invented tree.
"""

import os
from functools import partial
from pathlib import Path

ROOT = Path("/")
CPUS = "sys/devices/system/cpu"


def read_text(path: Path | str) -> str | None:
    """The file's content, or None where this kernel does not give it."""
    try:
        # Python's file objects turn EAGAIN into a TypeError, so this uses the system calls themselves.
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            content = b"".join(iter(partial(os.read, descriptor, 2**16), b""))
        finally:
            os.close(descriptor)
    except OSError:
        return None
    return content.decode(errors="replace").strip("\0 \n")


def read_number(path: Path, base: int = 10) -> int | None:
    """The whole number that the file holds. None if it holds anything else, such as `max` or `<unknown>`."""
    try:
        return int(read_text(path) or "", base)
    except ValueError:
        return None


def read_fields(path: Path, separator: str = ":") -> list[tuple[str, str]]:
    """The name and the value on each line of a file such as /proc/cpuinfo."""
    lines = (line.partition(separator) for line in (read_text(path) or "").splitlines())
    return [(name.strip(), value.strip()) for name, _, value in lines]
