"""How a program describes itself to the C program, which takes its place on a device without Python."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from inferlap.backend import Profile
from inferlap.graph import Graph
from inferlap.target.trial.reports import TimedTurn

if TYPE_CHECKING:
    from numpy.typing import NDArray

Arrays = Mapping[str, "NDArray[Any]"]


@dataclass(frozen=True)
class RoutineOutcome:
    """What the C program measured in one trial."""

    turns: Sequence[TimedTurn]
    profile: Profile | None
    """Its times are those of the measured inferences of the profiled turns, in their order."""
    outputs: Sequence[Arrays]
    """For each of the routine's examples."""


@dataclass(frozen=True)
class Routine:
    """A trial that loads the model and runs it once, or once on each example. If it has turns, it then warms up.

    A `Program` that can be put in these terms has a static method `routine`, with the parameters of its constructor.
    That is not inherited, since a subclass does something else. One with turns also gives the reports of a
    `ModelProgram`.
    """

    checks_outputs: bool = False
    examples: Sequence[Arrays] = ()
    """Inputs to run once each, in place of the case's own. They have the names of `TrialSetup.specs`."""
    turns: int = 0
    budget_secs: float | None = None
    """If set, it takes only as many turns as fit into this time with the load, and at least one."""
    measure_ms: float = 0.0
    turn_samples: int = 1
    """The most samples of a turn. `protocol.max_samples`, shared among the turns, may allow fewer."""
    back_to_back: bool = False
    """Whether the turns follow each other without a stop or re-warming. Their samples are then thinned, not capped."""
    profiled: bool = False
    """Whether a profiled turn follows each plain one. The profile's steps are tied to the operators of `graph`."""
    graph: Graph | None = None
    turn_values: Callable[[Sequence[TimedTurn]], Iterable[object]] = tuple
    """Makes what the program would have yielded for these turns."""
    reports: Callable[[RoutineOutcome], Iterable[object]] = lambda outcome: ()
    """Makes the program's own reports."""
