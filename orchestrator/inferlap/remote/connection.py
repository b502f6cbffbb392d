"""The two pipes of an `ssh` or `adb` process, with a limit on every wait."""

import os
import select
import subprocess
import tempfile
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NoReturn

from inferlap.errors import InferlapError, TargetLost
from inferlap.target.serving import HEARTBEAT_SECS, SILENCE_SECS

_CLOSE_SECS = 3.0
_COMPLAINT_BYTES = 4096


class Connection:
    """Carries bytes to a command on a device, and lines back. Once it has broken, every use raises the same error.

    The exit status is never trusted: adb exits with 0 when the cable is pulled.
    """

    def __init__(self, command: Sequence[str], explain: Callable[[str], InferlapError]) -> None:
        """`explain` makes the error for a broken connection, from what the command has printed as errors."""
        self._explain = explain
        self._complaints = tempfile.TemporaryFile()  # noqa: SIM115
        try:
            # In a session of its own it has no terminal to prompt on, and does not get the terminal's Ctrl-C.
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._complaints,
                env=os.environ | {"SSH_ASKPASS_REQUIRE": "never"},
                start_new_session=True,
            )
        except OSError as error:
            self._complaints.close()
            raise explain(f"{command[0]} does not start: {error.strerror}") from None
        assert self._process.stdin and self._process.stdout
        self._to, self._from = self._process.stdin, self._process.stdout
        os.set_blocking(self._to.fileno(), False)
        self._received = bytearray()
        self._sending = threading.Lock()
        self._closing = threading.Event()
        self._error: InferlapError | None = None

    def send(self, data: bytes) -> None:
        with self._sending:
            rest = memoryview(data)
            while rest:
                self._wait(self._to.fileno(), select.POLLOUT, SILENCE_SECS)
                try:
                    rest = rest[os.write(self._to.fileno(), rest) :]
                except BrokenPipeError:
                    self._break()

    def receive(self, patience_secs: float = SILENCE_SECS) -> bytes:
        """The next line that is not empty, with its end. An empty line is only a sign of life."""
        searched = 0
        while True:
            if end := self._received.find(b"\n", searched) + 1:
                line, searched = bytes(self._received[:end]), 0
                del self._received[:end]
                if line != b"\n":
                    return line
                continue
            searched = len(self._received)
            self._wait(self._from.fileno(), select.POLLIN, patience_secs)
            self._received += os.read(self._from.fileno(), 2**20) or self._break()

    def keep_alive(self) -> None:
        """From now on, sends an empty line every few seconds. The program at the other end stops when they stop."""

        def beat() -> None:
            with suppress(InferlapError, ValueError):  # The connection has broken, or has just been closed.
                while not self._closing.wait(HEARTBEAT_SECS):
                    self.send(b"\n")

        threading.Thread(target=beat, daemon=True).start()

    def cut(self) -> None:
        """Breaks the connection. Unlike the other methods, this may be called from any thread."""
        self._process.kill()

    def close(self) -> None:
        """Ends the command's input, and gives it a moment to end what it has started."""
        self._closing.set()
        with self._sending:
            self._to.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_CLOSE_SECS)
        self._process.kill()
        self._process.wait()
        self._from.close()
        self._complaints.close()

    def _wait(self, descriptor: int, event: int, secs: float) -> None:
        if self._error:
            raise self._error
        ready = select.poll()
        ready.register(descriptor, event)
        if not ready.poll(1000 * secs):
            self._error = TargetLost(f"It has not answered for {secs:g} s. Check its cable or its network.")
            self.cut()
            raise self._error

    def _break(self) -> NoReturn:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_CLOSE_SECS)
        size = os.fstat(self._complaints.fileno()).st_size
        said = os.pread(self._complaints.fileno(), _COMPLAINT_BYTES, max(0, size - _COMPLAINT_BYTES))
        self._error = self._error or self._explain(said.decode(errors="replace"))
        raise self._error
