"""Reads the arrays of an .npz or .npy file one row at a time, so that its size does not show in the memory."""

import math
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any, Self

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from inferlap.errors import ModelError

LABELS = "labels"


class _Stack:
    """One array, whose first axis counts the examples."""

    def __init__(self, name: str, file: IO[bytes]) -> None:
        read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        self.shape, self._by_column, self._dtype = read_header(file)
        self._file = file
        if self._dtype.hasobject or not self.shape:
            raise ValueError(f"{name} is no array of numbers or text with a row for each example")

    def whole(self) -> NDArray[Any]:
        return np.frombuffer(self._file.read(), self._dtype).reshape(self.shape, order="F" if self._by_column else "C")

    def rows(self) -> Iterator[NDArray[Any]]:
        if self._by_column:  # In Fortran's order, each row is spread over the whole file.
            yield from self.whole()
            return
        row_bytes = math.prod(self.shape[1:]) * self._dtype.itemsize
        for _ in range(self.shape[0]):
            yield np.frombuffer(self._file.read(row_bytes), self._dtype).reshape(self.shape[1:])


class StackedExamples:
    """An open file of examples. Opening raises `ModelError` if it is not one. Its labels or rows can be read once."""

    def __init__(self, path: Path) -> None:
        with ExitStack() as opened:
            try:
                files: dict[str, IO[bytes]]
                if path.suffix.lower() == ".npy":
                    files = {path.stem: opened.enter_context(path.open("rb"))}
                else:
                    archive = opened.enter_context(zipfile.ZipFile(path))
                    files = {
                        each.removesuffix(".npy"): opened.enter_context(archive.open(each))
                        for each in archive.namelist()
                    }
                self._stacks = {name: _Stack(name, file) for name, file in files.items()}
            except (ValueError, OSError, zipfile.BadZipFile) as error:
                raise ModelError(f"{path.name} cannot be read as numpy arrays: {error}.") from None
            lengths = {name: each.shape[0] for name, each in self._stacks.items()}
            if len(set(lengths.values())) != 1 or lengths.keys() == {LABELS}:
                listed = ", ".join(f"{length:,} in {name}" for name, length in lengths.items()) or "no array"
                raise ModelError(f"{path.name} needs a row for each example in each input's array, but has {listed}.")
            self.count = max(lengths.values())
            self._opened = opened.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._opened.close()

    def labels(self) -> NDArray[Any] | None:
        return self._stacks[LABELS].whole() if LABELS in self._stacks else None

    def rows(self) -> Iterator[dict[str, NDArray[Any]]]:
        inputs = {name: each.rows() for name, each in self._stacks.items() if name != LABELS}
        return (dict(zip(inputs, row, strict=True)) for row in zip(*inputs.values(), strict=True))
