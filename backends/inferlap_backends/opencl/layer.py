"""Builds the layer, and has a program load it."""

import hashlib
import os
import platform
import shlex
import subprocess
import tempfile
from pathlib import Path

from inferlap.backend import Unsupported, cache_folder

SOURCE = Path(__file__).with_name("layer.c")
# Drivers may call back after the loader has closed its layers, so the library must never be unloaded.
_FLAGS = ("-shared", "-fPIC", "-O2", "-Wl,-z,nodelete")
_NEEDS = "It needs a C compiler (CC, or cc) and the OpenCL headers: on Debian, apt install gcc opencl-c-headers."


def traced_environment(trace_file: Path) -> dict[str, str]:
    """This process's environment, with the layer below any others that it names."""
    layers = filter(None, [str(_library()), os.environ.get("OPENCL_LAYERS")])
    return {**os.environ, "OPENCL_LAYERS": ":".join(layers), "INFERLAP_TRACE_FILE": str(trace_file.absolute())}


def _library() -> Path:
    command = [*shlex.split(os.environ.get("CC") or "cc"), *_FLAGS]
    key = hashlib.sha256(repr((command, platform.machine(), SOURCE.read_bytes())).encode()).hexdigest()[:16]
    library = cache_folder("opencl") / f"layer-{key}.so"
    if library.exists():
        return library
    with tempfile.TemporaryDirectory(dir=library.parent) as scratch:
        built = Path(scratch, library.name)
        try:
            subprocess.run([*command, SOURCE, "-o", built], check=True, capture_output=True, errors="replace")
        except FileNotFoundError:
            raise Unsupported(f"cannot build the OpenCL layer: there is no {command[0]}. {_NEEDS}") from None
        except subprocess.CalledProcessError as error:
            raise Unsupported(f"cannot build the OpenCL layer. {_NEEDS}\n{error.stderr.strip()}") from None
        built.replace(library)
    return library
