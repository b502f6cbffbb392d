"""Defines what `compare` finds. The fields of `Comparison` are the keys of its JSON."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from inferlap.store.folder import Place


@dataclass(frozen=True)
class OperatorChange:
    """One operator's part of the baseline's latency, and of the case's."""

    name: str | None
    """None for all operators of a type, where the two sides' graphs differ."""
    op_type: str
    baseline_us: float
    time_us: float
    baseline_name: str | None = None
    module: str | None = None
    output_shape: Sequence[int] | None = None
    kernel_size: Sequence[int] | None = None
    groups: int | None = None
    baseline_integer: bool | None = None
    integer: bool | None = None
    """Whether an integer kernel ran. This and the fields above it are as in the table `ops`."""

    @property
    def change_us(self) -> float:
        return self.time_us - self.baseline_us


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """The verdict on one case against its baseline, with the figures of both."""

    name: str
    """The model, and whatever else sets the case apart."""
    baseline_name: str
    model: str | None
    case_id: str | None
    baseline_id: str | None
    host: str | None
    status: str | None
    """`ok`, or else the status of whichever of the two was not measured."""
    verdict: str
    """`pass`, `regression` or `inconclusive`."""
    reason: str
    paired: bool
    """Whether the two were timed in alternating turns. If not, the ratio holds whatever changed in between."""
    margin: float
    ratio: float | None
    """The case's time over the baseline's, so above 1 is slower."""
    ratio_low: float | None
    ratio_high: float | None
    """The ends of the ratio's interval are None where there are too few rounds for one."""
    latency_us: float | None
    baseline_latency_us: float | None
    model_rss_bytes: int | None
    baseline_model_rss_bytes: int | None
    output_error: float | None
    outputs_match: bool | None
    cosine: float | None
    """Against the quality pass's reference, which by default is the first model."""
    accuracy: float | None
    baseline_accuracy: float | None
    within_budget: bool | None
    warnings: tuple[str, ...]
    operators: tuple[OperatorChange, ...]
    """The operators that account for most of a difference. Empty if the interval holds 1, or without the ops pass."""


@dataclass(frozen=True, kw_only=True)
class HistoryStep:
    """A lasting change in a case's history. Sweeps are named by their folders."""

    began_in: str
    """The first sweep at the new level."""
    last_before: str
    """The last sweep at the old level. Any between the two failed, were noisy, or lacked the case."""
    started_at: str
    tags: Mapping[str, Any]
    """This and `started_at` are those of the sweep `began_in`."""
    before_us: float
    after_us: float


@dataclass(frozen=True, kw_only=True)
class HistoryComparison(Comparison):
    """The verdict on one case against its history."""

    sweep: str
    baseline_sweeps: int
    """How many sweeps the baseline's latency is the mean of."""
    scatter: float | None
    """The history's standard deviation from one sweep to the next, as a share of the latency."""
    began_in: str | None
    """For a regression, the sweep in which the largest of `steps` began."""
    steps: tuple[HistoryStep, ...]
    """The steps since the case was last within the margin."""


@dataclass(frozen=True)
class CompareOutcome:
    """All that one `compare` command found, and the results folders that it wrote."""

    comparisons: Sequence[Comparison]
    left_out: Sequence[str]
    """A sentence for each thing that was named but not compared."""
    folders: Sequence[Place]
