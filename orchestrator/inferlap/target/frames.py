"""Requests and replies as lines of JSON, for a target at the other end of a pipe.

Nothing here is a pickle. Reading a reply makes only dataclasses of the packages that the reader names, so a target
cannot run code of its own on the node.
"""

import base64
import dataclasses
import json
import re
from collections.abc import Callable, Collection, Mapping, Set
from importlib import import_module
from pathlib import Path
from types import BuiltinFunctionType, FunctionType
from typing import Any

# numpy is imported only for an array, so that a board can start its fork servers sooner.
_KIND = "$"


def frame(value: object) -> bytes:
    """The value as one line."""
    return json.dumps(_plain(value), separators=(",", ":")).encode() + b"\n"


def read_request(line: bytes) -> Any:
    """On the target, which trusts its node: it imports the modules of whatever is named."""
    return json.loads(line, object_hook=_decoder(lambda module, name: getattr(import_module(module), name)))


def read_reply(line: bytes, packages: Collection[str] = ("inferlap",)) -> Any:
    """On the node. Raises `ValueError` for anything but plain data and the dataclasses of these packages."""

    def find(module: str, name: str) -> Any:
        is_ours = module.partition(".")[0] in packages and not re.search(r"\b__", module)
        found = getattr(import_module(module), name, None) if is_ours else None
        if not dataclasses.is_dataclass(found) or found.__module__ != module:
            raise ValueError(f"The target sent a {module}.{name}, which is no part of a round.")
        return found

    return json.loads(line, object_hook=_decoder(find))


def _plain(value: Any) -> Any:
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, type | FunctionType | BuiltinFunctionType):
        return {_KIND: "named", "of": [value.__module__, value.__qualname__]}
    if dataclasses.is_dataclass(value):
        fields = [[each.name, _plain(getattr(value, each.name))] for each in dataclasses.fields(value)]
        return {_KIND: "instance", "of": [_plain(type(value)), fields]}
    if isinstance(value, Mapping):
        return {_KIND: "dict", "of": [[_plain(key), _plain(each)] for key, each in value.items()]}
    if isinstance(value, tuple):
        return {_KIND: "tuple", "of": list(map(_plain, value))}
    if isinstance(value, Set):
        return {_KIND: "set", "of": list(map(_plain, value))}
    if isinstance(value, Path):
        return {_KIND: "path", "of": str(value)}
    if isinstance(value, bytes):
        return {_KIND: "bytes", "of": base64.b64encode(value).decode()}
    if not hasattr(value, "dtype"):
        return list(map(_plain, value))
    import numpy as np

    if isinstance(value, np.ndarray):
        content = value.ravel().tolist() if value.dtype.hasobject else value.tobytes()
        return {_KIND: "array", "of": [_plain(content), value.dtype.str, value.shape]}
    return _plain(value.item())


def _decoder(find_class: Callable[[str, str], Any]) -> Callable[[dict[str, Any]], Any]:
    makers: dict[str, Callable[[Any], Any]] = {
        "named": lambda parts: find_class(*parts),
        "instance": lambda parts: parts[0](**dict(parts[1])),
        "dict": dict,
        "tuple": tuple,
        "set": frozenset,
        "path": Path,
        "bytes": base64.b64decode,
        "array": lambda parts: _array(*parts),
    }
    return lambda tagged: makers[tagged[_KIND]](tagged["of"])


def _array(content: bytes | list[Any], dtype: str, shape: list[int]) -> Any:
    import numpy as np

    return (np.frombuffer(content, dtype) if isinstance(content, bytes) else np.array(content, dtype)).reshape(shape)
