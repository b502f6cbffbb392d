"""Reads YAML as plain data that remembers its lines. No tag is honoured, so a file cannot make an object."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml

from inferlap.errors import ConfigError
from inferlap.sweep.syntax.limits import MAX_DEPTH, MAX_FILE_BYTES, MAX_VALUES, TOO_DEEP

SHIPPED = Path(str(files("inferlap.conf")))
"""The config folder that is installed with inferlap."""
SUFFIXES = (".yaml", ".yml")

_WORDS = {"true": True, "false": False, "null": None}
_NUMBER = re.compile(r"-?\d{1,18}(\.\d+)?")
_BLOCK_VALUE = re.compile(r"^( *(?:- +)?(?:[\w.]+: +)?)([^\s\"'#].{0,1000})", re.MULTILINE)
# Text that was copied from a web page has no-break spaces in its indentation and after its colons.
_LAYOUT = re.compile(r"(?:^|(?<=[:,]))(?:[ \xa0]|-(?=[ \xa0]))+", re.MULTILINE)
_PACKAGE = re.compile(r"(?:\s*#.*\n)*?\s*# *@package +(\S+)")


@dataclass(frozen=True)
class Origin:
    """Where a value was written."""

    source: str
    folder: Path
    """The folder that the value's relative paths start from."""
    line: int | None = None

    @classmethod
    def file(cls, path: Path) -> "Origin":
        return cls(str(path), path.absolute().parent)

    def __str__(self) -> str:
        return f"{self.source}, line {self.line}" if self.line else self.source

    def at(self, line: int) -> "Origin":
        return Origin(self.source, self.folder, line)

    def error(self, message: str) -> ConfigError:
        return ConfigError(f"{self}: {message}")

    def of(self, mapping: Mapping[str, Any], key: str) -> "Origin":
        """Where a key of a mapping was written. A mapping that came from no file has this origin for all its keys."""
        return mapping.origins.get(key, self) if isinstance(mapping, YamlMapping) else self

    def path(self, text: str | Path) -> Path:
        """Makes a path absolute. `~` and variables are expanded unless a file has that very name. Links are kept."""
        literal = self.folder / text
        expanded = os.path.expanduser(os.path.expandvars(text))  # noqa: PTH111 (Path's raises for an unknown user)
        return Path(os.path.normpath(literal if os.path.lexists(literal) else self.folder / expanded))

    def holds(self, text: str) -> bool:
        """Whether a text is the path of something that exists, seen from this origin's folder."""
        return bool(text) and os.path.lexists(self.path(text))


class YamlMapping(dict[str, Any]):
    """A mapping from a YAML file, which knows the line of each of its keys."""

    def __init__(self) -> None:
        super().__init__()
        self.origins: dict[str, Origin] = {}
        self.package: str | None = None
        """Hydra's `# @package` header."""


def scalar(text: str) -> Any:
    """Types a word only where nothing is lost: `1.10`, `007` and `off` stay text until their key gives a type."""
    if match := _NUMBER.fullmatch(text):
        number = float(text) if match[1] else int(text)
        return number if str(number) == text else text
    return None if text.lower() == "null" else _WORDS.get(text, text)


def as_list(value: Any) -> list[Any]:
    """Wraps a single value in a list, since a config may give one value where a list is expected."""
    return value if isinstance(value, list) else [value]


def read(path: Path) -> YamlMapping:
    """Reads a YAML file that holds one mapping. Raises `ConfigError` with the line of any mistake."""
    origin = Origin.file(path)
    text = _LAYOUT.sub(lambda spaces: spaces[0].replace("\xa0", " "), _text(path, origin))
    try:
        document = _MappingBuilder(_quote_paths(text, origin), origin).document()
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, text, origin) from None
    if header := _PACKAGE.match(text[:1000]):
        document.package = header[1]
    return document


def _text(path: Path, origin: Origin) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None
    if len(data) > MAX_FILE_BYTES:
        raise origin.error(f"a config's limit is {MAX_FILE_BYTES >> 20} MiB. Name many models by a folder or a glob.")
    try:
        text: str = yaml.reader.Reader(data).prefix(len(data))
    except yaml.reader.ReaderError as error:
        line = data.count(b"\n", 0, error.position) + 1
        raise origin.at(line).error(f"{error.reason}. Save the file as UTF-8 text.") from None
    # The reader keeps the byte-order mark, and ends the text with a NUL.
    return re.sub(r"\r\n?", "\n", text.strip("\ufeff\0"))


def from_python(value: Any, depth: int = 0) -> Any:
    """Converts a Python caller's objects to the plain data that a file would give."""
    if depth > MAX_DEPTH:
        raise ConfigError(f"the sweep: {TOO_DEEP}")
    if isinstance(value, Mapping):
        return {str(key): from_python(each, depth + 1) for key, each in value.items()}
    if isinstance(value, list | tuple | range):
        return [from_python(each, depth + 1) for each in value[:MAX_VALUES]]
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _quote_paths(content: str, origin: Origin) -> str:
    """Quotes the paths that YAML would misread.

    It takes `*.onnx` for an alias, `[v2] a.onnx` for a list and `a #2.onnx` for a name with a comment.
    """

    def quote(line: re.Match[str]) -> str:
        whole = line[2].rstrip()
        for text in dict.fromkeys((whole, re.sub(r"\s+# .*", "", whole))):
            if re.fullmatch(r"\*\S*[./][^#]*", text) or (re.search(r"^[\[{&!@%]| #", text) and origin.holds(text)):
                return line[1] + json.dumps(text, ensure_ascii=False)
        return line[0]

    return _BLOCK_VALUE.sub(quote, content)


