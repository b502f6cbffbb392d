"""Runs a program under the OpenCL layer, or reads what the layer wrote elsewhere."""

import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from inferlap.errors import ConfigError
from inferlap_backends.opencl import NotATrace, Trace, read_trace, traced_environment

_GRACE_SECS = 2
_NOT_LOADED = """No OpenCL kernel was seen: no process loaded the layer. The likely causes:
- The program did not use OpenCL, and ran on the CPU. Many do so without a word.
- There is no OpenCL driver. `clinfo -l` lists them.
- Its OpenCL loader knows no layers: ocl-icd before 2.3, or a vendor's own libOpenCL.so, as CUDA ships. \
Try LD_PRELOAD with the path of the system's libOpenCL.so.1.
- It clears the environment, runs in a container, is setuid, or is built for another architecture."""
_NOT_LAUNCHED = (
    "No OpenCL kernel was seen: the program opened OpenCL, but launched nothing. "
    "It may have found no device that it accepts, and run on the CPU."
)


@dataclass(frozen=True)
class KernelRecording:
    """The OpenCL commands of one run of a program, and how it ended."""

    name: str
    """The name of the program, or of the file that was read."""
    trace: Trace
    exit_status: int = 0
    """The program's exit status, as a shell gives it."""
    imported: bool = False

    @property
    def failure(self) -> str | None:
        """A sentence on the program's failure, or None if it ended well."""
        return f"The program ended with status {self.exit_status}." if self.exit_status else None

    @property
    def why_untimed(self) -> str | None:
        """The reason why no kernel has a time, or None if any has one."""
        kernels = self.trace.kernels
        if not kernels:
            return _NOT_LAUNCHED if self.trace.processes else _NOT_LOADED
        if all(each.time_us is None for each in kernels):
            return f"No kernel has a time. The first, {kernels[0].name}, failed, did not end, or was not profiled."
        return None


def from_file(path: Path) -> KernelRecording:
    """Reads a trace that the layer wrote elsewhere, such as on a phone."""
    return KernelRecording(path.name, _read(path), imported=True)


def from_program(program: Sequence[str], output_to_stderr: bool) -> KernelRecording:
    """Runs the program under the layer, and reads its trace."""
    with tempfile.NamedTemporaryFile(prefix="inferlap-trace-") as file:
        path = Path(file.name)
        exit_status = _run(program, traced_environment(path), output_to_stderr)
        return KernelRecording(Path(program[0]).name, _read(path), exit_status)


def _read(path: Path) -> Trace:
    try:
        return read_trace(path)
    except NotATrace as error:
        raise ConfigError(str(error)) from None
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}.") from None


def _run(program: Sequence[str], environment: dict[str, str], output_to_stderr: bool) -> int:
    stdout = sys.stderr if output_to_stderr else None
    try:
        child = subprocess.Popen(program, env=environment, stdout=stdout, close_fds=False)
    except OSError as error:
        raise ConfigError(f"cannot start {program[0]}: {error.strerror}.") from None
    try:
        code = child.wait()
    except KeyboardInterrupt:
        _stop(child)
        code = -signal.SIGINT
    return code if code >= 0 else 128 - code


def _stop(child: "subprocess.Popen[bytes]") -> None:
    """Ends the program, gently at first. Ctrl-C has reached it too, but a signal to this process alone has not."""
    for stop in (signal.SIGTERM, signal.SIGKILL):
        with suppress(subprocess.TimeoutExpired, KeyboardInterrupt):
            child.wait(_GRACE_SECS)
        child.send_signal(stop)
    child.wait()
