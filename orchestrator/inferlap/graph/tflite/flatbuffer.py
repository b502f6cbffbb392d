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
_uint32, _int32, _uint16 = (_NUMBERS[code].unpack_from for code in "IiH")
"""These check that a number ends within the file, but take a negative place as counted from its end."""


def span(content: mmap, start: int, size_bytes: int) -> slice:
    """The slice of that many bytes from `start`. Raises `Corrupt` if it leaves the file."""
    if not 0 <= start <= start + size_bytes <= len(content):
        raise _outside(content)
    return slice(start, start + size_bytes)


def _outside(content: mmap) -> Corrupt:
    return Corrupt(f"it has {len(content):,} bytes, but refers to bytes outside them")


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
        try:
            self._at = at = pointer + _uint32(content, pointer)[0]
            layout = at - _int32(content, at)[0]
            end = layout + _uint16(content, layout)[0]
        except struct.error:
            raise _outside(content) from None
        if layout < 0 or end > len(content):
            raise _outside(content)
        self._offsets = _field_offsets(content[layout + 4 : min(end, layout + 4 + 2 * _MAX_FIELDS)])

    def __contains__(self, slot: int) -> bool:
        return bool(self._offsets[slot])

    def blob(self, slot: int, item_bytes: int = 1) -> slice:
        """Where the items of a vector lie in the file."""
        if not (offset := self._offsets[slot]):
            return slice(0, 0)
        content, pointer = self.content, self._at + offset
        try:
            at = pointer + _uint32(content, pointer)[0]
            return span(content, at + _OFFSET_BYTES, _uint32(content, at)[0] * item_bytes)
        except struct.error:
            raise _outside(content) from None

    def number(self, slot: int, code: str) -> int:
        if not (offset := self._offsets[slot]):
            return 0
        try:
            value: int = _NUMBERS[code].unpack_from(self.content, self._at + offset)[0]
        except struct.error:
            raise _outside(self.content) from None
        return value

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

    def texts(self, slot: int) -> list[str]:
        items, content = self.blob(slot, _OFFSET_BYTES), self.content
        starts = (pointer + _uint32(content, pointer)[0] for pointer in range(items.start, items.stop, _OFFSET_BYTES))
        spans = (span(content, at + _OFFSET_BYTES, int.from_bytes(content[at : at + 4], "little")) for at in starts)
        return [content[each].decode("utf-8", "replace") for each in spans]

    def table(self, slot: int) -> "FlatTable | None":
        return FlatTable(self.content, self._at + offset) if (offset := self._offsets[slot]) else None

    def tables(self, slot: int) -> Sequence["FlatTable"]:
        items = self.blob(slot, _OFFSET_BYTES)
        return [FlatTable(self.content, pointer) for pointer in range(items.start, items.stop, _OFFSET_BYTES)]
