"""NVIDIA's GPUs, through the management library that comes with their driver."""

import ctypes
import os
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

from inferlap.counters.causes import Uncountable
from inferlap.counters.energy.sensor import EnergyChannel, EnergyProvider, EnergySensor

_ENERGY, _POWER = "nvmlDeviceGetTotalEnergyConsumption", "nvmlDeviceGetPowerUsage"
"""The first counts millijoules, from Volta on. The second gives milliwatts."""
_MILLI = 1e-3
_POWER_PERIOD_SECS = 1.0
"""The power may be a mean over this long."""


class Nvml(EnergyProvider):
    """The GPU that trials get: the first in `CUDA_VISIBLE_DEVICES`. A channel's sources are a function and that GPU."""

    name = "nvml"
    only_gpus = True

    def find(self, root: Path, env: Mapping[str, str]) -> Sequence[EnergySensor]:
        gpu = {**os.environ, **env}.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0].strip()
        if not gpu or not (library := _library()):
            return []
        model = ctypes.create_string_buffer(96)
        library.nvmlDeviceGetName(_handle(gpu), model, len(model))
        name = f"NVML ({model.value.decode(errors='replace')})"
        for function, period_secs in ((_ENERGY, 0.0), (_POWER, _POWER_PERIOD_SECS)):
            if self.read(channel := EnergyChannel((function, gpu), _MILLI, function == _ENERGY)) is not None:
                return [
                    EnergySensor(self.name, name, "the GPU's board, with its memory", "gpu", (channel,), period_secs)
                ]
        raise Uncountable(f"{name} reports neither energy nor power. Measure on a whole GPU for which nvidia-smi does.")

    def read(self, channel: EnergyChannel) -> float | None:
        function, gpu = channel.sources
        value = ctypes.c_ulonglong() if channel.cumulative else ctypes.c_uint()
        failed = getattr(_library(), function)(_handle(gpu), ctypes.byref(value))
        return None if failed else channel.scale * value.value


@cache
def _library() -> ctypes.CDLL | None:
    try:
        library = ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:
        return None
    if status := library.nvmlInit_v2():
        raise Uncountable(f"NVML does not start (error {status}). Mend the driver, until nvidia-smi works.")
    return library


@cache
def _handle(gpu: str) -> ctypes.c_void_p:
    library, handle = _library(), ctypes.c_void_p()
    assert library, "only a GPU that was found is asked for"
    if gpu.isdecimal():
        status = library.nvmlDeviceGetHandleByIndex_v2(int(gpu), ctypes.byref(handle))
    else:
        status = library.nvmlDeviceGetHandleByUUID(gpu.encode(), ctypes.byref(handle))
    if status:
        raise Uncountable(f"NVML has no GPU {gpu}. Set CUDA_VISIBLE_DEVICES to one that `nvidia-smi -L` lists.")
    return handle
