"""Measures DRAM traffic with the memory controllers' own counters, which see the whole system's traffic."""

import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from inferlap.counters import causes, system
from inferlap.counters.causes import Uncountable
from inferlap.counters.names import PerfEncoding
from inferlap.counters.perf_event import EventGroup

READ, WRITE = 0, 1

LOWER_BOUND = "A lower bound"
"""The first words of a traffic figure's note, where the figure comes from cache misses instead of a controller."""

NO_CONTROLLER = (
    "The kernel offers no memory controller counters that inferlap knows (uncore_imc, amd_umc, imx8_ddr). "
    "Measure on bare metal, with that driver loaded."
)

# A family's PMUs, and the patterns of their read and write events. Where a CPU has two families, they count the same
# traffic, so only the first is used.
_FAMILIES = (
    ("uncore_imc*", "cas_count_read*", "cas_count_write*"),
    ("uncore_imc*", "data_read*", "data_write*"),
    ("imx8_ddr*", "read-cycles", "write-cycles"),
)
_AMD_TERMS = ("event=0x0a,rdwrmask=1", "event=0x0a,rdwrmask=2")
"""amd_umc lists no events. These are its CAS commands, as in perf's own tables."""
_CAS_BYTES = 64
_IMX_CYCLE_BYTES = {"i.MX8MQ": 16, "i.MX8MM": 16, "i.MX8MP": 16, "i.MX8MN": 8}
_UNIT_BYTES = {"MiB": 1 << 20, "MB": 10**6, "Bytes": 1}


@dataclass(frozen=True)
class ControllerCounter:
    """One counter of one memory controller, as sysfs describes it."""

    direction: int
    """`READ` or `WRITE`."""
    encoding: PerfEncoding
    cpu: int
    """The core through which the kernel reaches it: one per socket."""
    bytes_per_count: float


@dataclass(frozen=True)
class DramTraffic:
    """The bytes that moved to and from DRAM, and the time in which they did."""

    read_bytes: float
    write_bytes: float
    wall_ns: int

    def __sub__(self, earlier: "DramTraffic") -> "DramTraffic":
        return DramTraffic(
            self.read_bytes - earlier.read_bytes, self.write_bytes - earlier.write_bytes, self.wall_ns - earlier.wall_ns
        )


class Controller:
    """Counts the traffic of all memory controllers together, from its creation on.

    It raises `Uncountable` unless every counter opens, since a part of the traffic would pass for all of it.
    """

    def __init__(self) -> None:
        self._groups: list[tuple[ControllerCounter, EventGroup]] = []
        try:
            for channel in channels():
                self._groups.append((channel, EventGroup([channel.encoding], channel.cpu)))
        except Uncountable:
            self.close()
            raise

    def read(self) -> DramTraffic:
        """The totals so far. The difference of two is the traffic between them."""
        moved = [0.0, 0.0]
        for channel, group in self._groups:
            moved[channel.direction] += group.read()[0] * channel.bytes_per_count
        return DramTraffic(moved[READ], moved[WRITE], time.perf_counter_ns())

    def verify(self) -> None:
        """Raises `Uncountable` if a counter failed or was shared, or if none counted a read."""
        for _, group in self._groups:
            group.verify()
        if not self.read().read_bytes:
            raise Uncountable("The memory controller's counters open, but read 0. Measure on bare metal.")

    def close(self) -> None:
        for _, group in self._groups:
            group.close()


def try_controller() -> None:
    """Raises `Uncountable` unless this machine's memory controller can be opened, and counts."""
    with closing(Controller()) as controller:
        time.sleep(0.01)
        controller.verify()


def channels(devices: Path = system.DEVICES) -> list[ControllerCounter]:
    """Every read and write counter of the first known family of controllers that this machine has."""
    try:
        for family in (*(_listed(devices, *patterns) for patterns in _FAMILIES), _amd(devices)):
            found = list(family)
            if {channel.direction for channel in found} == {READ, WRITE}:
                return found
    except OSError as error:
        raise Uncountable(causes.unreadable(error)) from error
    except (KeyError, ValueError) as error:
        raise Uncountable(f"inferlap cannot interpret this memory controller ({error}). Try `perf stat -a`.") from error
    raise Uncountable(NO_CONTROLLER)


def _listed(devices: Path, pmus: str, *patterns: str) -> Iterator[ControllerCounter]:
    for pmu in system.entries(devices, pmus):
        for direction, pattern in enumerate(patterns):
            for event in system.entries(pmu / "events", pattern):
                if not event.suffix:
                    yield from _per_socket(pmu, direction, system.text(event), _bytes_per_count(event))


def _amd(devices: Path) -> Iterator[ControllerCounter]:
    for pmu in system.entries(devices, "amd_umc*"):
        for direction, terms in enumerate(_AMD_TERMS):
            yield from _per_socket(pmu, direction, terms, _CAS_BYTES)


def _bytes_per_count(event: Path) -> float:
    if (scale := event.with_suffix(".scale")).exists():
        return float(system.text(scale)) * _UNIT_BYTES[system.text(event.with_suffix(".unit"))]
    return _IMX_CYCLE_BYTES[system.text(event.parents[1] / "identifier")]


def _per_socket(pmu: Path, direction: int, terms: str, bytes_per_count: float) -> Iterator[ControllerCounter]:
    encoding = PerfEncoding(int(system.text(pmu / "type")), system.event_config(pmu, terms))
    for cpu in system.numbers(system.text(pmu / "cpumask")):
        yield ControllerCounter(direction, encoding, cpu, bytes_per_count)
