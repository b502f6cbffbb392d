"""The power monitors in the kernel's hwmon class, such as a Jetson's INA3221."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from inferlap.counters import system
from inferlap.counters.causes import Uncountable
from inferlap.counters.energy.sensor import MICRO, EnergyChannel, EnergyProvider, EnergySensor, attribute, number

_GPUS = ("amdgpu", "i915", "nouveau", "radeon", "xe")
"""Their sensors say nothing of the cores, or overlap with RAPL in ways that they do not tell."""
_INA3221 = "ina3221"
"""It watches three separate rails. Its further channels are the voltages over its shunts, and their sum."""
_WHOLE = re.compile(r"vdd_?in|pom_5v_in|pin\d?|.*total.*", re.IGNORECASE)
_SOCKET = re.compile(r"socket|package", re.IGNORECASE)
_CPU = re.compile(r"cpu", re.IGNORECASE)


class Hwmon(EnergyProvider):
    """Each chip is a sensor. Nothing in sysfs tells which rail feeds which, so that is judged by their labels."""

    name = "hwmon"

    def find(self, root: Path, env: Mapping[str, str]) -> Sequence[EnergySensor]:
        # Batteries and chargers appear here too, but without a sign of which way their current flows.
        supplies = [each.name.replace("-", "_") for each in system.entries(root / "sys/class/power_supply", "*")]
        found, unclear, barred = [], None, None
        for chip in system.entries(root / "sys/class/hwmon", "hwmon*"):
            if (name := attribute(chip / "name")) in (*_GPUS, *supplies):
                continue
            try:
                rails = _rails(chip)
            except PermissionError as error:
                barred = error
                continue
            if chosen := _without_overlap(rails, name):
                found.append(self._sensor(chip, name, {label: rails[label] for label in chosen}))
            elif rails:
                unclear = Uncountable(
                    f"The labels of hwmon's {name} ({', '.join(rails)}) do not tell which rails feed the processor, or "
                    "overlap. Label the board's input VDD_IN in the device tree."
                )
        if not found and (obstacle := barred or unclear):
            raise obstacle
        return sorted(found, key=lambda each: (each.scope != "device", not _CPU.search(each.name)))

    def _sensor(self, chip: Path, name: str, rails: Mapping[str, EnergyChannel]) -> EnergySensor:
        periods_ms = map(number, [chip / "update_interval", *system.entries(chip, "power*_average_interval")])
        whole = any(map(_WHOLE.fullmatch, rails))
        return EnergySensor(
            self.name,
            f"hwmon's {name} ({', '.join(rails)})",
            "the whole board" if whole else "only what those rails feed",
            "device" if whole else "rails",
            tuple(rails.values()),
            max(periods_ms) / 1000,
        )


def _rails(chip: Path) -> dict[str, EnergyChannel]:
    """The chip's channels by their labels, all of the most exact kind that it has."""
    for pattern in ("energy*_input", "power*_input", "power*_average", "curr[1-3]_input"):
        rails = {}
        for path in system.entries(chip, pattern):
            channel = path.name.partition("_")[0]
            voltage = channel.replace("curr", "in")
            files = [path, chip / f"{voltage}_input"] if voltage != channel else [path]
            label = attribute(chip / f"{channel}_label") or attribute(chip / f"{voltage}_label") or channel
            if label != "NC" and all(map(_gives_values, files)):
                rails[label] = EnergyChannel(tuple(map(str, files)), MICRO, pattern.startswith("energy"))
        if rails:
            return rails
    return {}


def _gives_values(path: Path) -> bool:
    """A channel that is switched off has its files, but they fail to be read."""
    try:
        system.text(path)
    except PermissionError:
        raise
    except OSError:
        return False
    return True


def _without_overlap(rails: Mapping[str, EnergyChannel], name: str) -> list[str]:
    """The labels of the rails to add up."""
    if whole := [label for label in rails if _WHOLE.fullmatch(label)]:
        return whole[:1]
    if len(rails) == 1 or name == _INA3221:
        return list(rails)
    return list(filter(_SOCKET.search, rails)) or list(filter(_CPU.search, rails))[:1]
