"""Writes the few sentences that the page opens with. A difference is named only where its interval shows it."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

from inferlap.analysis.history import is_noisy
from inferlap.job import Gate
from inferlap.report import text
from inferlap.report.page.history import CaseHistory
from inferlap.report.reading.cases import CaseListing, StoredCase
from inferlap.report.reading.estimates import MEANINGS, latency_words
from inferlap.report.reading.profiles import StoredProfile, time_of
from inferlap.report.tables import choice
from inferlap.report.tables.load import load_lines
from inferlap.report.tables.summary import is_base
from inferlap.store.tables import OpRow

_NAMED = 2
_FEW = 8
_MARGIN = Gate.margin


def findings(cases: CaseListing, profiles: Sequence[StoredProfile], histories: Sequence[CaseHistory]) -> list[str]:
    """Returns the sentences, with the faults first."""
    sound = [case for case in cases.shown if case.row.latency_us and case.row.outputs_match is not False]
    return [
        *_faults(cases),
        *_range(cases, sound),
        *load_lines(cases)[:_NAMED],
        *_kinds(sound),
        *_differences(cases, sound),
        *_without_intervals(cases, sound),
        *_changes(histories),
        *_choices(cases),
        *_costs(cases, profiles),
        *_noise(cases),
    ]


def _some(cases: CaseListing, some: Sequence[StoredCase]) -> str:
    names = ", ".join(map(cases.name, some[:_NAMED]))
    return names + (f" and {len(some) - _NAMED:,} more" if some[_NAMED:] else "")


def _faults(cases: CaseListing) -> Iterator[str]:
    if bad := [case for case in cases.shown if case.row.status != "ok"]:
        kinds = ", ".join(f"{count:,} {kind}" for kind, count in Counter(case.row.status for case in bad).items())
        yield f"{len(bad):,} of {text.counted(len(cases.shown), 'case')} gave no time ({kinds}): {_some(cases, bad)}."
    if wrong := [case for case in cases.shown if case.row.outputs_match is False]:
        yield f"Wrong outputs, whatever the speed: {_some(cases, wrong)}."
    if over := [case for case in cases.shown if case.row.within_budget is False and case.row.status == "ok"]:
        yield f"Over budget: {_some(cases, over)}."


def _range(cases: CaseListing, timed: Sequence[StoredCase]) -> Iterator[str]:
    if len(timed) == 1:
        row = timed[0].row
        tail = f" 99% of all samples took at most {text.duration(row.p99_us)}." if row.p99_us else ""
        yield f"{cases.name(timed[0])} takes {latency_words(row)} per inference.{tail}"
    elif timed:
        least, *_, most = sorted(timed, key=lambda case: case.row.latency_us or 0)
        ends = [f"{text.duration(case.row.latency_us)} ({cases.name(case)})" for case in (least, most)]
        yield f"The estimates of latency run from {ends[0]} to {ends[1]}."


def _kinds(timed: Sequence[StoredCase]) -> Iterator[str]:
    counts = Counter(case.row.estimate for case in timed)
    kinds = {words: counts[name] for name, words in MEANINGS.items() if counts[name]}
    if len(kinds) > 1:
        listed = "; ".join(f"in {text.counted(count, 'case')} {words}" for words, count in kinds.items())
        yield f"The latencies are of different kinds, and so not directly comparable: {listed}."
    elif counts["fastest"]:
        yield f"A latency here is {MEANINGS['fastest']}. The p50 and p99 include the machine's noise."


def _without_intervals(cases: CaseListing, timed: Sequence[StoredCase]) -> Iterator[str]:
    if unsure := [case for case in timed if not is_base(case) and case.row.ratio_low is None]:
        yield f"There are too few rounds to tell the ratio of {_some(cases, unsure)}. Give more with protocol.rounds."


def _differences(cases: CaseListing, timed: Sequence[StoredCase]) -> Iterator[str]:
    """Names the largest gain and the largest loss, each judged by the end of its interval that is nearest to 1."""
    paired = [case for case in timed if not is_base(case) and None not in (case.row.ratio_low, case.row.ratio_high)]
    if not paired:
        return
    gain = min(paired, key=lambda case: case.row.ratio_high or 0)
    loss = max(paired, key=lambda case: case.row.ratio_low or 0)
    clear = [(gain, "faster")] if (gain.row.ratio_high or 0) < 1 - _MARGIN else []
    clear += [(loss, "slower")] if (loss.row.ratio_low or 0) > 1 + _MARGIN else []
    chosen = f" As the clearest of {len(paired):,} ratios, it may owe something to chance." if paired[_FEW:] else ""
    for case, way in clear:
        row = case.row
        yield (
            f"{cases.name(case)} is {way} than {cases.baseline_name(case)}: it takes "
            f"{text.times(row.ratio)} the time (95% interval {text.ratio_range(row.ratio_low, row.ratio_high)})."
            f"{chosen}"
        )
    if not clear:
        low, high = min(case.row.ratio_low or 0 for case in paired), max(case.row.ratio_high or 0 for case in paired)
        yield (
            f"The intervals do not show any case to differ from its baseline by more than {_MARGIN:.0%}. "
            f"They leave room for ratios of {text.ratio_range(low, high)}."
        )


def _changes(histories: Sequence[CaseHistory]) -> Iterator[str]:
    """Names the largest steps anywhere in the histories."""
    steps = [(history, step) for history in histories for step in history.steps]
    steps.sort(key=lambda each: -abs(math.log(each[1].ratio.value)))
    for history, step in steps[:_NAMED]:
        yield f"{history.name} {history.step_words(step)}. Sweeps are not paired, so the machine may have changed."
    if steps[_NAMED:]:
        yield f"History lists {text.counted(len(steps) - _NAMED, 'more step')}."
    if histories and not steps:
        yield f"No case's history shows a step of more than {_MARGIN:.0%}."


def _choices(cases: CaseListing) -> list[str]:
    """Names the choices that a sweep asked for. The others are in their own section only."""
    asked = list(filter(choice.is_asked_for, choice.open_choices(cases)))
    return [" ".join(choice.sentences(cases, each)) for each in asked[:_NAMED]]


def _costs(cases: CaseListing, profiles: Sequence[StoredProfile]) -> Iterator[str]:
    if not (profiled := [each for each in profiles if each.sum_us]):
        return
    profile = max(profiled, key=lambda each: each.sum_us)
    (kind, ops), top = next(iter(profile.by_type.items())), profile.slowest[0]
    sentence = (
        f"In {cases.name(profile.case)}, {kind}{_with_fused(profile, ops)} takes {profile.share(time_of(ops)):.0%} "
        f"of the operators' time. The slowest operator, number {top.op_index} ({top.op_type})"
        f"{_with_fused(profile, [top]) or ','} takes {profile.share(top.time_us):.0%}"
    )
    roof = f", and reaches {top.roof_share:.0%} of its {top.bound} roof" if top.roof_share and top.bound else ""
    yield f"{sentence}{roof}."


def _with_fused(profile: StoredProfile, ops: Sequence[OpRow]) -> str:
    """Says how many operators were fused into these: a delegate's whole partition can count as one convolution."""
    count = sum(len(profile.step_of(op)) - 1 for op in ops)
    return f", with {text.counted(count, 'operator')} fused into it," if count else ""


def _noise(cases: CaseListing) -> Iterator[str]:
    if noisy := [case for case in cases.shown if is_noisy(case.row)]:
        yield (
            f"In {text.counted(len(noisy), 'case')} the machine's noise makes the latency doubtful: "
            f"{_some(cases, noisy)}. Measure again when the machine is less busy."
        )
