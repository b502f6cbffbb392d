"""Reaches a device, and chooses the program that runs the rounds there."""

from collections.abc import Collection

from inferlap.errors import Unsupported
from inferlap.job import TargetSpec
from inferlap.remote import python
from inferlap.remote.base import RemoteTarget, Visit
from inferlap.remote.devices import Device
from inferlap.remote.native.target import NativeTarget
from inferlap.remote.storage import Storage


def open_target(spec: TargetSpec, device: Device, packages: Collection[str]) -> RemoteTarget:
    """Raises `TargetLost` if the device cannot be reached, and `Unsupported` if nothing can be measured on it.

    `packages` are those that hold the backends, loops and passes which will be used.
    """
    shell = device.shell()
    try:
        visit = Visit(spec, spec.name or device.name, shell, Storage(device, shell, spec.workdir))
        if device.may_have_python and not spec.library and (found := python.interpreter(visit)):
            return python.PythonTarget(visit, found, packages)
        if spec.python and device.may_have_python and not spec.library:
            raise Unsupported(f"target.python={spec.python} is no Python of version 3.10 or later there.")
        return NativeTarget(visit)
    except BaseException:
        shell.close()
        raise
