"""The node's end of the C program's requests and replies. `c/runner.h` describes their form."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from inferlap.native_backend import Said
from inferlap.remote.connection import Connection

Line = tuple[str, list[Any]]
"""A reply's name, and its numbers and bytes."""


def parsed(line: bytes) -> Line:
    name, *words = line.decode().split()
    return name, [bytes.fromhex(word[1:]) if word[0] == "x" else int(word) for word in words]


def by_name(lines: Iterable[Line]) -> Said:
    said = defaultdict(list)
    for name, values in lines:
        said[name].append(values)
    return said


def text(said: bytes) -> str:
    return said.decode(errors="replace")


class Runner:
    """The C program, once it serves a connection."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self.greeting = by_name(self._replies())
        connection.keep_alive()

    def tell(self, *words: object) -> None:
        """Sends a request that has no reply."""
        self._connection.send(" ".join(os.fsencode(str(word)).hex() for word in words).encode() + b"\n")

    def ask(self, *words: object, waiting: Callable[[], object] = lambda: None) -> list[Line]:
        """Sends a request, and returns its replies. `waiting` is called if the program says that it has to wait."""
        self.tell(*words)
        lines = []
        for line in self._replies():
            lines.append(line)
            if line[0] == "waiting":
                waiting()
        return lines

    def script(self, script: str) -> str:
        """Has the device's shell run a script, and returns all that it printed."""
        return "".join(text(output) for _, (output,) in self.ask("script", script))

    def _replies(self) -> Iterator[Line]:
        try:
            yield from map(parsed, iter(self._connection.receive, b"done\n"))
        except BaseException:
            self._connection.cut()  # The program then ends the request, whose rest nobody would read.
            raise
