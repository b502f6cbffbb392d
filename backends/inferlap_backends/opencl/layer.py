"""Builds the OpenCL layer, and gives the environment in which a program loads it."""

import hashlib
import os
import platform
import subprocess
import tempfile
from pathlib import Path

from inferlap.backend import Unsupported, cache_folder
from inferlap.native_backend import NativeLibraries
from inferlap_backends.common import build_library, c_compiler

SOURCE = Path(__file__).with_name("layer.c")
# Drivers may call back after the loader has closed its layers, so the library must never be unloaded.
_STAY_LOADED = "-Wl,-z,nodelete"
_HEADERS = Path("/usr/include/CL")
_NEEDS = "It needs a C compiler (CC, or cc) and the OpenCL headers: on Debian, apt install gcc opencl-c-headers."


def traced_environment(trace_file: Path) -> dict[str, str]:
    """Returns this process's environment with the layer added, below any other layers that it names."""
    layers = filter(None, [str(_library()), os.environ.get("OPENCL_LAYERS")])
    return {**os.environ, **layer_variables(":".join(layers), str(trace_file.absolute()))}


def layer_variables(layers: str, trace_file: str) -> dict[str, str]:
    """Returns the variables that make a loader take these layers, and ours write to that file."""
    return {"OPENCL_LAYERS": layers, "INFERLAP_TRACE_FILE": trace_file}


def layer_for(device: NativeLibraries) -> str:
    """Builds the layer for a phone or a board, and returns its path there."""
    if not (_HEADERS / "cl_layer.h").exists():
        raise Unsupported("It needs the OpenCL headers here: on Debian, apt install opencl-c-headers.")
    return device.build(SOURCE, _HEADERS, _STAY_LOADED)


def _library() -> Path:
    command = c_compiler()
    key = hashlib.sha256(repr((command, platform.machine(), SOURCE.read_bytes())).encode()).hexdigest()[:16]
    library = cache_folder("opencl") / f"layer-{key}.so"
    if library.exists():
        return library
    with tempfile.TemporaryDirectory(dir=library.parent) as scratch:
        built = Path(scratch, library.name)
        try:
            build_library(SOURCE, built, _STAY_LOADED)
        except FileNotFoundError:
            raise Unsupported(f"cannot build the OpenCL layer: there is no {command[0]}. {_NEEDS}") from None
        except subprocess.CalledProcessError as error:
            raise Unsupported(f"cannot build the OpenCL layer. {_NEEDS}\n{error.stderr.strip()}") from None
        built.replace(library)
    return library
