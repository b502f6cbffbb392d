"""Turns two rows of `summary` into a comparison with a verdict."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from inferlap.analysis.unpaired import differ_in_kind, unpaired
from inferlap.analysis.verdict import INCONCLUSIVE, REGRESSION, judge
from inferlap.comparison import operators, quality
from inferlap.comparison.outcome import Comparison, OperatorChange
from inferlap.report.reading.estimates import meaning_of
from inferlap.report.reading.rows import CaseKey, key_of
from inferlap.store.tables import OpRow, SummaryRow

_STALE = "The results folder holds this case from a plain run, or against another baseline. Give a new out=."


@dataclass(frozen=True)
class Ruling:
    """A verdict, its reason, and the ratio that it rests on."""

    verdict: str
    reason: str
    ratio: float | None = None
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True)
class Judge:
    """Gives the verdicts of one command, all at the same margin."""

    margin: float
    comparisons: int
    """How many verdicts the command gives: they share the rate of false alarms."""
    ops: Mapping[CaseKey, list[OpRow]]
    names: Mapping[CaseKey, str]
    marks: Mapping[CaseKey, quality.Marks]

    def compare(self, baseline: SummaryRow, row: SummaryRow, why_unpaired: str | None) -> Comparison:
        """Judges a row against its baseline. `why_unpaired` is None if the two were timed in alternating turns."""
        found = self._unpaired(baseline, row, why_unpaired) if why_unpaired else self._paired(baseline, row)
        return self.conclude(baseline, row, found, paired=not why_unpaired)

    def conclude(self, baseline: SummaryRow, row: SummaryRow, found: Ruling, *, paired: bool) -> Comparison:
        """Adds all else that two rows tell to a ruling on their speed, which a failure of either one overrules."""
        broken = next((each for each in (baseline, row) if each.status != "ok"), None)
        if broken:
            found = Ruling(INCONCLUSIVE, f"{self.names[key_of(broken)]}: {broken.status}: {broken.error}")
        elif loss := quality.loss(row, *(self.marks.get(key_of(each), {}) for each in (baseline, row))):
            found = replace(found, verdict=REGRESSION, reason=f"{loss} As for speed: {found.reason}")
        same_run = paired and row.baseline_id == baseline.case_id
        budgets = [each.within_budget for each in (baseline, row) if each.within_budget is not None]
        return Comparison(
            name=self.names[key_of(row)],
            baseline_name=self.names[key_of(baseline)],
            model=row.model,
            case_id=row.case_id,
            baseline_id=baseline.case_id,
            host=row.host,
            status=(broken or row).status,
            verdict=found.verdict,
            reason=found.reason,
            paired=paired,
            margin=self.margin,
            ratio=found.ratio,
            ratio_low=found.low,
            ratio_high=found.high,
            latency_us=row.latency_us,
            baseline_latency_us=baseline.latency_us,
            model_rss_bytes=row.model_rss_bytes,
            baseline_model_rss_bytes=baseline.model_rss_bytes,
            output_error=row.output_error if same_run else None,
            outputs_match=row.outputs_match if same_run else None,
            cosine=row.cosine,
            accuracy=row.accuracy,
            baseline_accuracy=baseline.accuracy,
            within_budget=all(budgets) if budgets else None,
            warnings=tuple(dict.fromkeys(_warnings(baseline, row, paired=paired))),
            operators=self._operators(baseline, row, found),
        )

    def _paired(self, baseline: SummaryRow, row: SummaryRow) -> Ruling:
        """Judges the stored ratio. The node widened its interval for looks and comparisons, so any margin may apply."""
        if row.baseline_id not in (None, baseline.case_id) or (row.ratio is not None and row.verdict is None):
            return Ruling(INCONCLUSIVE, _STALE)
        if row.ratio is None:
            return Ruling(INCONCLUSIVE, row.verdict_reason or "The two were not timed in the same rounds.")
        verdict, reason = judge(row.ratio_low, row.ratio_high, self.margin)
        if verdict == INCONCLUSIVE:
            reason += f" The timing {row.stop_reason}."
        return Ruling(verdict, reason, row.ratio, row.ratio_low, row.ratio_high)

    def _unpaired(self, baseline: SummaryRow, row: SummaryRow, why: str) -> Ruling:
        ratio = unpaired(baseline, row, self.comparisons)
        if ratio is None or ratio.low is None:
            has_mean = "mean" in (baseline.estimate, row.estimate)
            lack = "a mean of one process has no interval" if has_mean else "there are too few rounds for an interval"
            reason = f"Unpaired, since {why}, and {lack}."
            return Ruling(INCONCLUSIVE, reason, ratio.value if ratio else None)
        verdict, reason = judge(ratio.low, ratio.high, self.margin)
        return Ruling(verdict, f"Unpaired, since {why}. {reason}", ratio.value, ratio.low, ratio.high)

    def _operators(self, baseline: SummaryRow, row: SummaryRow, found: Ruling) -> tuple[OperatorChange, ...]:
        """Returns the operators that account for the difference, if the interval shows that there is one."""
        if not (found.ratio and found.low and found.high and baseline.latency_us) or found.low <= 1 <= found.high:
            return ()
        if (baseline.streams, baseline.rate_per_s) != (row.streams, row.rate_per_s):  # The load made the difference.
            return ()
        before, after = (self.ops.get(key_of(each), []) for each in (baseline, row))
        return tuple(operators.changes(before, after, baseline.latency_us, found.ratio))


def _warnings(baseline: SummaryRow, row: SummaryRow, *, paired: bool) -> Iterator[str]:
    if not paired and differ_in_kind(baseline, row):
        yield (
            f"estimate: The two latencies differ in kind. The baseline's is {meaning_of(baseline)}; the other is "
            f"{meaning_of(row)}. That alone can change the figure, so a verdict needs a clearly larger difference. "
            "Measure both again with this version of inferlap and the same protocol."
        )
    if baseline.streams != row.streams and paired:
        yield "streams: The change is in the time per finished inference. The two times are each request's latency."
    elif baseline.streams != row.streams:
        yield "streams: The two ran different numbers of streams, but the verdict is on latency, not on throughput."
    if baseline.rate_per_s != row.rate_per_s:
        yield "rate: The two served different rates, but the verdict is on latency. Give one protocol.rate_per_s."
    if not paired and baseline.status == row.status == "ok":
        yield "unchecked: The outputs were not compared, because the two cases did not run together."
    yield from (*(baseline.warnings or ()), *(row.warnings or ()))
