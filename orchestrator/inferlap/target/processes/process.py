"""A target's handles on its fork servers, and on the trials that they fork."""

import os
import select
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from importlib import import_module
from multiprocessing import Pipe
from multiprocessing.reduction import send_handle
from typing import IO, Any

from inferlap.target.faults import Fault
from inferlap.target.machine.sysfs import read_text
from inferlap.target.processes import boot
from inferlap.target.processes.channel import receive, send

_IMPORT_SECS = 600.0
_REAP_SECS = 30.0
_STOP_SECS = 1.0
_CLOSE_SECS, _INTERRUPTED_CLOSE_SECS = 5.0, 1.0
"""How long a trial may take to close its session: between its stages, and when it may hang in one."""
_SLICE_SECS = 0.5
_LOG_BYTES = 256 * 1024
_SIGNAL_NAMES = {each.value: each.name for each in signal.Signals}


def _tail(log: IO[bytes]) -> bytes:
    size = os.fstat(log.fileno()).st_size
    return os.pread(log.fileno(), _LOG_BYTES, max(0, size - _LOG_BYTES))


class ForkServer:
    """A process that has imported a runtime and loaded no model. It starts at once, and is waited for on first use."""

    def __init__(self, python: str, preload: Sequence[str], packages: Sequence[str], env: Mapping[str, str]) -> None:
        self._python = python
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._connection, theirs = Pipe()
        self._problem: str | None = None
        self._waited = False
        origins = [f"{name}={origin}" for name in packages if (origin := import_module(name).__file__)]
        with theirs:
            # A session of its own keeps the terminal's Ctrl-C from the trials: the target ends them itself.
            self._process = subprocess.Popen(
                [python, "-u", boot.__file__, str(theirs.fileno()), *origins],
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
            send(self._connection, tuple(preload))

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def problem(self) -> str | None:
        """Waits for the imports, and tells why they failed."""
        if not self._waited:
            try:
                self._problem = self._receive(_IMPORT_SECS)
            except (EOFError, OSError):
                last = _tail(self._log).decode(errors="replace").strip().rpartition("\n")[2]
                self._problem = last or f"{self._python} ended or hung without a message"
            self._waited = True
        return self._problem

    def fork(self, channel: int, log: int) -> int:
        try:
            send(self._connection, None)
            for descriptor in (channel, log):
                send_handle(self._connection, descriptor, self._process.pid)
            return int(self._receive(_REAP_SECS))
        except BaseException:
            self._process.kill()  # Half a request would confuse the next.
            raise

    def reap(self, pid: int) -> int | None:
        try:
            send(self._connection, pid)
            return int(self._receive(_REAP_SECS))
        except (EOFError, OSError):
            self._process.kill()
            self._process.wait()
            return None

    def close(self) -> None:
        self._connection.close()
        if self._waited:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(_CLOSE_SECS)
        self._process.kill()
        self._process.wait()
        self._log.close()

    def _receive(self, secs: float) -> Any:
        if not self._connection.poll(secs):
            raise TimeoutError
        return receive(self._connection)


class TrialProcess:
    """A forked process that holds one program. It runs only while it is asked for something, and is stopped between."""

    def __init__(self, server: ForkServer, timeout_secs: float, timeout_key: str) -> None:
        self.ran_ns = 0
        self.output = b""
        """What it printed, once it has ended."""
        self.closed = False
        """Whether its program was closed without an error, and in time."""
        self._timeout_secs, self._timeout_key = timeout_secs, timeout_key
        self._server = server
        self._busy = False
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._connection, theirs = Pipe()
        self._replies = select.poll()
        self._replies.register(self._connection, select.POLLIN)
        with theirs:
            try:
                self.pid = server.fork(theirs.fileno(), self._log.fileno())
            except (EOFError, OSError) as error:
                raise Fault("failed", "The process that forks trials was killed, or could not fork.", True) from error

    def make(self, program: Callable[..., object], *arguments: object) -> None:
        """Makes the program in the process. Raises `Fault`."""
        self._exchange((program, arguments))

    def advance(self, stage: str) -> Any:
        """The next value of that stage of the program, or None when it has no more. Raises `Fault`."""
        return self._exchange(stage)

    def end(self) -> None:
        """Lets the program close its session, and then kills the process and all that it started."""
        if self._connection.closed:
            return
        try:
            with suppress(EOFError, OSError):
                if self._busy:
                    os.kill(self.pid, signal.SIGINT)
                self._signal(signal.SIGCONT)
                send(self._connection, None)
                # An empty message tells that it has closed. The answer to an interrupted request may come first.
                while self._connection.poll(_INTERRUPTED_CLOSE_SECS if self._busy else _CLOSE_SECS):
                    if not self._connection.recv_bytes():
                        self.closed = True
                        break
        finally:
            self._kill()

    def _kill(self) -> int | None:
        """Returns the exit code, which is the process's own if it had already ended."""
        self._signal(signal.SIGKILL)
        self._connection.close()
        code = self._server.reap(self.pid)
        self.output = _tail(self._log)
        self._log.close()
        return code

    def _exchange(self, message: object) -> Any:
        try:
            began = time.perf_counter_ns()
            self._busy = True
            # The message comes first, which saves a wake-up. Only the first is long, and nothing is stopped before it.
            send(self._connection, message)
            self._signal(signal.SIGCONT)
            self._await_reply(began)
            reply = receive(self._connection)
            self._busy = False
        except (EOFError, OSError):
            raise death(self._kill()) from None
        except Exception as error:
            raise Fault.of(error) from error
        if isinstance(reply, Fault):
            raise reply
        self._stop()
        return reply

    def _await_reply(self, since_ns: int) -> None:
        """Waits in slices, so that a time for which the target itself was suspended is not held against the trial."""
        while (left_secs := self._timeout_secs - self.ran_ns / 1e9) > 0:
            replied = self._replies.poll(1000 * min(left_secs, _SLICE_SECS))
            before_ns, since_ns = since_ns, time.perf_counter_ns()
            self.ran_ns += min(since_ns - before_ns, int(2 * _SLICE_SECS * 1e9))
            if replied:
                return
        raise timeout(self._timeout_key, self._timeout_secs)

    def _stop(self) -> None:
        """Waits until it has stopped, or a spinning pool would run on into the next reading of the reference."""
        self._signal(signal.SIGSTOP)
        deadline = time.monotonic() + _STOP_SECS
        while time.monotonic() < deadline:
            if (read_text(f"/proc/{self.pid}/stat") or "").rpartition(") ")[2][:1] in "TtZ":
                return
            os.sched_yield()

    def _signal(self, number: int) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.pid, number)


def timeout(key: str, secs: float) -> Fault:
    """The fault of a trial that ran for as long as that key allows."""
    return Fault("timeout", f"No result within {key}={secs:g}. Raise it, or give inputs on which the model ends.")


def death(code: int | None) -> Fault:
    """The fault of a trial that ended with this exit code before it had finished."""
    if code is None:
        return Fault("failed", "The trial was killed together with the process that forked it.", killed=True)
    if code == -signal.SIGKILL:
        return Fault("failed", "The trial was killed by SIGKILL: by someone, or because memory ran out.", killed=True)
    if code < 0:
        ending = f"{_SIGNAL_NAMES.get(-code, f'signal {-code}')} ({signal.strsignal(-code)})"
        return Fault("failed", f"The trial was ended by {ending}.", killed=code == -signal.SIGTERM)
    return Fault("failed", f"The trial exited with status {code} before it answered.")
