"""A device's facts and climate. The readers in `target.machine` find them in a copy of its /sys and /proc."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from inferlap import __version__
from inferlap.job import MemoryLevel, MemoryTarget
from inferlap.remote.native import android
from inferlap.remote.native.lines import Runner
from inferlap.target.machine import cgroups, facts, sensors, topology
from inferlap.target.machine.facts import Facts
from inferlap.target.machine.sensors import Climate

_CPU, _ZONE, _GROUP = "/sys/devices/system/cpu/cpu[0-9]*", "/sys/class/thermal/thermal_zone*", "/sys/fs/cgroup"
_OWN_GROUP = f"{_GROUP}$(sed -n 's/^0:://p' /proc/self/cgroup)"


def _each(folder: str, *names: str) -> list[str]:
    return [f"{folder}/{name}" for name in names]


_OF_MEMORY = (
    *_each("/proc", "meminfo", "self/cgroup"),
    *(path for group in (_GROUP, _OWN_GROUP) for path in _each(group, "cpu.max", "memory.max", "memory.stat")),
)
_OF_FACTS = (
    *_OF_MEMORY,
    *_each("/proc", "cpuinfo", "device-tree/model"),
    *_each(
        _CPU, "cpu_capacity", "cpufreq/cpuinfo_max_freq", "cpufreq/scaling_governor", "topology/thread_siblings_list"
    ),
    *_each(f"{_CPU}/cache/index*", "level", "type", "size", "coherency_line_size"),
    *("/sys/class/dmi/id/sys_vendor", "/.dockerenv", "/etc/OpenCL/vendors/*.icd"),
)
_OF_CLIMATE = (
    *("/proc/cpuinfo", "/sys/devices/platform/*/*firmware/get_throttled"),
    *_each(_CPU, "cpufreq/scaling_cur_freq", "cpufreq/scaling_max_freq", "thermal_throttle/core_throttle_count"),
    *_each(_ZONE, "type", "temp", "trip_point_*_temp", "trip_point_*_type"),
    *_each("/sys/class/hwmon/hwmon*", "name", "temp*_input", "temp*_max"),
    *_each("/sys/class/power_supply/*", "type", "scope", "capacity", "status"),
)


class DeviceMachine:
    """Tells of the device that the C program runs on."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._paths: dict[Sequence[str], list[str]] = {}
        self._phone = android.description(runner.script(android.PROPERTIES))

    def facts(self, versions: Mapping[str, str], devices: Sequence[str]) -> Facts:
        """With the versions of these libraries, and with these devices beside those that its files tell of."""
        arch, kernel = self._runner.script("uname -m; uname -r").splitlines()[-2:]
        with self._copy(_OF_FACTS) as root:
            found = facts.describe((), root, self._runner.greeting["thread"][0], arch)
        host = replace(
            found.host,
            host_kind=", ".join(filter(None, [self._phone, found.host.host_kind])),
            kernel=kernel,
            devices=[*devices, *(found.host.devices or ())],
            versions=json.dumps({"inferlap": __version__, **versions}),
        )
        return replace(found, host=host)

    def climate(self, cpus: Sequence[int]) -> Climate:
        with self._copy(_OF_CLIMATE) as root:
            climate = sensors.climate(cpus, root)
        return android.with_services(climate, self._runner.script(android.SERVICES)) if self._phone else climate

    def free_memory_bytes(self) -> int:
        with self._copy(_OF_MEMORY) as root:
            return cgroups.free_memory_bytes(root)

    def memory_levels(self, target: MemoryTarget, cpu: int) -> tuple[MemoryLevel, ...]:
        with self._copy(_OF_FACTS) as root:
            return topology.memory_levels(target, cpu, root)

    @contextmanager
    def _copy(self, patterns: Sequence[str]) -> Iterator[Path]:
        """A folder with the present content of the files that match. One that cannot be read is missing there."""
        if patterns not in self._paths:
            listing = f'for each in {" ".join(patterns)}; do [ -r "$each" ] && echo "$each"; done'
            self._paths[patterns] = self._runner.script(listing).splitlines()
        with TemporaryDirectory() as root:
            for _, (path, content) in self._runner.ask("read", *self._paths[patterns]):
                copy = Path(root, os.path.normpath(f"/{os.fsdecode(path)}").lstrip("/"))
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.write_bytes(content)
            yield Path(root)
