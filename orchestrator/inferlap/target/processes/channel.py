"""Messages between a target and its own processes, which may run another version of Python."""

import io
import pickle
from multiprocessing.connection import Connection
from pathlib import Path, PosixPath
from typing import Any

_PROTOCOL = 4


def _path(text: str) -> Path:
    return Path(text)


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: object) -> Any:
        # Python 3.13 pickles a path under a module name that older versions lack.
        return (_path, (str(value),)) if isinstance(value, PosixPath) else NotImplemented


def send(connection: Connection, message: object) -> None:
    buffer = io.BytesIO()
    _Pickler(buffer, _PROTOCOL).dump(message)
    connection.send_bytes(buffer.getbuffer())
