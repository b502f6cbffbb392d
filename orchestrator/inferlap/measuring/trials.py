"""Has a target run a round, and sorts the events by trial."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any, TypeVar

from inferlap.store.tables import TurnRow
from inferlap.target.base import Target
from inferlap.target.faults import Fault
from inferlap.target.machine.sensors import Climate
from inferlap.target.rounds import Receipt, Reported, Round, TrialEnded, TrialStarted, TurnTaken

Report = TypeVar("Report")

Samples = tuple[int | None, str, Sequence[int], Mapping[str, Sequence[int]]]
"""Rows for the `samples` table: their turn, their phase, their times, and any further columns by name."""


@dataclass
class TrialRecord:
    """All that is known of one trial."""

    kind: str
    """The name of its pass."""
    round: int = 0
    variant: str | None = None
    """Which of its pass's variants it belongs to, such as a counter set."""
    pid: int | None = None
    started_ns: int = 0
    reports: list[Any] = field(default_factory=list)
    turns: list[TurnTaken] = field(default_factory=list)
    ran_ns: int | None = None
    """Its own running time. None until it has ended."""
    fault: Fault | None = None
    closed: bool = True

    # The timing pass adds the rest.
    climate: Climate = field(default_factory=Climate)
    cooled_secs: float | None = None
    turn_rows: Sequence[TurnRow] = ()
    samples: Sequence[Samples] = ()

    def report(self, kind: type[Report]) -> Report | None:
        """The first value of that class which its program reported."""
        return next((each for each in self.reports if isinstance(each, kind)), None)

    def required(self, kind: type[Report]) -> Report:
        """The same, where a trial without a fault is sure to have reported it."""
        found = self.report(kind)
        assert found is not None, f"The trial reported no {kind.__name__}."
        return found


def run_round(
    target: Target,
    request: Round,
    records: Sequence[TrialRecord],
    changed: Callable[[TrialRecord], object] = lambda record: None,
) -> int:
    """Fills a record for each of the round's trials, and returns the round's length in nanoseconds.

    `changed` is called as soon as a trial reports or ends.
    """
    wall_ns = None
    with closing(target.run(request)) as events:
        for event in events:
            match event:
                case TrialStarted(place, pid, at_ns):
                    records[place].pid, records[place].started_ns = pid, at_ns
                case Reported(place, value):
                    records[place].reports.append(value)
                    changed(records[place])
                case TurnTaken(place):
                    records[place].turns.append(event)
                case TrialEnded(place, ran_ns, fault, closed):
                    records[place].ran_ns, records[place].fault, records[place].closed = ran_ns, fault, closed
                    changed(records[place])
                case Receipt():
                    wall_ns = event.wall_ns
    if wall_ns is None:
        for record in (each for each in records if not each.fault):
            record.fault = Fault("failed", "The target's answer broke off before the round had ended.", killed=True)
            changed(record)
    return wall_ns or 0
