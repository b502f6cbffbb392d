"""Reads what the kernel says about its counters in /sys and /proc, where any one file can fail to be read."""

import os
from collections.abc import Collection
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

DEVICES = Path("/sys/bus/event_source/devices")
"""Holds a folder for each PMU."""

_MOST_BYTES = 1 << 16


def core_pmus() -> list[Path]:
    """The PMUs of the CPU's cores, one per kind of core. Each is called `cpu`, or lists its `cpus`."""
    with suppress(OSError):
        # Unlike `Path.exists`, this raises for no errno.
        return [pmu for pmu in entries(DEVICES, "*") if pmu.name == "cpu" or os.path.lexists(pmu / "cpus")]
    return []


def pmus_of(cpus: Collection[int]) -> list[Path]:
    """The core PMUs that serve any of these cores. Raises `OSError` if an unreadable list of cores may hold one."""
    found, unplaced, failure = [], set(cpus), None
    for pmu in core_pmus():
        try:
            served = numbers(text(pmu / "cpus"))
        except OSError as error:
            failure = error
            continue
        if any(cpu in cpus for cpu in served):
            found.append(pmu)
            unplaced.difference_update(served)
    if unplaced and failure:
        raise failure
    return found


def event_config(pmu: Path, terms: str) -> int:
    """Puts each term of `event=0x04,umask=0x0f` into the bits that its format names, such as `config:8-15,32-35`."""
    config = 0
    for term in terms.split(","):
        name, _, number = term.partition("=")
        field, _, spans = text(pmu / "format" / name).partition(":")
        if field != "config":
            raise ValueError(f"{name} is in {field}")
        value = int(number or "1", 0)
        config |= sum((value >> place & 1) << bit for place, bit in enumerate(numbers(spans)))
    return config


def setting(name: str) -> int | None:
    """The value of the sysctl `kernel.NAME`, or None if it cannot be read."""
    with suppress(OSError):
        return int(text(Path("/proc/sys/kernel", name)))
    return None


def under_seccomp() -> bool:
    """Whether a seccomp filter is known to confine this process."""
    with suppress(OSError):
        return "Seccomp:\t2" in text(Path("/proc/self/status"))
    return False


def entries(folder: Path, pattern: str) -> list[Path]:
    """The matching entries of a folder, if it exists. Unlike a glob, this does not take a barred folder for empty."""
    with suppress(FileNotFoundError):
        return sorted(each for each in folder.iterdir() if fnmatchcase(each.name, pattern))
    return []


def text(path: Path) -> str:
    """A file's content. Any failure is an `OSError` that names the file."""
    try:
        with path.open("rb") as file:
            # The file's own `read` does not raise for EAGAIN.
            content = os.read(file.fileno(), _MOST_BYTES)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    return content.decode(errors="replace").strip()


def numbers(spans: str) -> list[int]:
    """The numbers in a list of sysfs's form, such as `0-3,8`."""
    ends = [span.split("-") for span in spans.split(",") if span]
    return [number for span in ends for number in range(int(span[0]), int(span[-1]) + 1)]
