"""Protocol buffers, read in place: a field's bytes are skipped until someone asks for them.

Google's parser copies the whole file, weights included, and refuses one over 2 GB.
"""

from collections.abc import Iterator
from mmap import mmap

from inferlap.graph.files import Corrupt

_MAX_DEPTH = 100
"""Of nested messages, as in Google's parser."""

_VARINT, _DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}


def _varint(content: mmap | bytes, at: int, end: int) -> tuple[int, int]:
    """A number, and the place after it."""
    value = shift = 0
    while at < end and shift < 70:
        byte = content[at]
        at += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, at
        shift += 7
    raise Corrupt("a number in it does not end")


def _encoded_varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _encoded_varint(value >> 7)


def encoded(number: int, value: int | bytes) -> bytes:
    """A field that holds a count, or a text or a message."""
    if isinstance(value, int):
        return _encoded_varint(number << 3 | _VARINT) + _encoded_varint(value)
    return _encoded_varint(number << 3 | _DELIMITED) + _encoded_varint(len(value)) + value


def _signed(value: int) -> int:
    return (value + 2**63) % 2**64 - 2**63


class Message:
    """Its accessors take a field's number. A missing field reads as empty or 0."""

    def __init__(self, content: mmap | bytes, start: int, end: int, depth: int = 0) -> None:
        if depth > _MAX_DEPTH:
            raise Corrupt(f"its parts are nested over {_MAX_DEPTH} deep")
        self._content, self._span, self._depth = content, slice(start, end), depth
        self._fields: dict[int, list[int | slice]] = {}
        at = start
        while at < end:
            key, at = _varint(content, at, end)
            number, kind = key >> 3, key & 7
            if not number or (kind not in (_VARINT, _DELIMITED) and kind not in _FIXED_BYTES):
                raise Corrupt(f"byte {at - 1} starts no protobuf field")
            value, at = (_FIXED_BYTES[kind], at) if kind in _FIXED_BYTES else _varint(content, at, end)
            self._fields.setdefault(number, []).append(value if kind == _VARINT else slice(at, at + value))
            if kind != _VARINT:
                at += value
        if at > end:
            raise Corrupt(f"a part of it lacks its last {at - end:,} bytes")

    def __contains__(self, number: int) -> bool:
        return number in self._fields

    def __bytes__(self) -> bytes:
        return self._content[self._span]

    def _spans(self, number: int) -> list[slice]:
        return [each for each in self._fields.get(number, ()) if isinstance(each, slice)]

    def messages(self, number: int) -> Iterator["Message"]:
        return (Message(self._content, span.start, span.stop, self._depth + 1) for span in self._spans(number))

    def message(self, number: int) -> "Message":
        return next(self.messages(number), None) or Message(b"", 0, 0)

    def texts(self, number: int) -> list[str]:
        return [self._content[span].decode(errors="replace") for span in self._spans(number)]

    def text(self, number: int) -> str:
        return (self.texts(number) or [""])[-1]

    def raw(self, number: int) -> bytes:
        """The bytes of a field, or of all its fixed-width numbers, packed or not."""
        return b"".join(self._content[span] for span in self._spans(number))

    def integers(self, number: int) -> list[int]:
        values = []
        for each in self._fields.get(number, ()):
            if isinstance(each, int):
                values.append(_signed(each))
                continue
            at = each.start
            while at < each.stop:
                value, at = _varint(self._content, at, each.stop)
                values.append(_signed(value))
        return values

    def integer(self, number: int) -> int:
        return (self.integers(number) or [0])[-1]
