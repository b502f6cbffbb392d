"""Writes and reads the tools' statistics line, `count=N first= curr= min= max= avg= std=`."""

import re
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

if TYPE_CHECKING:
    from numpy.typing import NDArray

NUMBER = r"(?:\d(?:\.\d{1,9})?[eE][+-]?0?\d|\d{1,12}(?:\.\d{1,18})?)(?!\.?\d|[eE])"
"""Matches all of a number as C++ prints it, if that is small enough for a 64-bit column in any unit."""

_LINE = re.compile(
    rf"\bcount=(?P<count>\d{{1,18}})\s+(?:curr=(?P<same>{NUMBER})(?![\d.])|"
    rf"first=(?P<first>{NUMBER})\s+curr=(?P<last>{NUMBER})\s+min=(?P<low>{NUMBER})\s+max=(?P<high>{NUMBER})\s+"
    rf"avg=(?P<mean>{NUMBER})\s+std=(?P<std>{NUMBER})?)"
)
_PERCENTILES = re.compile(rf"\sp5=({NUMBER})\s+median=({NUMBER})\s+p95=({NUMBER})")


@dataclass(frozen=True)
class Stats:
    """The figures of a statistics line: in microseconds, or in bytes on the memory line.

    Its `repr` goes into an imported run's `case_id`, so the class and its fields must keep their names.
    """

    count: int
    first: float
    last: float
    low: float
    high: float
    mean: float
    std: float | None
    percentiles: tuple[float, ...] | None = None
    """The 5th percentile, the median and the 95th."""

    @classmethod
    def of(cls, values: "NDArray[Any]") -> Self:
        ordered = values.copy()
        ordered.sort()
        ranks = tuple(ordered[len(values) * rank // 100] for rank in (5, 50, 95))
        return cls(len(values), values[0], values[-1], ordered[0], ordered[-1], values.mean(), values.std(), ranks)

    @classmethod
    def constant(cls, count: int, value: float) -> Self:
        return cls(count, value, value, value, value, value, 0.0)

    @classmethod
    def find(cls, line: str, *, whole: bool = True) -> Self | None:
        """Reads the statistics in a line of a log. If the line may be cut short, its last number is not believed."""
        if (match := _LINE.search(line)) is None:
            return None
        if match["same"] is not None:
            stats = cls.constant(int(match["count"]), float(match["same"]))
        else:
            first, last, low, high, mean = (float(match[name]) for name in ("first", "last", "low", "high", "mean"))
            stats = cls(
                int(match["count"]), first, last, low, high, mean, float(match["std"]) if match["std"] else None
            )
        if not whole and match.end() == len(line):
            return replace(stats, std=None) if match["same"] is None else None
        if (ranks := _PERCENTILES.search(line)) and (whole or ranks.end() < len(line)):
            return replace(stats, percentiles=tuple(map(float, ranks.groups())))
        return stats

    def line(self) -> str:
        """Returns the line. Its figures are truncated to whole numbers, apart from the mean, which has six digits."""
        if self.low == self.high:
            text = f"count={self.count} curr={int(self.last)}{'(all same)' if self.count > 1 else ''}"
        else:
            text = (
                f"count={self.count} first={int(self.first)} curr={int(self.last)} min={int(self.low)} "
                f"max={int(self.high)} avg={self.mean:g} std={int(self.std or 0)}"
            )
        return text + (" p5={} median={} p95={}".format(*map(int, self.percentiles)) if self.percentiles else "")
