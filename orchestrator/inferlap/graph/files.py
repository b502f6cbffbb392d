"""Opens a model file without loading it, and names what is wrong with one that cannot be read."""

import mmap
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from inferlap.errors import DamagedModel, ModelError

ONNX_TITLE, TFLITE_TITLE = "an ONNX model", "a TensorFlow Lite model"
ORT_TITLE = "a model in ONNX Runtime's own format"
TFLITE_MAGIC, ORT_MAGIC = b"TFL3", b"ORTM"
"""Bytes 4 to 8 of every .tflite file, and of every .ort file."""
_LFS_POINTER = b"version https://git-lfs"


class Corrupt(Exception):
    """A reader raises this where the bytes break the format's rules. The message completes "it is damaged: ..."."""


@contextmanager
def mapped(path: Path, title: str) -> Iterator[mmap.mmap]:
    """Maps a file into memory, so that only the bytes that are touched are read.

    A `Corrupt` raised inside becomes a `DamagedModel` that names the file. `title` is a `Format.title`.
    """
    if not path.stat().st_size:
        raise ModelError(f"{path.name} is empty. Download or export it again.")
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        if content[: len(_LFS_POINTER)] == _LFS_POINTER:
            raise ModelError(f"{path.name} is a Git LFS pointer, not the model. Fetch the model with `git lfs pull`.")
        try:
            yield content
        except Corrupt as error:
            raise DamagedModel(
                f"{path.name} is cut short, damaged, or not {title}: {error}. Download or export it again."
            ) from None
