"""What the kernel says about its counters."""

from pathlib import Path

DEVICES = Path("/sys/bus/event_source/devices")


def core_pmus() -> list[Path]:
    """One per kind of core. A machine with one kind calls it `cpu`, or on Arm lists its `cpus`."""
    return sorted(pmu for pmu in DEVICES.glob("*") if pmu.name == "cpu" or (pmu / "cpus").exists())


def pmus_of(cpus: set[int]) -> list[Path]:
    """The core PMUs that serve any of these cores."""
    lists = {pmu: pmu / "cpus" for pmu in core_pmus()}
    return [pmu for pmu, own in lists.items() if not own.exists() or cpus.intersection(numbers(own.read_text()))]


def numbers(text: str) -> list[int]:
    """From sysfs's form `0-3,8`."""
    spans = [span.split("-") for span in text.strip().split(",") if span]
    return [number for span in spans for number in range(int(span[0]), int(span[-1]) + 1)]


def setting(name: str) -> int | None:
    """A `kernel.NAME` sysctl, or None if this kernel lacks it."""
    path = Path("/proc/sys/kernel", name)
    return int(path.read_text()) if path.exists() else None


def under_seccomp() -> bool:
    return "Seccomp:\t2" in Path("/proc/self/status").read_text()
