"""Tells which case to ship for each workload, in a sentence and in a table of those that are worth a look."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from inferlap.analysis.choosing.budget import figure_of
from inferlap.analysis.choosing.choice import SCORES, Choice, choices, is_sound, time_over
from inferlap.analysis.choosing.workloads import is_given
from inferlap.job import LATENCY, STAGES
from inferlap.report import text
from inferlap.report.reading.cases import CaseListing
from inferlap.report.reading.estimates import PROJECTED, latency_figure, latency_interval
from inferlap.report.reading.rows import key_of
from inferlap.report.table import TextTable
from inferlap.report.tables import quality
from inferlap.store.tables import SummaryRow

FATES = {"timeout": "timed out", "unsupported": "is unsupported"}
"""What to say of a case with that status. With any other but `ok`, it failed."""
_MOST_IN_WORDS = 10
_HEADERS = {LATENCY: "latency", "items_per_s": "items/s", "peak_rss_bytes": "memory", "model_bytes": "size"}
_FORMATS: dict[str, Callable[[float | None], str]] = {
    "_us": text.duration,
    "_rss_bytes": text.mebibytes,
    "_bytes": text.size,
    "accuracy": quality.percent,
    "agreement": quality.percent,
    "cosine": quality.cosine,
}


def open_choices(cases: CaseListing) -> list[Choice]:
    """Returns the choices among the shown cases, without those where one case runs alone and has no budget to meet."""
    found = choices((case.row for case in cases.shown), by_stage=not cases.is_judged_anew)
    return [each for each in found if sum(map(is_sound, each.rows)) > 1 or any(row.budget for row in each.rows)]


def is_asked_for(choice: Choice) -> bool:
    """Tells whether the sweep was meant to choose: it has a budget, an objective or scores of quality, or was raced."""
    signs = ("budget", "objective", "stage", *SCORES)
    return any(getattr(row, name) is not None for row in choice.rows for name in signs)


def choice_notes(cases: CaseListing, found: Sequence[Choice]) -> TextTable:
    """Returns the first few choices in words only, for a sweep that did not ask for them."""
    notes = []
    for choice in found[:_MOST_IN_WORDS]:
        notes += sentences(cases, choice, with_figure=False)
        if others := [cases.name_of(row) for row in choice.front if row is not choice.best]:
            notes.append(f"Also on the front of speed and memory: {'; '.join(others)}.")
    if found[_MOST_IN_WORDS:]:
        notes.append(f"For the choice in all {len(found):,} workloads, add tune.objective={LATENCY}.")
    return TextTable(notes=notes)


def choice_table(cases: CaseListing, found: Sequence[Choice]) -> TextTable:
    """Returns a row for each best case, runner-up and case on a front, with the sentences as its notes."""
    listed = [(row, role) for choice in found for row, role in _listed(choice)]
    rates = ["items_per_s"] if len({row.batch or 1 for row, _ in listed}) > 1 else []
    objectives = (choice.objective.column for choice in found if choice.objective.column not in SCORES)
    columns = list(dict.fromkeys([LATENCY, *objectives, *rates, "peak_rss_bytes", "model_bytes"]))[1:]
    rows = [
        [
            *cases.cells(cases.by_key[key_of(row)]),
            latency_figure(row),
            latency_interval(row),
            *(_figure(row, column) for column in columns),
            *quality.figures(row),
            role,
        ]
        for row, role in listed
    ]
    named = (_HEADERS.get(each, each) for each in columns)
    notes = [sentence for choice in found for sentence in sentences(cases, choice)]
    if any(row.latency_low_projected for row, _ in listed):
        notes.append(f"{PROJECTED} marks a projection below the fastest sample.")
    if any("front" in role for _, role in listed):
        notes.append("A case is on the front if no other is as good in speed, memory and quality, and better in one.")
    return TextTable(
        title="Which to ship" if rows else "",
        headers=[*cases.naming, "latency", "95% CI", *named, *quality.HEADERS, "choice"],
        rows=rows,
        keys=len(cases.naming),
        tail=True,
        notes=notes,
        tones={place: "total" for place, (_, role) in enumerate(listed) if role.startswith("best")},
    ).without_empty_columns()


def race_notes(cases: CaseListing, found: Sequence[Choice]) -> TextTable:
    """Returns what became of a race's cases, and the warnings of its winners."""
    rows = [row for choice in found for row in choice.rows]
    stages = Counter(row.stage for row in rows if is_sound(row))
    ends = [f"{stages[name]:,} in the {name}" for name in STAGES if stages[name]]
    ends += [f"{count:,} {fate}" for fate, count in Counter(map(_fate, rows)).items() if fate]
    winners = (choice.best for choice in found if choice.best)
    warnings = [f"{cases.name_of(row)}: {warning}" for row in winners for warning in row.warnings or ()]
    count = text.counted(len(rows), "case")
    return TextTable(notes=[f"Where the {count} ended: {', '.join(ends)}. `inferlap show` lists them.", *warnings])


