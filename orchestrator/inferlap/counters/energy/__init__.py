"""Finds the sensors that measure a machine's energy. Only this module lists their providers.

A provider describes its sensors as plain data (`sensor`). A trial reads them while the machine idles and while it runs
the model, and `trace` turns those readings into joules.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from inferlap.counters.causes import Uncountable
from inferlap.counters.energy.battery import Battery
from inferlap.counters.energy.hwmon import Hwmon
from inferlap.counters.energy.nvml import Nvml
from inferlap.counters.energy.rapl import Rapl
from inferlap.counters.energy.sensor import EnergyProvider, EnergySensor

EVENT = "energy"
"""The name by which a counter set asks for it."""

PROVIDERS: Mapping[str, type[EnergyProvider]] = {each.name: each for each in (Nvml, Rapl, Hwmon, Battery)}
"""The most exact come first."""

NO_SENSOR = (
    "This machine has no energy sensor, as is usual in a virtual machine. Measure on bare metal with RAPL, on a board "
    "with a power monitor in hwmon, on an NVIDIA GPU with device=gpu, or on a device that runs on its battery."
)


@dataclass(frozen=True)
class SensorSurvey:
    """A machine's sensors, and why others of them cannot be used."""

    sensors: Sequence[EnergySensor]
    obstacles: Sequence[str]

    def choices(self) -> list[tuple[EnergySensor, ...]]:
        """The ways to measure, best first. Sensors overlap, so only a GPU's and a processor's are ever added up."""
        gpus = [each for each in self.sensors if each.scope == "gpu"]
        others = [each for each in self.sensors if each.scope != "gpu"]
        processor = [each for each in others if each.scope == "processor"][:1]
        return [*((gpu, *processor) for gpu in gpus), *((each,) for each in others)]


def survey(with_gpu: bool, env: Mapping[str, str], root: Path = Path("/")) -> SensorSurvey:
    """Looks for sensors under `root`. `env` is the case's own, which may choose a GPU."""
    sensors: list[EnergySensor] = []
    obstacles = []
    for provider in PROVIDERS.values():
        try:
            sensors += provider().find(root, env) if with_gpu or not provider.only_gpus else ()
        except Uncountable as error:
            obstacles.append(str(error))
        except OSError as error:
            obstacles.append(
                f"The energy sensor's file {error.filename} cannot be read: {error.strerror}. Run as root, or make it "
                "readable with `sudo chmod a+r`; a container needs --privileged."
            )
    return SensorSurvey(sensors, obstacles)
