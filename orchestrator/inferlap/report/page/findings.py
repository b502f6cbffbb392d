"""Writes the sentences that the page opens with. A difference is named only where its interval shows it."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

from inferlap.job import Gate
from inferlap.report import text
from inferlap.report.page.history import CaseHistory
from inferlap.report.page.tradeoffs import newest_choices
from inferlap.report.reading.cases import CaseListing, StoredCase
from inferlap.report.reading.estimates import MEANINGS, latency_words, noise_of
from inferlap.report.reading.profiles import StoredProfile, macs_of, time_of
from inferlap.report.reading.rows import grouped
from inferlap.report.tables import choice
from inferlap.report.tables.load import load_lines
from inferlap.report.tables.summary import is_base
from inferlap.store.tables import OpRow

_NAMED = 2
_FEW = 8
_MARGIN = Gate.margin


def findings(
    cases: CaseListing, profiles: Sequence[StoredProfile], histories: Sequence[CaseHistory], skipped: Sequence[str] = ()
) -> list[list[str]]:
    """Returns the findings in groups: the choices, the faults, what was skipped, each model, and the doubts."""
    sound = [case for case in cases.shown if case.row.latency_us and case.row.outputs_match is not False]
    models = grouped(cases.shown, _model).values()
    groups = (
        [" ".join(choice.sentences(cases, each)) for each in newest_choices(cases)],
        list(_changes(histories)),
        [fault for some in models for fault in _faults(cases, some)],
        [f"Skipped: {reason}" for reason in skipped],
        list(_models(cases, sound, profiles)),
        load_lines(cases),
        [*_noise(cases), *_without_intervals(cases, sound), *_kinds(sound)],
    )
    return list(filter(None, groups))


def _model(case: StoredCase) -> str:
    return case.text("model")


def _models(cases: CaseListing, sound: Sequence[StoredCase], profiles: Sequence[StoredProfile]) -> Iterator[str]:
    """Yields a paragraph for each model: its latency, its clearest differences, and where its time goes."""
    profiled = grouped(
        (each for each in profiles if each.sum_us and each.case.row.outputs_match is not False),
        lambda each: _model(each.case),
    )
    ratio_count = sum(not is_base(case) for case in sound)
    for model, timed in grouped(sound, _model).items():
        costs = _costs(cases, profiled.get(model, []), is_alone=len(timed) == 1)
        yield " ".join([*_range(cases, timed), *_differences(cases, timed, ratio_count), *costs])


def _some(cases: CaseListing, some: Sequence[StoredCase]) -> str:
    names = ", ".join(map(cases.name, some[:_NAMED]))
    return names + (f" and {len(some) - _NAMED:,} more" if some[_NAMED:] else "")


def _faults(cases: CaseListing, of_model: Sequence[StoredCase]) -> Iterator[str]:
    for status, bad in grouped((case for case in of_model if case.row.status != "ok"), lambda c: c.row.status).items():
        who = _model(bad[0]) if len(bad) == len(of_model) else _some(cases, bad)
        reason = (bad[0].row.error or "").partition("\n")[0]
        yield f"{who} {choice.FATES.get(status or '', 'failed')}{': ' if reason else '.'}{reason}"
    if wrong := [case for case in of_model if case.row.outputs_match is False]:
        yield f"Wrong outputs, whatever the speed: {_some(cases, wrong)}."
    if over := [case for case in of_model if case.row.within_budget is False and case.row.status == "ok"]:
        yield f"Over budget: {_some(cases, over)}."


def _range(cases: CaseListing, timed: Sequence[StoredCase]) -> Iterator[str]:
    if len(timed) == 1:
        row = timed[0].row
        tail = f" 99% of all samples took at most {text.duration(row.p99_us)}." if row.p99_us else ""
        yield f"{cases.name(timed[0])} takes {latency_words(row)} per inference.{tail}"
    elif timed:
        least, *_, most = sorted(timed, key=lambda case: case.row.latency_us or 0)
        ends = [
            f"{text.duration(case.row.latency_us)} ({cases.name(case).removeprefix(_model(case)).strip()})"
            for case in (least, most)
        ]
        yield f"{_model(least)} takes from {ends[0]} to {ends[1]}."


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


def _differences(cases: CaseListing, timed: Sequence[StoredCase], ratio_count: int) -> Iterator[str]:
    """Names the largest gain and the largest loss, each judged by the end of its interval that is nearest to 1."""
    paired = [case for case in timed if not is_base(case) and None not in (case.row.ratio_low, case.row.ratio_high)]
    if not paired:
        return
    gain = min(paired, key=lambda case: case.row.ratio_high or 0)
    loss = max(paired, key=lambda case: case.row.ratio_low or 0)
    clear = [(gain, "faster")] if (gain.row.ratio_high or 0) < 1 - _MARGIN else []
    clear += [(loss, "slower")] if (loss.row.ratio_low or 0) > 1 + _MARGIN else []
    chosen = f" As one of {ratio_count:,} ratios, it may owe something to chance." if ratio_count > _FEW else ""
    for case, way in clear:
        row = case.row
        yield (
            f"{cases.name(case) if timed[1:] else 'It'} is {way} than {cases.baseline_name(case)}: it takes "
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


def _costs(cases: CaseListing, profiles: Sequence[StoredProfile], is_alone: bool) -> Iterator[str]:
    """Tells where the time goes in the fastest of a model's profiled cases."""
    if not profiles:
        return
    profile = min(profiles, key=lambda each: each.case.row.latency_us or 0)
    (kind, ops), top = next(iter(profile.by_type.items())), profile.slowest[0]
    where = "" if is_alone else f"In {cases.name(profile.case)}, "
    sentence = (
        f"{where}{kind}{_with_fused(profile, ops)} takes {profile.share(time_of(ops)):.0%} "
        f"of the operators' time. The slowest operator, number {top.op_index} ({top.op_type})"
        f"{_with_fused(profile, [top]) or ','} takes {profile.share(top.time_us):.0%}"
    )
    yield f"{sentence}{_bound(profile, top)}."
    if integers_us := time_of(op for op in profile.slowest if op.integer):
        yield f"Integer kernels take {profile.share(integers_us):.0%} of the time."


def _bound(profile: StoredProfile, op: OpRow) -> str:
    if not op.bound:
        return ""
    if op.roof_share:
        return f", and reaches {op.roof_share:.0%} of its {op.bound} roof"
    rate = (macs_of(profile.step_of(op)) or 0) * 1e6 / (op.time_us or 1)
    return f", and is {op.bound} bound" + (f" at {text.quantity(rate, 'MAC/s')} in integers" if rate else "")


def _with_fused(profile: StoredProfile, ops: Sequence[OpRow]) -> str:
    """Says how many operators were fused into these: a delegate's whole partition can count as one convolution."""
    count = sum(len(profile.step_of(op)) - 1 for op in ops)
    return f", with {text.counted(count, 'operator')} fused into it," if count else ""


def _noise(cases: CaseListing) -> Iterator[str]:
    if noisy := [case for case in cases.shown if noise_of(case.row)]:
        yield (
            f"In {text.counted(len(noisy), 'case')} the machine's noise makes the latency doubtful: "
            f"{_some(cases, noisy)}. Measure again when the machine is less busy. In Cases, each has its remedy."
        )
