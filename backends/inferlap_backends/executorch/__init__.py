"""The backend for ExecuTorch, and its format."""

from collections.abc import Sequence
from pathlib import Path

from inferlap.backend import Backend, Session, Setup
from inferlap.graph import Format


def data_files(path: Path) -> Sequence[str]:
    """The file beside a program in which it keeps its weights, if there is one."""
    data = path.with_suffix(".ptd")
    return [data.name] if data.is_file() else []


PROGRAM = Format("pte", "an ExecuTorch program", (".pte",), (4, b"ET12"), companions=data_files)


class ExecuTorch(Backend):
    """Runs one method of a .pte file, on the kernels and delegates that it was exported for."""

    formats = default_for = (PROGRAM,)
    preload = ("executorch", "torch", "inferlap_backends.executorch.session")
    install_hint = "Install it with: pip install 'inferlap[executorch]'"

    def open(self, setup: Setup) -> Session:
        from inferlap_backends.executorch.session import ExecuTorchSession

        return ExecuTorchSession(setup)
