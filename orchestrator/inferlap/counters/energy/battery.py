"""The battery of a phone or a laptop, from the kernel's power_supply class."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from inferlap.counters import system
from inferlap.counters.causes import Uncountable
from inferlap.counters.energy.sensor import MICRO, EnergyChannel, EnergyProvider, EnergySensor, attribute, number

PLUGGED_IN = (
    "The battery is charging, or a charger feeds the device, so its current does not show what the device uses. "
    "Unplug it, and reach it over Wi-Fi."
)
_LEAST_WATTS = 0.05
"""No device runs a model on less. Some phones give milliamperes in the place of microamperes, and do not say so."""
_JOULES_PER_WATT_HOUR = 3600


class Battery(EnergyProvider):
    """Adds up the machine's own batteries. That of a mouse or a stylus has the scope `Device`."""

    name = "battery"

    def find(self, root: Path, env: Mapping[str, str]) -> Sequence[EnergySensor]:
        supplies = system.entries(root / "sys/class/power_supply", "*")
        supplies = [each for each in supplies if attribute(each / "scope") != "Device"]
        batteries = [each for each in supplies if attribute(each / "type") == "Battery"]
        # A phone may show its one battery twice: through its charger, and through its gauge.
        batteries = [each for each in batteries if each.name == "battery"] or batteries
        if not (batteries := [each for each in batteries if attribute(each / "present") != "0"]):
            return []
        states = [system.text(each / "status") for each in batteries]
        chargers = [each for each in supplies if attribute(each / "type").startswith(("Mains", "USB", "Wireless"))]
        if "Charging" in states or "Discharging" not in states or any(number(each / "online") for each in chargers):
            raise Uncountable(PLUGGED_IN)
        name = f"the battery ({', '.join(each.name for each in batteries)})"
        covers = "the whole device, with its screen and radios"
        channels = tuple(map(_channel, batteries))
        return [EnergySensor(self.name, name, covers, "device", channels, least_watts=_LEAST_WATTS)]


def _channel(battery: Path) -> EnergyChannel:
    # Some drivers have a `power_now` that is always 0. The energy that is left moves in coarse steps, so it is last.
    if number(battery / "power_now"):
        return EnergyChannel((str(battery / "power_now"),), MICRO)
    if all(attribute(battery / name) for name in ("current_now", "voltage_now")):
        return EnergyChannel((str(battery / "current_now"), str(battery / "voltage_now")), MICRO * MICRO)
    if attribute(battery / "energy_now"):
        return EnergyChannel((str(battery / "energy_now"),), -MICRO * _JOULES_PER_WATT_HOUR, cumulative=True)
    raise Uncountable(
        f"The battery gives no power, current or energy in {battery}. If those files are there, run as root."
    )
