"""Judges each case of a sweep against the same case in earlier sweeps on the same kind of host."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property, partial
from pathlib import Path

from inferlap.analysis.history import LatencyStep, Standing, comparable, is_noisy, standing
from inferlap.analysis.history.levels import ESTABLISHED
from inferlap.analysis.verdict import INCONCLUSIVE, REGRESSION
from inferlap.comparison.judging import Judge, Ruling
from inferlap.comparison.outcome import CompareOutcome, HistoryComparison, HistoryStep
from inferlap.comparison.quality import marks_by_case
from inferlap.comparison.stored import are_alike, closeness, identity
from inferlap.errors import ConfigError, nearest
from inferlap.report import text
from inferlap.report.reading.cases import CaseListing, StoredCase, read_cases
from inferlap.report.reading.rows import by_case, grouped, key_of
from inferlap.store.folder import Place
from inferlap.store.reading import Results, load
from inferlap.store.tables import OpRow, SummaryRow

_Place = str | os.PathLike[str]
_HABIT = 2
"""With this many outliers of a size in its recent past, a machine is known to give them."""


@dataclass(frozen=True)
class _Sweep:
    name: str
    started_at: datetime
    cases: Sequence[StoredCase]


@dataclass(frozen=True)
class _Terms:
    """What all verdicts of one command share."""

    margin: float
    comparisons: int
    accepted: datetime | None
    sweep_names: Mapping[str | None, str]

    def standing_of(self, rows: Sequence[SummaryRow]) -> Standing | None:
        return standing(rows, self.margin, self.comparisons, self.accepted)


def compare_with_history(history: _Place, new: _Place | None, margin: float, accept: str | None) -> CompareOutcome:
    """Judges `new`, or else the newest sweep of `history`, against the sweeps there that began before it."""
    results = load(history) if new is None else load(history, new)
    sweeps = _sweeps(results)
    judged = load(new if new is not None else _newest(results, sweeps, history))
    if len(judged.folders) > 1:
        raise ConfigError(f"{new} holds {len(judged.folders):,} sweeps. Name the one results folder to judge.")
    cases = read_cases(judged)
    if not cases.shown:
        raise ConfigError(f"{judged.folders[0]} has no case to judge. Run its sweep again to finish it.")
    judged_id = cases.shown[0].row.sweep_id
    earlier = list(sweeps.values())[: list(sweeps).index(judged_id)]

    names = {sweep_id: sweep.name for sweep_id, sweep in sweeps.items()}
    terms = _Terms(margin, len(cases.shown), _start_of(accept, list(sweeps.values())), names)
    known = grouped((case for sweep in earlier for case in sweep.cases), identity)
    pasts = [_CasePast(case, known.get(identity(case), []), terms) for case in cases.shown]

    case_names = {key_of(past.baseline): past.baseline_name for past in pasts}
    case_names |= {case.key: cases.name(case) for case in cases.shown}
    used = results.only([judged_id, *(past.baseline.sweep_id for past in pasts if past.found)])
    judge = Judge(margin, len(pasts), by_case(used["ops"], OpRow), case_names, marks_by_case(used))
    return CompareOutcome([past.comparison(judge) for past in pasts], list(_dropped(earlier, cases)), judged.folders)


def _sweeps(results: Results) -> dict[str | None, _Sweep]:
    """Returns the sweeps that have a case by their ids, oldest first."""
    found = {}
    for sweep_id, cases in grouped(read_cases(results).shown, lambda case: case.row.sweep_id).items():
        start = min(filter(None, (case.row.started_at for case in cases)), default=datetime.min.replace(tzinfo=UTC))
        found[sweep_id] = _Sweep(results.name_of(sweep_id), start, cases)
    return dict(sorted(found.items(), key=lambda each: each[1].started_at))


def _newest(results: Results, sweeps: Mapping[str | None, _Sweep], history: _Place) -> Place:
    if not sweeps:
        raise ConfigError(f"No sweep in {history} has a case to judge. Run one with out={history}/NAME.")
    return results.folder_of[list(sweeps)[-1]]


def _start_of(name: str | None, sweeps: Sequence[_Sweep]) -> datetime | None:
    if name is None:
        return None
    starts = {sweep.name: sweep.started_at for sweep in sweeps}
    if Path(name).name not in starts:
        raise ConfigError(f"--accept: the history has no sweep named {name}. {nearest(Path(name).name, starts)}")
    return starts[Path(name).name]


def _dropped(earlier: Sequence[_Sweep], cases: CaseListing) -> Iterator[str]:
    """Names the cases that the sweep before had on these kinds of host, and that the judged one lacks."""
    present, kinds = set(map(identity, cases.shown)), {case.row.host_kind for case in cases.shown}
    for sweep in earlier[-1:]:
        for case in sweep.cases:
            if case.row.host_kind in kinds and identity(case) not in present:
                yield f"{case.name(list(dict.fromkeys(['model', *case.axes])))} in {sweep.name} has no counterpart."


@dataclass(frozen=True)
class _CasePast:
    """A case of the judged sweep, with the cases of its model's name and its settings in earlier sweeps."""

    case: StoredCase
    same: Sequence[StoredCase]
    terms: _Terms

    @cached_property
    def rows(self) -> list[SummaryRow]:
        """A row for each earlier sweep on this kind of host, from the same host where there is one."""
        alike = grouped((each for each in self.same if are_alike(each, self.case)), lambda each: each.row.sweep_id)
        return [max(cases, key=partial(closeness, case=self.case)).row for cases in alike.values()]

    @cached_property
    def usable(self) -> list[SummaryRow]:
        return comparable(self.rows, self.case.row.estimate)

    @cached_property
    def found(self) -> Standing | None:
        return self.terms.standing_of([*self.usable, self.case.row]) if self.case.row.latency_us else None

    @cached_property
    def baseline(self) -> SummaryRow:
        """The last row of the baseline level, with the level's latency. That one sweep's faults are not the case's."""
        if not self.found:
            return SummaryRow(status="ok", rate_per_s=self.case.row.rate_per_s)
        return replace(self.found.baseline[-1], latency_us=self.found.baseline_us, warnings=None, within_budget=None)

    @property
    def baseline_name(self) -> str:
        if not self.found:
            return ""
        first, *_, last = self.found.baseline
        return f"{self._sweep(first)} to {self._sweep(last)}"

    def comparison(self, judge: Judge) -> HistoryComparison:
        found, ruling = self.found, self._ruling()
        concluded = judge.conclude(self.baseline, self.case.row, ruling, paired=False)
        warnings = (*self._warnings(), *concluded.warnings)
        return HistoryComparison(
            **vars(replace(concluded, baseline_name=self.baseline_name, warnings=warnings)),
            sweep=self._sweep(self.case.row),
            baseline_sweeps=len(found.baseline) if found else 0,
            scatter=found.scatter if found else None,
            began_in=self._sweep(_largest(found).first) if found and ruling.verdict == REGRESSION else None,
            steps=tuple(map(self._step, found.steps)) if found else (),
        )

    def _ruling(self) -> Ruling:
        if not (found := self.found):
            return Ruling(INCONCLUSIVE, self._why_no_baseline())
        verdict, reason = found.verdict(self.terms.margin)
        if verdict == INCONCLUSIVE:
            reason += f" The history scatters by {found.scatter:.1%} from sweep to sweep."
        elif verdict == REGRESSION and (doubt := self._doubt(found)):
            verdict, reason = INCONCLUSIVE, f"{reason} But {doubt}. Run the sweep again to tell."
        elif verdict == REGRESSION:
            which = f"The largest of {len(found.steps)} steps" if found.steps[1:] else "The step"
            lasting = f" It is that of the last {len(found.judged):,} sweeps together." if found.judged[1:] else ""
            reason = f"{which} began in {self._sweep(_largest(found).first)}. {reason}{lasting}"
        return Ruling(verdict, reason, found.ratio.value, found.ratio.low, found.ratio.high)

    def _doubt(self, found: Standing) -> str | None:
        """Says why one slow sweep may be the machine's doing, unless the sweep before was slow too."""
        if is_noisy(self.case.row) and not any(map(is_noisy, self.usable)):
            doubt = "the machine was noisy, which it is not in the history"
        elif found.like_outliers >= _HABIT:
            doubt = f"{found.like_outliers} recent sweeps were about as slow, each for once only"
        else:
            return None
        before = self.terms.standing_of(self.usable)
        return None if before and before.verdict(self.terms.margin)[0] == REGRESSION else doubt

    def _why_no_baseline(self) -> str:
        since = " that lasts until the accepted sweep or longer" if self.terms.accepted else ""
        unlike = "" if self.rows or not self.same else " It has run only on other kinds of host."
        return (
            f"The history is too short: a baseline needs {ESTABLISHED} earlier sweeps at one level{since}, and the "
            f"case has {text.counted(len(self.usable), 'comparable sweep')} in all.{unlike}"
        )

    def _warnings(self) -> Iterator[str]:
        timed, estimate = [row for row in self.rows if row.latency_us], self.case.row.estimate
        unlike = sum(row.estimate != estimate for row in timed)
        if estimate and unlike:
            yield f"estimate: The history leaves out {text.counted(unlike, 'sweep')} with another kind of estimate."
        if estimate and (noisy := len(timed) - unlike - len(self.usable)):
            yield f"history: The history leaves out {text.counted(noisy, 'noisy sweep')}."

    def _step(self, step: LatencyStep) -> HistoryStep:
        return HistoryStep(
            began_in=self._sweep(step.first),
            last_before=self._sweep(step.last_before),
            started_at=StoredCase(step.first).text("started_at"),
            tags=json.loads(step.first.tags or "{}"),
            before_us=step.before_us,
            after_us=step.after_us,
        )

    def _sweep(self, row: SummaryRow) -> str:
        return self.terms.sweep_names[row.sweep_id]


def _largest(found: Standing) -> LatencyStep:
    return max(found.steps, key=lambda step: step.ratio.value)
