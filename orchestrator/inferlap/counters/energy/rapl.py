"""RAPL, the energy counters in Intel's and AMD's processors, as the kernel's powercap framework offers them."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from inferlap.counters import system
from inferlap.counters.causes import Uncountable
from inferlap.counters.energy.sensor import MICRO, EnergyChannel, EnergyProvider, EnergySensor, number

ONLY_FOR_ROOT = (
    "Only root may read RAPL's energy counters. Run as root, or allow it until the next boot with "
    "`sudo chmod a+r /sys/class/powercap/intel-rapl:*/energy_uj`."
)


class Rapl(EnergyProvider):
    """Adds up the packages and their memory. `core` and `uncore` are parts of a package, and `psys` holds them all."""

    name = "rapl"

    def find(self, root: Path, env: Mapping[str, str]) -> Sequence[EnergySensor]:
        # The pattern leaves out intel-rapl-mmio, which is a second view of the same package.
        zones = {
            zone: system.text(zone / "name") for zone in system.entries(root / "sys/class/powercap", "intel-rapl:*")
        }
        packages = [zone for zone, name in zones.items() if name.startswith("package")]
        memory = [zone for zone, name in zones.items() if name == "dram"]
        platform = [zone for zone, name in zones.items() if name == "psys"]
        sensors = []
        if packages:
            name = f"RAPL ({', '.join(zones[each] for each in (*packages, *memory))})"
            covers = f"the processor with any GPU in it, {'and' if memory else 'but not'} the main memory"
            sensors.append(EnergySensor(self.name, name, covers, "processor", _channels([*packages, *memory])))
        if platform:
            covers = "the platform, as far as its maker wired it"
            sensors.append(EnergySensor(self.name, "RAPL (psys)", covers, "rails", _channels(platform[:1])))
        return sensors


def _channels(zones: Sequence[Path]) -> tuple[EnergyChannel, ...]:
    try:
        for zone in zones:
            system.text(zone / "energy_uj")
    except PermissionError:
        raise Uncountable(ONLY_FOR_ROOT) from None
    return tuple(
        EnergyChannel((str(zone / "energy_uj"),), MICRO, True, MICRO * number(zone / "max_energy_range_uj") or None)
        for zone in zones
    )
