"""The machine's facts: those that last, and those that change while it works."""

import json
import platform
import socket
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import psutil

from inferlap import __version__, plugins
from inferlap.store.tables import HostRow
from inferlap.worker import topology
from inferlap.worker.topology import SYSFS, read_text


def describe(labels: Mapping[str, str] | None = None, name: str | None = None) -> HostRow:
    cores = topology.usable_cores()
    (fastest,), _ = topology.choose(cores, "auto", 1)
    folder = SYSFS / f"cpu{fastest}"
    sizes = {level.name: level.size_bytes for level in topology.caches(fastest)}
    info = _cpu_info()
    memory_bytes = psutil.virtual_memory().total
    gpus = _gpus()
    hardware = [_cpu_model(info), platform.machine(), f"{psutil.cpu_count()} CPUs", f"{memory_bytes / 2**30:.0f} GiB"]
    return HostRow(
        host=name or socket.gethostname(),
        host_kind=", ".join([*hardware, *gpus]),
        cpu_model=_cpu_model(info),
        arch=platform.machine(),
        labels=json.dumps(dict(labels or {}), sort_keys=True),
        cpus=[core.cpu for core in cores],
        physical_cores=psutil.cpu_count(logical=False),
        max_mhz=int(read_text(folder / "cpufreq/cpuinfo_max_freq") or 0) / 1000 or None,
        memory_bytes=memory_bytes,
        l1d_bytes=sizes.get("L1"),
        l2_bytes=sizes.get("L2"),
        l3_bytes=sizes.get("L3"),
        cache_line_bytes=int(read_text(folder / "cache/index0/coherency_line_size") or 0) or None,
        governor=read_text(folder / "cpufreq/scaling_governor"),
        kernel=platform.release(),
        virtualisation=_virtualisation(info),
        devices=[*gpus, *(f"OpenCL: {icd.stem}" for icd in sorted(Path("/etc/OpenCL/vendors").glob("*.icd")))],
        versions=json.dumps(_versions()),
    )


def _fields(path: Path) -> list[tuple[str, str]]:
    lines = (line.partition(":") for line in (read_text(path) or "").splitlines())
    return [(key.strip(), value.strip()) for key, _, value in lines]


def _cpu_info() -> dict[str, list[str]]:
    info: dict[str, list[str]] = {}
    for key, value in _fields(Path("/proc/cpuinfo")):
        if value not in info.setdefault(key, []):
            info[key].append(value)
    return info


def _cpu_model(info: Mapping[str, list[str]]) -> str:
    if "CPU part" not in info:
        return " + ".join(info.get("model name", [platform.machine()]))
    # Arm kernels give numbers for the core designs, and a name only for the board.
    board = read_text(Path("/proc/device-tree/model")) or "Arm"
    return f"{board} (implementer {'+'.join(info.get('CPU implementer', []))}, part {'+'.join(info['CPU part'])})"


def _gpus() -> list[str]:
    cards = sorted(Path("/proc/driver/nvidia/gpus").glob("*/information"))
    return [value for card in cards for key, value in _fields(card) if key == "Model"]


def _virtualisation(info: Mapping[str, list[str]]) -> str:
    found = []
    if any("hypervisor" in flags.split() for flags in info.get("flags", [])):
        found.append(f"{read_text(Path('/sys/class/dmi/id/sys_vendor')) or ''} VM".strip())
    if Path("/.dockerenv").exists() or Path("/run/.containerenv").exists():
        found.append("container")
    return ", ".join(found) or "none"


def _versions() -> dict[str, str]:
    """By the names of the installed distributions, such as apache-tvm or onnxruntime-gpu, without importing them."""
    versions = {"python": platform.python_version(), "inferlap": __version__}
    runtimes = [backend.runtime for backend in plugins.backends().values() if backend.runtime]
    for package in ("numpy", *runtimes):
        if (spec := find_spec(package)) and spec.origin:
            for info in sorted(Path(spec.origin).parents[1].glob(f"*{package}*.dist-info")):
                name, _, version = info.stem.partition("-")
                versions[name.replace("_", "-")] = version
    return versions


def free_memory_bytes() -> int:
    """What the machine has free, or what its container may still take."""
    free_bytes = psutil.virtual_memory().available
    for line in (read_text(Path("/proc/self/cgroup")) or "").splitlines():
        if line.startswith("0::"):
            group = Path("/sys/fs/cgroup", line.removeprefix("0::/"))
            for folder in (group, *group.parents):
                if (limit := read_text(folder / "memory.max") or "").isdigit():
                    used = dict(map(str.split, (read_text(folder / "memory.stat") or "").splitlines()))
                    free_bytes = min(free_bytes, int(limit) - int(used.get("anon", 0)))
    return int(free_bytes)


@dataclass(frozen=True)
class Climate:
    """The state of some cores at one moment."""

    cpu_mhz: float | None = None
    limit_mhz: float | None = None
    """The highest clock that the kernel allows, which its thermal control lowers."""
    temperature_c: float | None = None
    too_hot: bool = False
    throttle_events: int = 0


def climate(cpus: Sequence[int]) -> Climate:
    clocks = psutil.cpu_freq(percpu=True)
    # Some kernels give one clock for each cluster of cores.
    ours = [clocks[cpu] for cpu in cpus] if len(clocks) == psutil.cpu_count() and max(cpus) < len(clocks) else clocks
    mean_mhz = sum(clock.current for clock in ours) / len(ours) if ours else 0
    sensors = [sensor for group in psutil.sensors_temperatures().values() for sensor in group]
    return Climate(
        cpu_mhz=mean_mhz or None,
        limit_mhz=min((clock.max for clock in ours if clock.max), default=None),
        temperature_c=max((sensor.current for sensor in sensors), default=None),
        too_hot=any(sensor.high and sensor.current >= sensor.high for sensor in sensors),
        throttle_events=sum(int(read_text(SYSFS / f"cpu{n}/thermal_throttle/core_throttle_count") or 0) for n in cpus),
    )


def throttling(climates: Sequence[Climate]) -> str | None:
    """The sign that the cores were slowed to cool them, between the first of these moments and the last."""
    limits = [each.limit_mhz for each in climates if each.limit_mhz]
    if limits and min(limits) < max(limits):
        return f"The kernel moved the highest clock between {max(limits):.0f} and {min(limits):.0f} MHz."
    if climates and climates[-1].throttle_events > climates[0].throttle_events:
        return "The CPU reported thermal throttling."
    if hot := [each.temperature_c for each in climates if each.too_hot and each.temperature_c]:
        return f"A sensor reached its limit, at {max(hot):.0f} °C."
    return None
