"""FlatBuffers, read in place, with every offset checked: the format's own library trusts the file."""

import struct
from collections.abc import Sequence
from mmap import mmap
from typing import Any

from inferlap.graph.files import Corrupt


def span(content: mmap, start: int, size_bytes: int) -> slice:
    if not 0 <= start <= start + size_bytes <= len(content):
        raise Corrupt(f"it has {len(content):,} bytes, but refers to byte {start + size_bytes:,}")
    return slice(start, start + size_bytes)


def _unpack(content: mmap, code: str, at: int, count: int = 1) -> tuple[Any, ...]:
    span(content, at, count * struct.calcsize(code))
    return struct.unpack_from(f"<{count}{code}", content, at)


class FlatTable:
    """Its accessors take a field's place in the schema, and `struct`'s code for a number's type."""

    def __init__(self, content: mmap, pointer: int = 0) -> None:
        self.content = content
        self._at = pointer + _unpack(content, "I", pointer)[0]
        layout = self._at - _unpack(content, "i", self._at)[0]
        # No table of the schema has more fields, and a damaged count must not cost time.
        self._offsets = _unpack(content, "H", layout + 4, min(max(_unpack(content, "H", layout)[0] // 2 - 2, 0), 32))

    def _field(self, slot: int) -> int | None:
        return int(self._at + self._offsets[slot]) if slot < len(self._offsets) and self._offsets[slot] else None

    def __contains__(self, slot: int) -> bool:
        return self._field(slot) is not None

    def _vector(self, slot: int, item_bytes: int) -> range:
        """Where each item starts."""
        if (pointer := self._field(slot)) is None:
            return range(0)
        at = pointer + _unpack(self.content, "I", pointer)[0]
        items = span(self.content, at + 4, _unpack(self.content, "I", at)[0] * item_bytes)
        return range(items.start, items.stop, item_bytes)

    def number(self, slot: int, code: str) -> int:
        return 0 if (at := self._field(slot)) is None else int(_unpack(self.content, code, at)[0])

    def numbers(self, slot: int, code: str = "i", limit: int = 65_536) -> tuple[int, ...]:
        items = self._vector(slot, struct.calcsize(code))
        if len(items) > limit:
            raise Corrupt(f"it has a list of {len(items):,} numbers where at most {limit:,} belong")
        return _unpack(self.content, code, items.start, len(items))

    def blob(self, slot: int) -> slice:
        items = self._vector(slot, 1)
        return slice(items.start, items.stop)

    def text(self, slot: int) -> str:
        return self.content[self.blob(slot)].decode(errors="replace")

    def table(self, slot: int) -> "FlatTable | None":
        return None if (pointer := self._field(slot)) is None else FlatTable(self.content, pointer)

    def tables(self, slot: int) -> Sequence["FlatTable"]:
        return [FlatTable(self.content, pointer) for pointer in self._vector(slot, 4)]
