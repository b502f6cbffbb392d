"""A round as one request to a target, and the events that the target answers with. All of it is plain data."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from inferlap.job import Bundle
from inferlap.target.faults import Fault
from inferlap.target.trial.program import Program, TrialSetup


@dataclass(frozen=True)
class Launch:
    """The process that a trial is forked from. Trials with equal launches share one."""

    backend: str
    python: str | None = None
    """The interpreter, if it is not the target's own."""
    packages: tuple[str, ...] = ("inferlap",)
    """Those that hold the backend and the programs. They are loaded by path, so any interpreter finds them."""
    plugins: tuple[str, ...] = ()
    """The modules of the backend and the loop, which are imported before the fork."""
    preload: tuple[str, ...] = ()
    """The runtime's modules, which are imported after them."""
    install_hint: str = ""
    env: Mapping[str, str] = field(default_factory=dict)
    """Variables to add to the target's own."""
    device: str = "cpu"


@dataclass(frozen=True)
class TrialRequest:
    """One fresh process, which runs `program(setup, *arguments)`."""

    launch: Launch
    setup: TrialSetup
    program: type[Program]
    arguments: tuple[Any, ...]
    files: tuple[Bundle, ...]
    """The model and the input files. The trial fails unless they have their hashes, before it and after it."""
    timeout_secs: float
    """The limit on its own running time, without its waiting."""
    timeout_key: str = "protocol.timeout_secs"
    """The key that the user can raise."""


@dataclass(frozen=True)
class Round:
    """Trials that are alive together, of which one runs at a time.

    They start in the order given. Then they take turns, and then they finish.
    """

    trials: tuple[TrialRequest, ...]
    order: tuple[int, ...] = ()
    """Whose turn it is, by place in `trials`. A trial with none left is passed over. Any others are taken last."""
    witnessed: bool = True
    """Whether the reference is read around each turn."""


@dataclass(frozen=True)
class ReferenceReading:
    """The times of the reference's kernels."""

    compute_ns: tuple[int, ...]
    """The arithmetic, on each of a trial's cores."""
    memory_ns: int
    """The read of memory, on the first core."""
    handover_ns: int | None = None
    """The last core's read of what the first has written. There is none on one core, or from the C program."""
    reread_ns: int | None = None
    """Its next read of the same, which its own cache then holds."""


@dataclass(frozen=True)
class TrialStarted:
    trial: int
    pid: int
    at_ns: int
    """By the target's own clock, which the trials read too."""


@dataclass(frozen=True)
class Reported:
    """A value that a program gave as it started or finished."""

    trial: int
    value: Any


@dataclass(frozen=True)
class TurnTaken:
    """What a program gave for one turn, and the reference around that turn."""

    trial: int
    value: Any
    before: ReferenceReading | None = None
    after: ReferenceReading | None = None


@dataclass(frozen=True)
class TrialEnded:
    trial: int
    ran_ns: int
    """Its own running time, without its waiting."""
    fault: Fault | None = None
    closed: bool = True
    """Whether its program's `close` returned."""


@dataclass(frozen=True)
class Receipt:
    """The last event of a round. A reply without one was cut off."""

    wall_ns: int


RoundEvent = TrialStarted | Reported | TurnTaken | TrialEnded | Receipt
