"""Messages between a target and its own processes, which may run other versions of Python and of numpy."""

import io
import pickle
import sys
from multiprocessing.connection import Connection
from pathlib import Path, PosixPath
from typing import Any

_PROTOCOL = 5
_COUNT_BYTES = 4
_LEAST_APART_BYTES = 1024


def _path(text: str) -> Path:
    return Path(text)


def _array(content: bytes, dtype: Any, shape: tuple[int, ...]) -> Any:
    import numpy as np

    return np.ndarray(shape, dtype, content).copy()


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        # Python 3.13 pickles a path, and numpy 2 an array's buffer, under a module name that older versions lack.
        if isinstance(value, PosixPath):
            return _path, (str(value),)
        if (np := sys.modules.get("numpy")) and isinstance(value, np.ndarray) and not value.dtype.hasobject:
            return _array, (pickle.PickleBuffer(value.ravel().view(np.uint8)), value.dtype, value.shape)
        return NotImplemented


def send(connection: Connection, message: object) -> None:
    """Sends a pickle, which ends with the number of its larger arrays. Those follow by themselves, and so uncopied."""
    stream = io.BytesIO()
    apart: list[memoryview] = []

    def stays_inside(buffer: pickle.PickleBuffer) -> bool:
        if not (is_small := buffer.raw().nbytes < _LEAST_APART_BYTES):
            apart.append(buffer.raw())
        return is_small

    _Pickler(stream, _PROTOCOL, buffer_callback=stays_inside).dump(message)
    stream.write(len(apart).to_bytes(_COUNT_BYTES, "little"))
    for part in (stream.getbuffer(), *apart):
        connection.send_bytes(part)


def receive(connection: Connection) -> Any:
    """Returns what `send` has sent."""
    pickled = connection.recv_bytes()
    count = int.from_bytes(pickled[-_COUNT_BYTES:], "little")
    return pickle.loads(pickled, buffers=[connection.recv_bytes() for _ in range(count)])
