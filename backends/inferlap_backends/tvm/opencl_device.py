"""Chooses an OpenCL device through pyopencl, since TVM's wheel generates OpenCL code but cannot run it."""

from collections.abc import Sequence
from typing import Any

from inferlap.backend import Setup, Unsupported

try:
    import pyopencl as cl
except ImportError:
    cl = None

__all__ = ["choose", "cl", "describe", "is_cpu"]


def choose(setup: Setup) -> Any:
    """Returns the device that the options name. Among several, it is the first that is not a CPU."""
    if cl is None:
        raise Unsupported("The device opencl needs pyopencl. Install it with: pip install 'inferlap[tvm]'")
    try:
        platforms = cl.get_platforms()
    except cl.Error:
        raise Unsupported(
            "No OpenCL platform is installed. Install your GPU's OpenCL driver, or pocl-opencl-icd to run on the CPU."
        ) from None
    platforms = _matching(platforms, setup.options["opencl_platform"], "platform")
    devices = [device for platform in platforms for device in platform.get_devices()]
    return min(_matching(devices, setup.options["opencl_device"], "device"), key=is_cpu)


def is_cpu(device: Any) -> bool:
    return bool(device.type & cl.device_type.CPU)


def describe(device: Any) -> str:
    return f"OpenCL{' on a CPU' if is_cpu(device) else ''}: {device.name.strip()} ({device.platform.name.strip()})"


def _matching(found: Sequence[Any], wanted: int | str | None, what: str) -> list[Any]:
    chosen = [
        each
        for number, each in enumerate(found)
        if wanted in (None, number) or (isinstance(wanted, str) and wanted.casefold() in each.name.casefold())
    ]
    if chosen:
        return chosen
    if not found:
        raise Unsupported(f"The OpenCL driver finds no {what}.")
    known = "; ".join(f"{number}: {each.name.strip()}" for number, each in enumerate(found))
    raise Unsupported(f"No OpenCL {what} matches backend.opencl_{what}={wanted}. This node has {known}.")
