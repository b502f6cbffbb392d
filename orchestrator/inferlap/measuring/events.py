"""What a node tells the driver while it measures a cohort."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Progress:
    """Sent between rounds and passes, when no trial runs."""

    share: float
    """Of the cohort's work, from 0 to 1. It can fall, when noise adds rounds."""
    doing: str


@dataclass(frozen=True)
class CaseFailed:
    case_id: str
    status: str
    error: str
    killed: bool = False
    """Its trial was killed from outside, so another node may do better."""


@dataclass(frozen=True)
class Delayed:
    """The cohort cannot begin yet, and may have to wait for long."""

    why: str = "Waiting for another sweep that is measuring on these cores."


News = Progress | CaseFailed | Delayed
Notify = Callable[[News], None]
