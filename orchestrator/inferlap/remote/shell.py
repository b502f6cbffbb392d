"""A conversation with `sh` on a device. It uses only what the shells of Debian, BusyBox and Android share."""

import os
import shlex
from collections.abc import Iterable
from pathlib import PurePosixPath

from inferlap.remote.connection import Connection

_END = "end-of-inferlap-command"
_COMMAND_SECS = 600.0
"""A slow board takes minutes to hash a large model. ssh and adb notice a broken cable sooner by themselves."""


class Shell:
    """Runs commands on the device, one at a time, and stores files there."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection

    def run(self, script: str, *words: object, patience_secs: float = _COMMAND_SECS) -> str:
        """Runs a script, and returns what it printed.

        The words reach it as `$1`, `$2` and so on, so they stay text. A script that cannot go on calls `exit`, which
        raises the connection's error.
        """
        self._start(f"{{ {script}\n}} </dev/null; echo; echo {_END}", words)
        return self._output(patience_secs)

    def store(self, path: PurePosixPath, size_bytes: int, pieces: Iterable[bytes]) -> None:
        """Writes a file of exactly that size. It appears only once it is whole."""
        # Nothing is sent before `head` is about to read, and the shell ends if `head` does not take it all.
        # Either way, the shell would otherwise run the file's bytes as commands.
        self._start(
            'part="${1%/*}/.arriving-$$"; trap \'rm -f "$part"\' EXIT; trap exit HUP PIPE TERM; '
            f'mkdir -p "${{1%/*}}" && echo {_END} && head -c "$2" >"$part" && [ "$(wc -c <"$part")" -eq "$2" ] '
            f'&& mv -f "$part" "$1" && echo {_END} || exit',
            (path, size_bytes),
        )
        self._output(_COMMAND_SECS)
        for piece in pieces:
            self.connection.send(piece)
        self._output(_COMMAND_SECS)

    def become(self, *command: object) -> Connection:
        """Replaces the shell by a program. Send it nothing before its first line, or the shell may read that."""
        self._start('exec "$@"', command)
        return self.connection

    def close(self) -> None:
        self.connection.close()

    def _start(self, script: str, words: Iterable[object]) -> None:
        self.connection.send(os.fsencode(f"set -- {shlex.join(map(str, words))}; {script}\n"))

    def _output(self, patience_secs: float) -> str:
        lines = iter(lambda: os.fsdecode(self.connection.receive(patience_secs)), f"{_END}\n")
        return "".join(lines).removesuffix("\n")
