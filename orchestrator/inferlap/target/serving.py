"""The program that runs on a board. It answers a node's calls on standard input with its own `LocalTarget`.

Every message is a line of `frames`. An empty line is a heartbeat: the node sends one every few seconds, and gets one
back. When its input ends or the heartbeats stop, the program ends its trials and itself.
"""

import os
import queue
import signal
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from typing import Any, BinaryIO, NoReturn

from inferlap.target import frames
from inferlap.target.faults import Fault
from inferlap.target.local import LocalTarget
from inferlap.target.rounds import TurnTaken

HEARTBEAT_SECS = 3.0
SILENCE_SECS = 20
"""After this long without a word, either side takes the other for lost."""
_CLEANUP_SECS = 10


@dataclass(frozen=True)
class Call:
    """A method of `Target` with its arguments, or `release`, which ends a `reserve`."""

    method: str
    arguments: tuple[Any, ...]


@dataclass(frozen=True)
class Returned:
    value: Any = None


@dataclass(frozen=True)
class Raised:
    fault: Fault


@dataclass(frozen=True)
class Waiting:
    """Another sweep has the cores. The answer to `reserve` follows when it lets them go."""


class _Server:
    def __init__(self, target: LocalTarget, replies: BinaryIO) -> None:
        self._target, self._replies = target, replies
        self._requests: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._writing = threading.Lock()
        self._reserved = ExitStack()

    def listen(self, requests: BinaryIO) -> None:
        """Reads the node's lines in a thread of its own, so that heartbeats are heard during a round."""
        with suppress(OSError):
            for line in requests:
                signal.alarm(SILENCE_SECS)
                if line != b"\n":
                    self._requests.put(line)
                elif not self._writing.locked():
                    self._write(line)
        os.kill(os.getpid(), signal.SIGALRM)

    def answer_calls(self) -> NoReturn:
        self._reply(Returned())
        while True:
            line = self._requests.get()
            try:
                for replies in self._answers(frames.read_request(line)):
                    self._reply(*replies)
            except Exception as error:
                self._reply(Raised(Fault.of(error)))

    def _answers(self, call: Call) -> Iterator[Sequence[object]]:
        if call.method == "run":
            # Turns are held back, because sending them would wake the ssh server while the next one is timed.
            held: list[object] = []
            with closing(self._target.run(*call.arguments)) as events:
                for event in events:
                    held.append(event)
                    if not isinstance(event, TurnTaken):
                        yield held
                        held = []
        elif call.method == "reserve":
            yield [Returned(self._reserved.enter_context(self._target.reserve(call.arguments[0], self._tell_waiting)))]
        elif call.method == "release":
            self._reserved.close()
            yield [Returned()]
        else:
            yield [Returned(getattr(self._target, call.method)(*call.arguments))]

    def _tell_waiting(self) -> None:
        self._reply(Waiting())

    def _reply(self, *replies: object) -> None:
        self._write(b"".join(map(frames.frame, replies)))

    def _write(self, data: bytes) -> None:
        with self._writing:
            self._replies.write(data)
            self._replies.flush()


def serve() -> NoReturn:
    """Serves one node until it has gone."""
    # Whatever a library reads or prints must not touch the messages.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # numpy's pool would spin beside the trials.
    for number in (signal.SIGALRM, signal.SIGHUP, signal.SIGTERM):
        signal.signal(number, _stop)
    signal.alarm(SILENCE_SECS)
    with suppress(SystemExit, OSError), closing(LocalTarget()) as target:
        server = _Server(target, replies)
        threading.Thread(target=server.listen, args=[requests], daemon=True).start()
        server.answer_calls()
    os._exit(0)


def _stop(*_: object) -> NoReturn:
    """Lets the trials close their sessions. If that hangs, the next alarm kills this process, and they die with it."""
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(_CLEANUP_SECS)
    raise SystemExit
