"""The backend for PyTorch itself."""

from inferlap.backend import Backend, Session, Setup
from inferlap_backends.pt2 import EXPORTED_PROGRAM


class PyTorch(Backend):
    """Runs an exported program operator by operator, uncompiled: the baseline that other runtimes improve on."""

    formats = (EXPORTED_PROGRAM,)
    preload = ("torch", "inferlap_backends.pytorch.internals", "inferlap_backends.pytorch.session")
    install_hint = "Install it with: pip install 'inferlap[pytorch]'"

    def open(self, setup: Setup) -> Session:
        from inferlap_backends.pytorch.session import PyTorchSession

        return PyTorchSession(setup)
