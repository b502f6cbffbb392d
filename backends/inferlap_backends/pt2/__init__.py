"""The .pt2 format, which `torch.export.save` writes. PyTorch is imported only when a file is read."""

from importlib.util import find_spec
from pathlib import Path

from inferlap.backend import Unsupported
from inferlap.graph import Format, Graph, InputRequest


def require_torch() -> None:
    """Raises `Unsupported` if PyTorch is not installed. Call it before importing `reader`."""
    if find_spec("torch") is None:
        raise Unsupported("A .pt2 file is read with PyTorch, which is not installed: pip install 'inferlap[torch]'")


def _read(path: Path, request: InputRequest) -> Graph:
    require_torch()
    from inferlap_backends.pt2 import reader

    return reader.graph(reader.load_decomposed(path), request)


EXPORTED_PROGRAM = Format("pt2", "a PyTorch exported program", (".pt2",), read=_read)
