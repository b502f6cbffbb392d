"""The clocks and temperatures of some cores, and the signs that they were slowed to cool them or to save power."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from inferlap.target.machine.sysfs import CPUS, ROOT, read_fields, read_number, read_text

_CPU_SENSOR = re.compile(r"cpu|core|pkg|package|k10temp|zenpower|cluster|big|mid|little|soc.thermal", re.IGNORECASE)
"""How drivers name a processor's sensors. Others are those of disks, batteries and chargers, and some are no heat."""

_PI_FLAGS = "sys/devices/platform/*/*firmware/get_throttled"
_PI_CAUSES = ("under-voltage", "a capped clock", "throttling", "its soft temperature limit")
"""What the lowest bits of a Raspberry Pi's flags mean. From `_PI_HISTORY` on, the same bits tell what has happened."""
_PI_HISTORY = 16
_PI_HEAT = 0b1010
"""The bits that only heat sets. The one for throttling is set by a weak power supply too, which no wait mends."""


@dataclass(frozen=True)
class Climate:
    """The state of some cores at one moment."""

    cpu_mhz: float | None = None
    """Their mean clock."""
    limits_mhz: tuple[float | None, ...] = ()
    """For each core, the highest clock that the kernel allows. Its thermal control lowers this, and so can a user."""
    temperature_c: float | None = None
    too_hot: bool = False
    throttle_events: int = 0
    firmware_flags: int = 0
    """A Raspberry Pi throttles in its firmware, which the kernel's clocks do not show."""
    battery_percent: float | None = None
    charging: bool | None = None

    @property
    def throttled(self) -> bool:
        """Whether the cores are being slowed for heat now."""
        return self.too_hot or bool(self.firmware_flags & _PI_HEAT)


def climate(cpus: Sequence[int], root: Path = ROOT) -> Climate:
    """Reads the state of these cores now."""
    folders = [root / CPUS / f"cpu{cpu}" for cpu in cpus]
    clocks_mhz = [mhz for folder in folders if (mhz := _thousandths(folder / "cpufreq/scaling_cur_freq"))]
    clocks_mhz = clocks_mhz or _described_clocks_mhz(cpus, root)
    sensors, battery = _cpu_sensors(root), _battery(root)
    return Climate(
        cpu_mhz=fmean(clocks_mhz) if clocks_mhz else None,
        limits_mhz=tuple(_thousandths(folder / "cpufreq/scaling_max_freq") for folder in folders),
        temperature_c=max((each.now_c for each in sensors), default=None),
        too_hot=any(each.limit_c and each.now_c >= each.limit_c for each in sensors),
        throttle_events=sum(read_number(folder / "thermal_throttle/core_throttle_count") or 0 for folder in folders),
        firmware_flags=next((read_number(path, 16) or 0 for path in root.glob(_PI_FLAGS)), 0),
        battery_percent=read_number(battery / "capacity") if battery else None,
        charging=read_text(battery / "status") == "Charging" if battery else None,
    )


def throttling(climates: Sequence[Climate]) -> str | None:
    """A sentence on the sign that the cores were slowed between the first of these moments and the last, if any."""
    for of_core in zip(*(each.limits_mhz for each in climates if each.limits_mhz), strict=True):
        if len(limits := sorted(set(filter(None, of_core)))) > 1:
            return f"The kernel moved the highest clock between {limits[-1]:.0f} and {limits[0]:.0f} MHz."
    if climates[-1].throttle_events > climates[0].throttle_events:
        return "The CPU reported thermal throttling."
    new_history = ((each.firmware_flags & ~climates[0].firmware_flags) >> _PI_HISTORY for each in climates)
    flags = [*new_history, *(each.firmware_flags for each in climates)]
    if causes := [cause for bit, cause in enumerate(_PI_CAUSES) if any(each >> bit & 1 for each in flags)]:
        return f"The board's firmware reported {' and '.join(causes)}."
    if hot := [each.temperature_c for each in climates if each.too_hot and each.temperature_c]:
        return f"A sensor reached its limit, at {max(hot):.0f} °C."
    return None


@dataclass(frozen=True)
class _Sensor:
    name: str
    now_c: float
    limit_c: float | None


def _cpu_sensors(root: Path) -> list[_Sensor]:
    """The sensors that are named as a processor's. Where none is, all thermal zones."""
    zones = list(_thermal_zones(root))
    return [each for each in (*zones, *_monitors(root)) if _CPU_SENSOR.search(each.name)] or zones


def _thermal_zones(root: Path) -> Iterator[_Sensor]:
    for zone in root.glob("sys/class/thermal/thermal_zone*"):
        if (now_c := _thousandths(zone / "temp")) is not None:
            yield _Sensor(read_text(zone / "type") or "", now_c, _zone_limit_c(zone))


def _zone_limit_c(zone: Path) -> float | None:
    """An `active` trip point only starts a fan, and of several `passive` ones the lower may only raise an alert."""
    trips: dict[str | None, list[float]] = {}
    for path in zone.glob("trip_point_*_temp"):
        if (trip_c := _thousandths(path) or 0) > 0:
            trips.setdefault(read_text(path.with_name(path.name.replace("_temp", "_type"))), []).append(trip_c)
    return next((max(trips[kind]) for kind in ("passive", "hot", "critical") if kind in trips), None)


def _monitors(root: Path) -> Iterator[_Sensor]:
    for monitor in root.glob("sys/class/hwmon/hwmon*"):
        # Reading a disk's sensor sends it a command, so the name is looked at first.
        if _CPU_SENSOR.search(name := read_text(monitor / "name") or ""):
            for path in monitor.glob("temp*_input"):
                if (now_c := _thousandths(path)) is not None:
                    yield _Sensor(name, now_c, _thousandths(path.with_name(path.name.replace("_input", "_max"))))


def _battery(root: Path) -> Path | None:
    """The machine's own battery. That of a mouse or a stylus has the scope `Device`."""
    supplies = sorted(root.glob("sys/class/power_supply/*"))
    batteries = (each for each in supplies if read_text(each / "type") == "Battery")
    return next((each for each in batteries if read_text(each / "scope") != "Device"), None)


def _described_clocks_mhz(cpus: Sequence[int], root: Path) -> list[float]:
    """The clocks in /proc/cpuinfo, which is all that a virtual machine has."""
    clocks_mhz, cpu = [], ""
    for name, value in read_fields(root / "proc/cpuinfo"):
        cpu = value if name == "processor" else cpu
        if name == "cpu MHz" and int(cpu) in cpus:
            clocks_mhz.append(float(value))
    return clocks_mhz


def _thousandths(path: Path) -> float | None:
    """The kernel counts in kilohertz and in millidegrees."""
    number = read_number(path)
    return None if number is None else number / 1000
