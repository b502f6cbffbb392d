"""Protocol buffers, read in place: a field's bytes are skipped until someone asks for them.

Google's parser copies the whole file, weights included, and refuses one over 2 GB.
"""

from collections.abc import Callable, Iterator, Mapping
from mmap import mmap

from inferlap.graph.files import Corrupt

_MAX_DEPTH = 100
"""How deep messages may be nested, as in Google's parser."""

_VARINT, _DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}
_KINDS = frozenset({_VARINT, _DELIMITED, *_FIXED_BYTES})

_SEARCHED_BYTES = 4096
"""A longer message is parsed rather than searched, because a search would read its weights from the disk."""


def _varint(content: mmap | bytes, at: int, end: int) -> tuple[int, int]:
    """Decodes the number at `at`, and gives the place after it too."""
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
    """The bytes of one field, whose value is a count, or the bytes of a text or a message."""
    if isinstance(value, int):
        return _encoded_varint(number << 3 | _VARINT) + _encoded_varint(value)
    return _encoded_varint(number << 3 | _DELIMITED) + _encoded_varint(len(value)) + value


def _signed(value: int) -> int:
    return (value + 2**63) % 2**64 - 2**63


class Message:
    """One protocol buffer message within a file. Its accessors take a field's number; a missing field is empty or 0."""

    __slots__ = ("_content", "_depth", "_numbers", "_span", "_spans")

    def __init__(self, content: mmap | bytes, start: int, end: int, depth: int = 0) -> None:
        if depth > _MAX_DEPTH:
            raise Corrupt(f"its parts are nested over {_MAX_DEPTH} deep")
        numbers: dict[int, list[int]] = {}
        spans: dict[int, list[slice]] = {}
        at = start
        while at < end:
            # Nearly every field starts with a key and a length or a number of one byte each, which need no decoding.
            if (key := content[at]) < 0x80:
                at += 1
            else:
                key, at = _varint(content, at, end)
            number, kind = key >> 3, key & 7
            if not number or kind not in _KINDS:
                raise Corrupt(f"byte {at - 1} starts no protobuf field")
            if kind in _FIXED_BYTES:
                value = _FIXED_BYTES[kind]
            elif at < end and (value := content[at]) < 0x80:
                at += 1
            else:
                value, at = _varint(content, at, end)
            if kind == _VARINT:
                numbers.setdefault(number, []).append(value if value < 2**63 else _signed(value))
            else:
                spans.setdefault(number, []).append(slice(at, at + value))
                at += value
        if at > end:
            raise Corrupt(f"a part of it lacks its last {at - end:,} bytes")
        self._content, self._span, self._depth = content, slice(start, end), depth
        self._numbers, self._spans = numbers, spans

    def __contains__(self, number: int) -> bool:
        return number in self._spans or number in self._numbers

    def __bytes__(self) -> bytes:
        return self._content[self._span]

    def messages(self, number: int, needle: bytes = b"") -> Iterator["Message"]:
        """The messages of a repeated field. With a `needle`, short ones whose bytes lack it are skipped unparsed."""
        content = self._content
        for span in self._spans.get(number, ()):
            if not needle or span.stop - span.start > _SEARCHED_BYTES or needle in content[span]:
                yield Message(content, span.start, span.stop, self._depth + 1)

    def message(self, number: int) -> "Message":
        return next(self.messages(number), None) or Message(b"", 0, 0)

    def edited(self, edits: Mapping[int, Callable[["Message"], bytes] | None]) -> bytes:
        """The message's bytes, with the messages of these fields replaced, or left out for None.

        It must have no field of fixed width.
        """
        fields = [encoded(number, value % 2**64) for number, values in self._numbers.items() for value in values]
        for number, spans in self._spans.items():
            if number not in edits:
                fields += (encoded(number, self._content[span]) for span in spans)
            elif edit := edits[number]:
                fields += (encoded(number, edit(each)) for each in self.messages(number))
        return b"".join(fields)

    def texts(self, number: int) -> list[str]:
        return [self._content[span].decode("utf-8", "replace") for span in self._spans.get(number, ())]

    def text(self, number: int) -> str:
        return self._content[self._spans[number][-1]].decode("utf-8", "replace") if number in self._spans else ""

    def raw(self, number: int) -> bytes:
        """The bytes of a field, or of all its fixed-width numbers, packed or not."""
        return b"".join([self._content[span] for span in self._spans.get(number, ())])

    def integers(self, number: int) -> list[int]:
        """The values of a repeated field of integers, which a writer either lists one by one or packs."""
        values = list(self._numbers.get(number, ()))
        for span in self._spans.get(number, ()):
            at = span.start
            while at < span.stop:
                value, at = _varint(self._content, at, span.stop)
                values.append(_signed(value))
        return values

    def integer(self, number: int) -> int:
        return (self.integers(number) or [0])[-1]
