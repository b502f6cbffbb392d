"""A round's request and its events as lines of JSON, for a target at the other end of a pipe.

Nothing here is a pickle. Reading an event makes only dataclasses of the packages that the reader names, and imports
nothing, so a target cannot run code on the node.
"""

import base64
import dataclasses
import json
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from inferlap.target.rounds import Round, RoundEvent

_KIND = "$"


def frame(value: Round | RoundEvent) -> bytes:
    """The value as one line."""
    return json.dumps(_plain(value), separators=(",", ":")).encode() + b"\n"


def read_request(line: bytes) -> Round:
    """On the target, which trusts its node: it imports the modules of the programs and backends that are named."""
    request: Round = json.loads(line, object_hook=_decoder(lambda module, name: getattr(import_module(module), name)))
    return request


def read_events(lines: Iterable[bytes], packages: Collection[str] = ("inferlap",)) -> Iterator[RoundEvent]:
    """On the node. A line that was cut off ends the events, and the missing receipt then shows it."""

    def find(module: str, name: str) -> Any:
        found = getattr(sys.modules.get(module), name, None)
        if not dataclasses.is_dataclass(found) or found.__module__.partition(".")[0] not in packages:
            raise ValueError(f"The target sent a {module}.{name}, which is no part of a round.")
        return found

    return (json.loads(line, object_hook=_decoder(find)) for line in lines if line.endswith(b"\n"))


def _plain(value: Any) -> Any:
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, type):
        return {_KIND: "class", "of": [value.__module__, value.__qualname__]}
    if dataclasses.is_dataclass(value):
        fields = [[each.name, _plain(getattr(value, each.name))] for each in dataclasses.fields(value)]
        return {_KIND: "instance", "of": [_plain(type(value)), fields]}
    if isinstance(value, Mapping):
        return {_KIND: "dict", "of": [[_plain(key), _plain(each)] for key, each in value.items()]}
    if isinstance(value, tuple):
        return {_KIND: "tuple", "of": list(map(_plain, value))}
    if isinstance(value, Path):
        return {_KIND: "path", "of": str(value)}
    if isinstance(value, bytes):
        return {_KIND: "bytes", "of": base64.b64encode(value).decode()}
    if isinstance(value, np.ndarray):
        content = value.ravel().tolist() if value.dtype.hasobject else value.tobytes()
        return {_KIND: "array", "of": [_plain(content), value.dtype.str, value.shape]}
    return _plain(value.item()) if isinstance(value, np.generic) else list(map(_plain, value))


def _decoder(find_class: Callable[[str, str], Any]) -> Callable[[dict[str, Any]], Any]:
    makers: dict[str, Callable[[Any], Any]] = {
        "class": lambda parts: find_class(*parts),
        "instance": lambda parts: parts[0](**dict(parts[1])),
        "dict": dict,
        "tuple": tuple,
        "path": Path,
        "bytes": base64.b64decode,
        "array": lambda parts: _array(*parts),
    }
    return lambda tagged: makers[tagged[_KIND]](tagged["of"])


def _array(content: bytes | list[Any], dtype: str, shape: list[int]) -> Any:
    return (np.frombuffer(content, dtype) if isinstance(content, bytes) else np.array(content, dtype)).reshape(shape)
