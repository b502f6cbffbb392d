"""The sessions that a trial times on TVM, one for each way that its code can run."""

from inferlap.backend import Session, Setup
from inferlap_backends.tvm.formats import LIBRARY
from inferlap_backends.tvm.manifest import BuildManifest
from inferlap_backends.tvm.sessions.compiled import BoardSession, CompiledSession
from inferlap_backends.tvm.sessions.library import LibrarySession
from inferlap_backends.tvm.sessions.opencl import OpenCLSession


def open_session(setup: Setup) -> Session:
    """Opens the kind of session that suits the case's file and device."""
    if setup.format == LIBRARY.name:
        return LibrarySession(setup)
    assert setup.built is not None
    manifest = BuildManifest.load(setup.built)
    if manifest.plan is not None:
        return OpenCLSession(setup, setup.built, manifest, manifest.plan)
    return (BoardSession if setup.options["rpc"] else CompiledSession)(setup, setup.built, manifest)
