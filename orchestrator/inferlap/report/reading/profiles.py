"""Gathers what the tables hold about where each case's time goes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from inferlap.job import OPS
from inferlap.report.reading.cases import StoredCase, narrowed
from inferlap.report.reading.rows import ResultTables, by_case, grouped
from inferlap.store.tables import KernelRow, MetricRow, OpRow, TrialRow

LEVEL_PREFIX = "level_bytes:"


@dataclass(frozen=True)
class StoredProfile:
    """One case's rows of operators, kernels and metrics, with the sums that the tables and charts need."""

    case: StoredCase
    ops: Sequence[OpRow]
    """The operators, in the model's order."""
    kernels: Sequence[KernelRow]
    metrics: Sequence[MetricRow]
    ops_trials: Sequence[TrialRow]

    def metric(self, name: str) -> float | None:
        return next((each.value for each in self.metrics if each.name == name), None)

    @property
    def roof_notes(self) -> list[str]:
        """What the reader should know about the measured roof."""
        return [each.note for each in self.metrics if each.name == "roof_flops_per_s" and each.note]

    @cached_property
    def slowest(self) -> list[OpRow]:
        """The operators that have a time of their own, the slowest first."""
        return sorted((op for op in self.ops if op.time_us is not None), key=lambda op: -(op.time_us or 0))

    def step_of(self, op: OpRow) -> list[OpRow]:
        """Returns all that the operator's time covers: itself, and the operators that were fused into it."""
        return [op, *self._fused.get(op.op_index, ())]

    def type_of(self, op: OpRow) -> str:
        """Returns the operator's type, or a text such as `Conv +2` where its time covers two more operators."""
        more = len(self.step_of(op)) - 1
        return f"{op.op_type} +{more}" if more else op.op_type or ""

    @cached_property
    def _fused(self) -> dict[int | None, list[OpRow]]:
        return grouped((op for op in self.ops if op.fused_into is not None), lambda op: op.fused_into)

    @cached_property
    def sum_us(self) -> float:
        return sum(op.time_us or 0 for op in self.slowest)

    def share(self, time_us: float | None) -> float | None:
        """Returns a time as a share of the operators' sum."""
        return time_us / self.sum_us if time_us is not None and self.sum_us else None

    @cached_property
    def by_type(self) -> dict[str, list[OpRow]]:
        """The operators grouped by type, the costliest type first: by time, then by work."""
        groups = grouped(self.ops, lambda op: op.op_type or "")
        return dict(sorted(groups.items(), key=lambda each: (-(time_of(each[1]) or 0), -(macs_of(each[1]) or 0))))

    @property
    def levels(self) -> dict[str, float]:
        """The size in bytes of each memory level that the operators were fitted to, smallest first."""
        named = ((each.name or "", each.value) for each in self.metrics)
        sizes = [
            (name.removeprefix(LEVEL_PREFIX), size) for name, size in named if name.startswith(LEVEL_PREFIX) and size
        ]
        return dict(sorted(sizes, key=lambda each: each[1]))


def time_of(ops: Iterable[OpRow | KernelRow]) -> float | None:
    """Returns the sum of the rows' times, or None if none has a time."""
    times_us = [op.time_us for op in ops if op.time_us is not None]
    return sum(times_us) if times_us else None


def macs_of(ops: Sequence[OpRow]) -> int | None:
    """Returns the sum of the operators' MACs, or None if none was counted."""
    counts = [op.macs for op in ops if op.macs is not None]
    return sum(counts) if counts else None


def read_profiles(results: ResultTables, cases: Sequence[StoredCase]) -> list[StoredProfile]:
    """Returns a profile for each case, in order. It is empty for a case that was not profiled."""
    ops, kernels = (
        by_case(narrowed(results["ops"], cases), OpRow),
        by_case(narrowed(results["kernels"], cases), KernelRow),
    )
    metrics = by_case(narrowed(results["metrics"], cases), MetricRow)
    trials = by_case(narrowed(results["trials"], cases, kind=OPS), TrialRow)
    return [
        StoredProfile(
            case,
            sorted(ops.get(case.key, ()), key=lambda op: op.op_index or 0),
            kernels.get(case.key, ()),
            metrics.get(case.key, ()),
            trials.get(case.key, ()),
        )
        for case in cases
    ]
