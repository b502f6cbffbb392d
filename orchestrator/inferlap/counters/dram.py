"""The memory controller's own counters, found in sysfs. They count the whole system's traffic."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from inferlap.counters import system
from inferlap.counters.causes import Uncountable
from inferlap.counters.names import Encoding
from inferlap.counters.perf_event import Group

READ, WRITE = 0, 1

LOWER_BOUND = "A lower bound"
"""How the note of a figure begins that was not read from a controller."""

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
class Channel:
    """One counter of one controller."""

    pmu: str
    direction: int
    encoding: Encoding
    cpu: int
    """The core through which the kernel reaches it: one per socket."""
    bytes_per_count: float


@dataclass(frozen=True)
class Traffic:
    read_bytes: float
    write_bytes: float
    wall_ns: int

    def __sub__(self, earlier: "Traffic") -> "Traffic":
        return Traffic(
            self.read_bytes - earlier.read_bytes, self.write_bytes - earlier.write_bytes, self.wall_ns - earlier.wall_ns
        )


class Controller:
    """Raises `Uncountable` unless every channel opens: a part of the traffic would pass for all of it."""

    def __init__(self, devices: Path = system.DEVICES) -> None:
        self._groups: list[tuple[Channel, Group]] = []
        try:
            for channel in channels(devices):
                self._groups.append((channel, Group([channel.encoding], channel.cpu)))
        except Uncountable:
            self.close()
            raise

    def read(self) -> Traffic:
        moved = [0.0, 0.0]
        for channel, group in self._groups:
            moved[channel.direction] += group.read()[0] * channel.bytes_per_count
        return Traffic(moved[READ], moved[WRITE], time.perf_counter_ns())

    def verify(self) -> None:
        for _, group in self._groups:
            group.verify()
        if not self.read().read_bytes:
            raise Uncountable("The memory controller's counters open, but read 0. Measure on bare metal.")

    def close(self) -> None:
        for _, group in self._groups:
            group.close()


def channels(devices: Path = system.DEVICES) -> list[Channel]:
    try:
        families = [list(_listed(devices, *family)) for family in _FAMILIES]
        families.append(
            [
                channel
                for pmu in sorted(devices.glob("amd_umc*"))
                for direction, terms in enumerate(_AMD_TERMS)
                for channel in _per_socket(pmu, direction, terms, _CAS_BYTES)
            ]
        )
    except (OSError, KeyError, ValueError) as error:
        raise Uncountable(f"inferlap cannot interpret this memory controller ({error}). Try `perf stat -a`.") from error
    for found in families:
        if {channel.direction for channel in found} == {READ, WRITE}:
            return found
    raise Uncountable(NO_CONTROLLER)


def _listed(devices: Path, pmus: str, *patterns: str) -> Iterator[Channel]:
    for direction, pattern in enumerate(patterns):
        for event in sorted(devices.glob(f"{pmus}/events/{pattern}")):
            if not event.suffix:
                yield from _per_socket(event.parents[1], direction, _text(event), _bytes_per_count(event))


def _bytes_per_count(event: Path) -> float:
    if (scale := event.with_suffix(".scale")).exists():
        return float(_text(scale)) * _UNIT_BYTES[_text(event.with_suffix(".unit"))]
    return _IMX_CYCLE_BYTES[_text(event.parents[1] / "identifier")]


def _per_socket(pmu: Path, direction: int, terms: str, bytes_per_count: float) -> Iterator[Channel]:
    encoding = Encoding(int(_text(pmu / "type")), _config(pmu, terms))
    for cpu in system.numbers(_text(pmu / "cpumask")):
        yield Channel(pmu.name, direction, encoding, cpu, bytes_per_count)


def _config(pmu: Path, terms: str) -> int:
    """Puts each term of `event=0x04,umask=0x0f` into the bits that its format names, such as `config:8-15,32-35`."""
    config = 0
    for term in terms.split(","):
        name, _, number = term.partition("=")
        field, _, spans = _text(pmu / "format" / name).partition(":")
        if field != "config":
            raise ValueError(f"{name} is in {field}")
        value = int(number or "1", 0)
        config |= sum((value >> place & 1) << bit for place, bit in enumerate(system.numbers(spans)))
    return config


def _text(path: Path) -> str:
    return path.read_text().strip()
