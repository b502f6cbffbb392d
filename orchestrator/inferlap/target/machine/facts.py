"""The facts about a machine that last: its processor, its memory, its devices and its software."""

import json
import platform
import socket
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from inferlap import __version__
from inferlap.store.tables import HostRow
from inferlap.target.machine import cgroups, topology
from inferlap.target.machine.sysfs import CPUS, ROOT, read_fields, read_number, read_text
from inferlap.target.machine.topology import Core


@dataclass(frozen=True)
class Facts:
    """What a target tells of itself."""

    host: HostRow
    cores: tuple[Core, ...]
    """The cores that trials may use."""


def describe(
    runtimes: Sequence[str], root: Path = ROOT, cpus: Sequence[int] | None = None, arch: str = platform.machine()
) -> Facts:
    """This machine's facts, with the versions of these packages. By default its cores are this process's."""
    cores = topology.usable_cores(root, cpus)
    (fastest,), _ = topology.choose(cores, "auto", 1)
    folder = root / CPUS / f"cpu{fastest}"
    sizes = {level.name: level.size_bytes for level in topology.caches(fastest, root)}
    described = read_fields(root / "proc/cpuinfo")
    online = [int(value) for name, value in described if name == "processor"]
    info: dict[str, list[str]] = {}
    for name, value in dict.fromkeys(described):
        info.setdefault(name, []).append(value)
    memory_bytes = int(dict(read_fields(root / "proc/meminfo"))["MemTotal"].split()[0]) * 1024
    cpu_model, gpus = _cpu_model(info, root), _gpus(root)
    hardware = [cpu_model, arch, f"{len(online)} CPUs", f"{memory_bytes / 2**30:.0f} GiB"]
    host = HostRow(
        host=socket.gethostname(),
        host_kind=", ".join([*hardware, *gpus]),
        cpu_model=cpu_model,
        arch=arch,
        cpus=[core.cpu for core in cores],
        physical_cores=len({topology.physical_core(cpu, root) for cpu in online}),
        cpu_quota=cgroups.cpu_quota(root),
        max_mhz=(read_number(folder / "cpufreq/cpuinfo_max_freq") or 0) / 1000 or None,
        memory_bytes=memory_bytes,
        l1d_bytes=sizes.get("L1"),
        l2_bytes=sizes.get("L2"),
        l3_bytes=sizes.get("L3"),
        cache_line_bytes=read_number(folder / "cache/index0/coherency_line_size") or None,
        governor=read_text(folder / "cpufreq/scaling_governor"),
        kernel=platform.release(),
        virtualisation=_virtualisation(info, root),
        devices=[*gpus, *(f"OpenCL: {icd.stem}" for icd in sorted(root.glob("etc/OpenCL/vendors/*.icd")))],
        versions=json.dumps(_versions(runtimes)),
    )
    return Facts(host, tuple(cores))


def missing_package(modules: Sequence[str], install_hint: str) -> str | None:
    """Why this interpreter cannot import these modules, found without importing them."""
    for module in modules:
        if find_spec(package := module.partition(".")[0]) is None:
            return f"The package {package} is not installed. {install_hint}".strip()
    return None


def distributions_of(package: str) -> list[str]:
    """The installed distributions that hold this package. If there are several, they overwrote each other's files."""
    from importlib.metadata import packages_distributions

    return sorted(set(packages_distributions().get(package, ())))


def _cpu_model(info: Mapping[str, list[str]], root: Path) -> str:
    if "CPU part" not in info:
        return " + ".join(info.get("model name", [platform.machine()]))
    # Arm kernels give numbers for the core designs, and a name only for the board.
    board = read_text(root / "proc/device-tree/model") or "Arm"
    return f"{board} (implementer {'+'.join(info.get('CPU implementer', []))}, part {'+'.join(info['CPU part'])})"


def _gpus(root: Path) -> list[str]:
    cards = sorted(root.glob("proc/driver/nvidia/gpus/*/information"))
    return [value for card in cards for name, value in read_fields(card) if name == "Model"]


def _virtualisation(info: Mapping[str, list[str]], root: Path) -> str:
    found = []
    if any("hypervisor" in flags.split() for flags in info.get("flags", [])):
        found.append(f"{read_text(root / 'sys/class/dmi/id/sys_vendor') or ''} VM".strip())
    if (root / ".dockerenv").exists() or (root / "run/.containerenv").exists():
        found.append("container")
    return ", ".join(found) or "none"


def _versions(runtimes: Sequence[str]) -> dict[str, str]:
    """The versions by the names of the installed distributions, such as apache-tvm, found without importing them."""
    versions = {"python": platform.python_version(), "inferlap": __version__}
    for package in ("numpy", *runtimes):
        if (spec := find_spec(package)) and spec.origin:
            for info in sorted(Path(spec.origin).parents[1].glob(f"*{package}*.dist-info")):
                name, _, version = info.stem.partition("-")
                versions[name.replace("_", "-")] = version
    return versions