def _syntax_error(error: yaml.MarkedYAMLError, text: str, origin: Origin) -> ConfigError:
    lines = text.splitlines()
    marks = [mark.line for mark in (error.problem_mark, error.context_mark) if mark and mark.line < len(lines)]
    line = marks[0] if marks else len(lines) - 1
    where = origin.at(line + 1)
    if re.match(r" *-? *\t", lines[line]):
        return where.error("YAML forbids a tab in the indentation. Use spaces.")
    if lines[line].startswith("```"):
        return where.error("a Markdown fence is no part of YAML. Delete the ``` lines.")
    if "nesting" in str(error.problem):
        return where.error(TOO_DEEP)
    begun = f" {error.context} that begins on line {marks[1] + 1}" if len(set(marks)) == 2 else ""
    return where.error(
        f"not valid YAML: {error.problem}{begun}. "
        "Check the indentation and the brackets, and quote a value that holds any of []{}*#: itself."
    )


class _MappingBuilder:
    """Builds a file's mapping from the parser's events, so the limits apply before anything large or deep exists."""

    def __init__(self, text: str, origin: Origin) -> None:
        self._events: Iterator[Any] = yaml.parse(text, Loader=yaml.CSafeLoader)
        self._text, self._origin = text, origin
        self._anchors: dict[str, tuple[Any, int, int]] = {}
        self._values = 0
        self._deepest = 0

    def document(self) -> YamlMapping:
        found = None
        for event in self._events:
            if isinstance(event, yaml.NodeEvent) and (value := self._node(event, 0)) is not None:
                if found is not None:
                    raise self._at(event).error("a second YAML document starts here. Keep one sweep to a file.")
                if not isinstance(value, YamlMapping):
                    raise self._at(event).error("expected keys and values, such as `model: a.tflite`.")
                found = value
        return found or YamlMapping()

    def _at(self, event: Any) -> Origin:
        return self._origin.at(event.start_mark.line + 1)

    def _count(self, event: Any, values: int, depth: int) -> None:
        self._values += values
        self._deepest = max(self._deepest, depth)
        if self._values > MAX_VALUES:
            raise self._at(event).error(f"with its aliases expanded, this passes the limit of {MAX_VALUES:,} values.")
        if depth > MAX_DEPTH:
            raise self._at(event).error(TOO_DEEP)

    def _node(self, event: Any, depth: int) -> Any:
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise self._at(event).error(f"no &{event.anchor} ends above *{event.anchor}. If it is text, quote it.")
            value, values, height = self._anchors[event.anchor]
            self._count(event, values, depth + height)
            return value
        if event.tag and not re.fullmatch(r"tag:yaml.org,2002:(str|int|float|bool|null|seq|map)", event.tag):
            raise self._at(event).error(f"the YAML tag {event.tag} is not allowed. If it is text, quote it.")
        before, deepest, self._deepest = self._values, self._deepest, 0
        # A long text counts for more, since aliases could repeat it without end.
        self._count(event, 1 + len(getattr(event, "value", "")) // 100, depth)
        if isinstance(event, yaml.ScalarEvent):
            value = self._scalar(event)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self._node(each, depth + 1) for each in self._until(yaml.SequenceEndEvent)]
        else:
            value = self._mapping(depth + 1)
        if event.anchor:
            self._anchors[event.anchor] = (value, self._values - before, self._deepest - depth)
        self._deepest = max(self._deepest, deepest)
        return value

    def _scalar(self, event: Any) -> Any:
        if "\0" in event.value:
            raise self._at(event).error("a value cannot hold a NUL character.")
        if event.style or event.tag == "tag:yaml.org,2002:str":
            return event.value
        return None if event.value in ("", "~") else scalar(event.value)

    def _until(self, end: type) -> Iterator[Any]:
        while not isinstance(event := next(self._events), end):
            yield event

    def _mapping(self, depth: int) -> YamlMapping:
        mapping, merged = YamlMapping(), []
        for event in self._until(yaml.MappingEndEvent):
            if not isinstance(event, yaml.ScalarEvent):
                raise self._at(event).error("a key must be plain text. Quote a value that starts with { or [.")
            key, value_event = event.value.strip(), next(self._events)
            assert event.end_mark
            # Within braces, YAML takes the `1` of `{GPUS: 0,1}` and all of `{commit:abc}` for keys without a value.
            if ":" not in self._text[event.end_mark.index : value_event.start_mark.index]:
                raise self._at(event).error(
                    f"{key} is ambiguous within braces. Write `KEY: VALUE` with a space, "
                    "a list in [brackets], and a text with commas in quotes."
                )
            value = self._node(value_event, depth)
            if key == "<<":
                merged += [(each, event) for each in as_list(value)]
            elif key in mapping:
                raise self._at(event).error(f"duplicate key {key}: line {mapping.origins[key].line} has it too.")
            else:
                mapping[key], mapping.origins[key] = value, self._at(event)
        for other, event in merged:
            if not isinstance(other, YamlMapping):
                raise self._at(event).error("<< merges mappings only.")
            for key in other:
                if key not in mapping:
                    mapping[key], mapping.origins[key] = other[key], other.origins[key]
        return mapping
