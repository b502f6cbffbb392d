"""How a trial's failure travels to the node."""

from dataclasses import dataclass
from typing import Any

from inferlap.errors import InferlapError, MustNotRun, Unsupported

_LONGEST_MESSAGE = 1500


@dataclass
class Fault(Exception):
    """Why a trial gave no answer, in the words of the results."""

    status: str
    error: str
    killed: bool = False
    """Whether it was killed from outside, by a person or by the kernel for memory. Another try may then go well."""
    must_not_run: bool = False
    """Whether it is a `MustNotRun`, such as a damaged file."""
    output: bytes = b""
    """What the process printed, for the log."""

    def __str__(self) -> str:
        return self.error

    def __reduce__(self) -> tuple[Any, ...]:
        return Fault, (self.status, self.error, self.killed, self.must_not_run)

    @classmethod
    def of(cls, error: BaseException) -> "Fault":
        if isinstance(error, Fault):
            return error
        status = "unsupported" if isinstance(error, Unsupported) else "failed"
        return cls(status, explain(error), must_not_run=isinstance(error, MustNotRun))


def explain(error: BaseException) -> str:
    """The error as one line. Our own errors are sentences; a runtime's may run to pages, which the log keeps."""
    if isinstance(error, InferlapError):
        return str(error)
    return " ".join(f"{type(error).__name__}: {error}".split())[:_LONGEST_MESSAGE]
