"""Ways to make this machine look like another, for one process and its children."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from inferlap.counters import system
from inferlap.counters.probe import probe
from support import missing, missing_hardware

HERE = Path(__file__).parent
CLOCK = "perf::TASK-CLOCK"


@pytest.fixture(scope="session")
def counting():
    """What a probe of the task clock finds, where the kernel lets this user count at all."""
    probed = probe([[CLOCK]], [], sorted(os.sched_getaffinity(0)), {})
    if reason := probed.single.support[CLOCK].reason:
        missing_hardware(reason)
    return probed


@pytest.fixture(scope="session")
def libpapi(counting):
    if not counting.papi_version:
        missing("libpapi (libpapi-dev)")
    if "papi" not in counting.single.support[CLOCK].providers:
        missing_hardware("a CPU that this PAPI knows")


@pytest.fixture(scope="session")
def no_pmu(counting):
    if system.core_pmus():
        missing_hardware("a machine without a PMU")


@pytest.fixture(scope="session")
def compiled(tmp_path_factory):
    def build(name, *flags):
        if not shutil.which("cc"):
            missing("a C compiler")
        made = tmp_path_factory.mktemp("c") / name
        subprocess.run(["cc", "-O1", "-Wall", "-Werror", HERE / f"{name}.c", "-o", made, *flags], check=True)
        return str(made)

    return build


@pytest.fixture(scope="session")
def pretend_pmu(compiled, counting):
    """The environment in which hardware events count nanoseconds."""
    return {"LD_PRELOAD": compiled("pretend_pmu", "-shared", "-fPIC", "-ldl")}


@pytest.fixture(scope="session")
def without_libpapi(tmp_path_factory):
    """The environment in which the loader finds only empty files under libpapi's names."""
    from ctypes.util import find_library

    folder = tmp_path_factory.mktemp("libraries")
    for name in ("libpapi.so", find_library("papi") or "libpapi.so"):
        (folder / name).touch()
    return {"LD_LIBRARY_PATH": str(folder)}


@pytest.fixture(scope="session")
def mounted():
    """Gives the words that run a command with `source` in place of `target`, in a mount namespace of its own."""
    if os.geteuid() or not shutil.which("unshare") or subprocess.run(["unshare", "--mount", "true"]).returncode:
        missing_hardware("root, with mount namespaces")
    script = 'mount --bind "$1" "$2" && shift 2 && exec "$@"'
    return lambda source, target: ["unshare", "--mount", "sh", "-c", script, "sh", str(source), str(target)]


@pytest.fixture
def sysfs(tmp_path):
    """Writes an invented /sys/bus/event_source/devices from the text of each file."""

    def write(files):
        devices = tmp_path / "devices"
        devices.mkdir(exist_ok=True)
        for name, text in files.items():
            (devices / name).parent.mkdir(parents=True, exist_ok=True)
            (devices / name).write_text(f"{text}\n")
        return devices

    return write
