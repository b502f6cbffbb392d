"""Holds many rows of a table in little memory, until their cohort is stored."""

import pickle
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

_BATCH_ROWS = 500


class PackedRows:
    """Columns that grow a row at a time. All but the latest rows are compressed."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names = names
        self._packed: list[bytes] = []
        self._latest: list[tuple[object, ...]] = []

    def __len__(self) -> int:
        return len(self._packed) * _BATCH_ROWS + len(self._latest)

    def append(self, *row: object) -> None:
        if len(self._latest) == _BATCH_ROWS:
            self._packed.append(zlib.compress(pickle.dumps(self._latest)))
            self._latest = []
        self._latest.append(row)

    def batches(self) -> Iterator[dict[str, Sequence[Any]]]:
        """Yields the columns of some rows at a time."""
        for packed in (*self._packed, None):
            if rows := pickle.loads(zlib.decompress(packed)) if packed else self._latest:
                yield dict(zip(self._names, zip(*rows, strict=True), strict=True))

    def select(self, *names: str) -> Iterator[tuple[Any, ...]]:
        """Yields these columns' values in each row."""
        for batch in self.batches():
            yield from zip(*(batch[name] for name in names), strict=True)

    def values(self, name: str) -> Iterator[Any]:
        """Yields a column's values, without its nulls."""
        return (value for (value,) in self.select(name) if value is not None)
