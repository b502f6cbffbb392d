"""FlatBuffers, read in place, with every offset checked: the format's own library trusts the file."""

import struct
from collections.abc import Sequence
from functools import lru_cache
from mmap import mmap

from inferlap.graph.files import Corrupt

_MAX_FIELDS = 32
"""No table of the schema has more fields, and a damaged count must not cost time."""
_NUMBERS = {code: struct.Struct(f"<{code}") for code in "bBHiIqQ"}
_OFFSET_BYTES = 4


def span(content: mmap, start: int, size_bytes: int) -> slice:
    """The slice of that many bytes from `start`. Raises `Corrupt` if it leaves the file."""
    if not 0 <= start <= start + size_bytes <= len(content):
        raise _outside(content, start + size_bytes)
    return slice(start, start + size_bytes)


def _outside(content: mmap, end: int) -> Corrupt:
    return Corrupt(f"it has {len(content):,} bytes, but refers to byte {end:,}")


def _number(content: mmap, code: str, at: int) -> int:
    """The number at a place that is not negative: `struct` checks only the file's end."""
    try:
        value: int = _NUMBERS[code].unpack_from(content, at)[0]
    except struct.error:
        raise _outside(content, at + _NUMBERS[code].size) from None
    return value


@lru_cache(maxsize=256)
def _field_offsets(layout: bytes) -> tuple[int, ...]:
    """Where each field lies in a table, or 0 if it is absent. Thousands of tables share a few layouts."""
    return struct.unpack(f"<{_MAX_FIELDS}H", layout.ljust(2 * _MAX_FIELDS, b"\0"))


class FlatTable:
    """One table within a flatbuffer. Its accessors take a field's slot in the schema; a missing field is empty or 0.

    A number's type is given as `struct`'s code for it.
    """

    __slots__ = ("_at", "_offsets", "content")

    def __init__(self, content: mmap, pointer: int = 0) -> None:
        self.content = content
        self._at = at = pointer + _number(content, "I", pointer)
        if (layout := at - _number(content, "i", at)) < 0:
            raise _outside(content, layout)
        fields = _number(content, "H", layout) // 2 - 2
        self._offsets = _field_offsets(content[span(content, layout + 4, 2 * min(max(fields, 0), _MAX_FIELDS))])

    def __contains__(self, slot: int) -> bool:
        return bool(self._offsets[slot])

    def blob(self, slot: int, item_bytes: int = 1) -> slice:
        """Where the items of a vector lie in the file."""
        if not (offset := self._offsets[slot]):
            return slice(0, 0)
        content, pointer = self.content, self._at + offset
        at = pointer + _number(content, "I", pointer)
        return span(content, at + _OFFSET_BYTES, _number(content, "I", at) * item_bytes)

    def number(self, slot: int, code: str) -> int:
        return _number(self.content, code, self._at + offset) if (offset := self._offsets[slot]) else 0

    def numbers(self, slot: int, code: str = "i", limit: int = 65_536) -> tuple[int, ...]:
        if not self._offsets[slot]:
            return ()
        item_bytes = _NUMBERS[code].size
        items = self.blob(slot, item_bytes)
        if (count := (items.stop - items.start) // item_bytes) > limit:
            raise Corrupt(f"it has a list of {count:,} numbers where at most {limit:,} belong")
        return struct.unpack_from(f"<{count}{code}", self.content, items.start)

    def text(self, slot: int) -> str:
        return self.content[self.blob(slot)].decode("utf-8", "replace")

    def table(self, slot: int) -> "FlatTable | None":
        return FlatTable(self.content, self._at + offset) if (offset := self._offsets[slot]) else None

    def tables(self, slot: int) -> Sequence["FlatTable"]:
        items = self.blob(slot, _OFFSET_BYTES)
        return [FlatTable(self.content, pointer) for pointer in range(items.start, items.stop, _OFFSET_BYTES)]