def _fate(row: SummaryRow) -> str | None:
    return None if is_sound(row) else "with wrong outputs" if row.status == "ok" else row.status


def sentences(cases: CaseListing, choice: Choice, with_figure: bool = True) -> list[str]:
    """Names the best case and the runner-up, and says whether the data separates them."""
    if not (best := choice.best):
        return [_why_none(cases, choice)]
    column, subject = choice.objective.column, subject_of(cases, choice)
    lead = f"The fastest setting of {subject}" if column == LATENCY else f"The best {column} of {subject}"
    figure = f", at {_figure(best, column)}" if with_figure else ""
    told = f"{lead}{' within budget' if best.budget else ''}: {cases.name_of(best)}{figure}."
    if best.stage and best.stage != STAGES[-1]:
        told += f" It has run only the {best.stage}, so measure it again before you rely on that figure."
    if not (second := choice.runner_up):
        return [told]
    name = cases.name_of(second)
    if column == LATENCY and (second.latency_us or 0) < (best.latency_us or 0):
        told += " It leads in paired turns, which are surer than two latencies."
    if choice.is_separated is False:
        return [f"{told} It cannot be told apart from {name}."]
    if choice.is_separated is None:
        return [told, f"Next is {name}, at {_figure(second, column)}. With no interval, the gap may be chance."]
    if column == LATENCY and (ratio := time_over(second, best)):
        ends = text.ratio_range(ratio.low, ratio.high)
        return [told, f"It is clearly ahead of {name}, which takes {text.times(ratio.value)} the time ({ends})."]
    return [told, f"It is clearly ahead of {name}, at {_figure(second, column)}."]


def _why_none(cases: CaseListing, choice: Choice) -> str:
    subject, host = subject_of(cases, choice), choice.workload.host
    ran = [row for row in choice.rows if row.status == "ok"]
    fitting = [row for row in ran if row.within_budget is not False]
    if not ran:
        fates = " or ".join(dict.fromkeys(FATES.get(row.status or "", "failed") for row in choice.rows))
        return f"{subject} {fates} on {host}, so there is nothing to choose."
    if any(map(is_sound, fitting)):
        return f"No setting of {subject} has a figure for {choice.objective.column} on {host}."
    return f"No setting of {subject} fits the budget{' with the right outputs' if fitting else ''} on {host}."


def subject_of(cases: CaseListing, choice: Choice) -> str:
    """Names the workload by its models, and by those naming keys that the user cannot choose."""
    # A model that did not run has no inputs to be sorted by, and has missed no budget.
    rows = [row for row in choice.rows if row.status == "ok"] or choice.rows
    first, *others = dict.fromkeys(row.model or "" for row in rows)
    models = f"{first} and {len(others)} more" if others[1:] else " and ".join([first, *others])
    keys = [key for key in cases.naming if is_given(key) or (key == "batch" and choice.workload.batch)]
    case = cases.by_key[key_of(choice.best or rows[0])]
    given = " ".join(f"{key}={case.text(key)}" for key in keys if case.text(key))
    return f"{models} at {given}" if given else models


def _listed(choice: Choice) -> Iterator[tuple[SummaryRow, str]]:
    front = set(map(key_of, choice.front))
    for row in {key_of(row): row for row in (choice.best, choice.runner_up, *choice.front) if row}.values():
        roles = {
            "best": row is choice.best,
            "runner-up": row is choice.runner_up,
            "front": key_of(row) in front and row is not choice.best,
            "outside the budget": row.within_budget is False,
            f"{row.stage} only": row.stage not in (None, STAGES[-1]),
        }
        yield row, ", ".join(role for role, applies in roles.items() if applies)


def _figure(row: SummaryRow, column: str) -> str:
    shown = next((each for ending, each in _FORMATS.items() if column.endswith(ending)), text.number)
    return shown(figure_of(row, column))
