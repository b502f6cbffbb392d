"""The contract of a pass: one kind of measurement. Passes are found in the entry-point group `inferlap.passes`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from inferlap.backend import Option
from inferlap.errors import TargetLost
from inferlap.job import Case, Cooling, Gate
from inferlap.measuring.cases import PreparedCase
from inferlap.measuring.events import Notify, Progress
from inferlap.measuring.loop import Loop
from inferlap.store.tables import CaseRow
from inferlap.target.faults import explain

TIMING_SHARE = 0.85
"""The share of a cohort's time that its timing takes, for the progress display."""


@dataclass(frozen=True)
class Findings:
    """What a pass adds to one case."""

    rows: Sequence[CaseRow] = ()
    """Rows of any table but `summary`, without their ids and host, which the node fills in."""
    warnings: Mapping[str, str] = field(default_factory=dict)
    """A sentence under each code. An empty one takes back the warning that a stored row has under that code."""
    figures: Mapping[str, Any] = field(default_factory=dict)
    """Columns of the case's row in `summary`. With a `status` other than `ok`, no later pass is tried."""
    failure: str | None = None
    """Why the pass found nothing. It is shown at once where the case's row is already stored and cannot warn."""
    columns: Mapping[str, Iterable[Mapping[str, Sequence[Any]]]] = field(default_factory=dict)
    """Rows that are too many for an object each, for each table: the columns of one batch after another."""


@dataclass(frozen=True)
class CaseGroup:
    """The cases of a cohort that are measured together: all of them, unless they do not fit in memory at once."""

    cases: Sequence[PreparedCase]
    loop: Loop
    notify: Notify
    prepare: Callable[[Case], PreparedCase]
    """Makes a case from outside the cohort ready on the same target, such as a reference."""
    gate: Gate | None = None
    cooling: Cooling = field(default_factory=Cooling)
    why_no_baseline: str | None = None
    """None if the first case is the cohort's baseline."""


class Pass(ABC):
    """Says which keys it reads, what runs in its trials, and which rows come of them.

    The planner and the trials import a pass's module, so it imports nothing heavy, not even numpy.
    """

    name: ClassVar[str]
    """The name of its entry point, which is also the `kind` of its trials and its metrics."""
    options: ClassVar[Mapping[str, Option]] = {}
    """Its keys, at the top level of a sweep. They are no part of a case's id, and are in `Case.pass_settings`."""
    rank: ClassVar[int] = 100
    """Passes run in the order of this."""

    @abstractmethod
    def planned(self, settings: Mapping[str, Any]) -> Sequence[str]:
        """What a case with these settings gets of it: nothing, its name, or `NAME:VARIANT` for each of several."""

    @abstractmethod
    def measure(self, group: CaseGroup) -> Iterator[tuple[PreparedCase, Findings]]:
        """Measures those of the cases for which it is `due`."""


class CasePass(Pass):
    """A pass that measures one case at a time, after the timing."""

    @abstractmethod
    def measure_case(self, prepared: PreparedCase, variant: str | None, loop: Loop) -> Findings:
        """Runs the case's trials with `prepared.run`, and turns them into rows."""

    def measure(self, group: CaseGroup) -> Iterator[tuple[PreparedCase, Findings]]:
        for prepared in group.cases:
            for name, _, variant in (each.partition(":") for each in prepared.due):
                if name == self.name:
                    group.notify(Progress(TIMING_SHARE, f"{variant} {name} of {prepared.case.model.name}".strip()))
                    try:
                        findings = self.measure_case(prepared, variant or None, group.loop)
                    except TargetLost:
                        raise
                    except Exception as error:  # A plugin's bug must not cost the cohort its timing.
                        failure = f"The {name} pass failed: {explain(error)}"
                        findings = Findings(warnings={name: failure}, failure=failure)
                    yield prepared, findings
