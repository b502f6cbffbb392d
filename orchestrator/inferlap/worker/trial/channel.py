"""Messages between the node and its processes, which may run another version of Python."""

import io
import pickle
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path, PosixPath
from typing import Any

from inferlap.errors import DamagedModel, InferlapError, Unsupported

_PROTOCOL = 4
_LONGEST_MESSAGE = 1500


@dataclass
class Fault(Exception):
    """Why a process gave no answer, in the words of the results."""

    status: str
    error: str
    killed: bool = False
    """From outside: by a person, or by the kernel for memory. Another try may go well."""
    damaged: bool = False
    """The model's file is at fault, whatever reads it."""
    output: bytes = b""
    """What the process printed, where it was no trial and so has no log of its own."""

    def __str__(self) -> str:
        return self.error

    def __reduce__(self) -> tuple[Any, ...]:
        return Fault, (self.status, self.error, self.killed, self.damaged)

    @classmethod
    def of(cls, error: BaseException) -> "Fault":
        if isinstance(error, Fault):
            return error
        status = "unsupported" if isinstance(error, Unsupported) else "failed"
        return cls(status, explain(error), damaged=isinstance(error, DamagedModel))


def explain(error: BaseException) -> str:
    """Our own errors are sentences. A runtime's may run to pages, which the log keeps."""
    if isinstance(error, InferlapError):
        return str(error)
    return " ".join(f"{type(error).__name__}: {error}".split())[:_LONGEST_MESSAGE]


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
