"""The two kinds of model file that only TVM runs."""

from importlib.util import find_spec
from pathlib import Path

from inferlap.backend import Unsupported
from inferlap.graph import Format, Graph, InputRequest


def require_torch() -> None:
    if find_spec("torch") is None:
        raise Unsupported("A .pt2 file is read with PyTorch, which is not installed: pip install 'inferlap[torch]'")


def _read_exported_program(path: Path, request: InputRequest) -> Graph:
    require_torch()
    from inferlap_backends.tvm import pytorch

    return pytorch.graph(pytorch.load(path), request)


EXPORTED_PROGRAM = Format("pt2", "a PyTorch exported program", (".pt2",), read=_read_exported_program)
LIBRARY = Format("tvm-library", "a library compiled by TVM", (".so",))
