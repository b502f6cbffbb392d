"""What only a phone's services tell, and its fixed-performance mode."""

import re
from dataclasses import replace

from inferlap.target.machine.sensors import Climate

PROPERTIES = (
    "for each in ro.product.manufacturer ro.product.model ro.soc.model ro.build.version.release; "
    'do echo "$each=$(getprop $each)"; done'
)
SERVICES = "dumpsys battery; dumpsys thermalservice"
FIXED_PERFORMANCE = "cmd power set-fixed-performance-mode-enabled"

_CHARGING = "2"
_PROCESSOR, _SKIN = "0", "3"
"""The thermal service's types of sensor."""


def description(printed: str) -> str:
    """The phone in a few words, from the output of `PROPERTIES`. It is empty for any other device."""
    found = dict(re.findall(r"(?m)^ro\.(\S+)=(.+)$", printed))
    model = " ".join(filter(None, map(found.get, ("product.manufacturer", "product.model"))))
    version = found.get("build.version.release")
    return ", ".join(filter(None, [model, found.get("soc.model"), version and f"Android {version}"]))


def with_services(climate: Climate, printed: str) -> Climate:
    """The climate with what `SERVICES` printed. Most phones keep their sensors' files from the shell."""
    battery = dict(re.findall(r"(?m)^ +(level|scale|status): (\d+)$", printed)[::-1])
    if "level" in battery:
        percent = 100 * int(battery["level"]) / (int(battery.get("scale", 0)) or 100)
        climate = replace(climate, battery_percent=percent, charging=battery.get("status") == _CHARGING)
    # The service first lists the values that it has cached, which may be hours old.
    current = printed.partition("Current temperatures from HAL")[2]
    sensors = re.findall(r"Temperature\{mValue=(-?[\d.]+), mType=(-?\d+)", current)
    hottest = ([float(value) for value, kind in sensors if kind == wanted] for wanted in (_PROCESSOR, _SKIN))
    if found_c := next(filter(None, hottest), None):
        climate = replace(climate, temperature_c=max(found_c))
    if status := re.search(r"Thermal Status: (\d+)", printed):
        climate = replace(climate, too_hot=int(status[1]) > 0)
    return climate
