"""Finds the device that TVM's own runtime computes on, on this node or on a board."""

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import tvm
from tvm import rpc

from inferlap.backend import ModelError, Setup, Unsupported
from inferlap_backends.common import blamed

KINDS = {"cpu": "cpu", "gpu_hidden": "cpu", "opencl": "opencl", "gpu": "cuda"}
"""TVM's name for each device."""
_BIG_CORES = 1


@dataclass(frozen=True)
class ComputeDevice:
    """A device, and the connection through which it is reached if it is a board's."""

    kind: str
    device: Any
    board: Any = None
    address: str | None = None
    _uploaded: list[str] = field(default_factory=list)

    @property
    def name(self) -> str:
        return "CPU" if self.kind == "cpu" else f"{self.device.device_name} ({self.kind})"

    def load(self, library: Path) -> Any:
        """Loads a compiled library, and first uploads it if the device is a board's."""
        if self.board is None:
            return tvm.runtime.load_module(str(library))
        self.board.upload(str(library))
        self._uploaded.append(library.name)
        return self.board.load_module(library.name)

    def close(self) -> None:
        """Removes the uploaded files from a board and ends the session, so that its server can take the next one."""
        if self.board is None:
            return
        with suppress(RuntimeError):  # A board that has gone away has nothing left to give back.
            for name in self._uploaded:
                self.board.remove(name)
        self.board._sess["CloseRPCConnection"]()  # `RPCSession` has no public way to end.

    @contextmanager
    def closed_on_error(self) -> Iterator[None]:
        """Closes the device if opening a model fails, since no session is then left to do it."""
        try:
            yield
        except BaseException:
            self.close()
            raise

    def start_threads(self, count: int) -> int:
        """Sizes the pool, and returns the number of threads that it really has."""
        if self.board is None:
            # It is read when the pool starts, so that one fork server can serve every count.
            os.environ["TVM_NUM_THREADS"] = str(count)
        function = tvm.get_global_func if self.board is None else self.board.get_function
        # Without an explicit count, the pool uses no more threads than there are cores of the fastest kind.
        function("runtime.config_threadpool")(_BIG_CORES, count)
        return int(function("runtime.NumThreads")())


def find(setup: Setup) -> ComputeDevice:
    """Returns the case's device, and connects to its board if it has one. Raises `Unsupported` if it is missing."""
    kind = KINDS[setup.device]
    if address := setup.options["rpc"]:
        board = _connect(address)
        place = ComputeDevice(kind, board.device(kind), board, address)
        if not place.device.exist:
            place.close()
            raise Unsupported(f"The RPC server at {address} has no {kind} device, or was built without that runtime.")
        return place
    if kind == "cuda" and not tvm.runtime.enabled(kind):
        raise Unsupported(f"TVM cannot use a GPU here: {_missing_for_cuda()}. Use device=cpu or device=opencl.")
    if not tvm.runtime.enabled(kind):
        raise Unsupported(
            f"This build of TVM {tvm.__version__} has no OpenCL runtime, which a library compiled for OpenCL needs. "
            "Build TVM with USE_OPENCL=ON, or give the model's .onnx, .tflite or .pt2 file, which runs without it."
        )
    device = tvm.device(kind, _native_index(setup) if kind == "opencl" else 0)
    if not device.exist:
        raise Unsupported(f"TVM's {kind} runtime finds no device with the number {device.index}.")
    return ComputeDevice(kind, device)


def _connect(address: str) -> Any:
    host, _, port = address.rpartition(":")
    if not host or not port.isdecimal() or not 0 < int(port) < 2**16:
        raise ModelError(f"backend.rpc={address} is not HOST:PORT, as in backend.rpc=192.168.1.20:9090.")
    advice = "Start one on the board with: python -m tvm.exec.rpc_server --host ADDRESS --port PORT"
    with blamed(f"No TVM RPC server answers at {address}", Unsupported, advice):
        return rpc.connect(host.strip("[]"), int(port))


def _native_index(setup: Setup) -> int:
    device = setup.options["opencl_device"]
    if setup.options["opencl_platform"] is not None or isinstance(device, str):
        raise Unsupported("TVM's own OpenCL runtime chooses the platform, and takes backend.opencl_device as a number.")
    return device or 0


def _missing_for_cuda() -> str:
    """Returns why TVM's CUDA runtime did not load, which TVM itself hides."""
    runtime = Path(tvm.__file__).with_name("lib") / "libtvm_runtime_cuda.so"
    if not runtime.exists():
        return "this build has no CUDA runtime"
    try:
        ctypes.CDLL(str(runtime))
    except OSError as error:
        return f"its CUDA runtime needs an NVIDIA driver and the CUDA libraries ({error})"
    return "its CUDA runtime did not register itself"
