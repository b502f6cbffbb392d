"""Puts the page together from its sections and the template."""

import base64
import gzip
import html
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from plotly.offline import get_plotlyjs

from inferlap import __version__
from inferlap.report import text
from inferlap.report.page.detail import case_charts
from inferlap.report.page.findings import findings
from inferlap.report.page.history import histories, history_pane
from inferlap.report.page.load import load_panes
from inferlap.report.page.overview import comparison_charts, scaling_panes
from inferlap.report.page.parts import Pane, Section
from inferlap.report.page.timeline import read_timelines
from inferlap.report.page.tradeoffs import newest_choices, tradeoff_panes
from inferlap.report.reading.cases import CaseListing, narrowed
from inferlap.report.reading.counts import whole_counts
from inferlap.report.reading.estimates import latency_words, meaning_of
from inferlap.report.reading.profiles import StoredProfile, read_profiles
from inferlap.report.reading.rows import grouped, rows_of
from inferlap.report.table import TextTable
from inferlap.report.tables.choice import choice_table
from inferlap.report.tables.counters import counter_tables, totals_table
from inferlap.report.tables.operators import operator_tables
from inferlap.report.tables.phases import phase_tables
from inferlap.report.tables.quality import quality_tables
from inferlap.report.tables.summary import legend, remarks, summary_table
from inferlap.store.tables import HostRow

if TYPE_CHECKING:
    from inferlap.store.reading import Results

_LONG_NAME = 24
"""A longer name may wrap anywhere, to leave room for the figures."""
# What a page may hold of each kind, shared among its cases, so that its size has a bound.
_PANES, _CHARTED = 500, 2_000
_SAMPLES, _SAMPLES_EACH = 120_000, 2_000
_OPERATORS, _OPERATORS_EACH = 5_000, 200
_COUNTER_ROWS = 5_000
_SWEEPS_IN_DETAIL = 20


def render(results: "Results", cases: CaseListing, by: str, verdicts: Sequence[TextTable] = ()) -> str:
    """Returns the whole page as HTML. `by` is the key that orders each case's history, and `verdicts` lead the page."""
    cases = _newest_first(cases)
    newest = list(dict.fromkeys(case.row.sweep_id for case in cases.shown))[:_SWEEPS_IN_DETAIL]
    recent = results.only(newest)
    profiles = read_profiles(recent, [case for case in cases.shown if case.row.sweep_id in newest][:_PANES])
    pasts = histories(cases, by, results.name_of)
    charted = replace(cases, shown=cases.shown[:_CHARTED])
    charts, uncharted = list(comparison_charts(charted)), _cut(_CHARTED, len(cases.shown))
    undetailed = _cut(len(profiles), len(cases.shown))
    sections = [
        Section("verdict", "Verdict", [Pane("", tables=verdicts)] if verdicts else []),
        Section("history", "History", [history_pane(each) for each in pasts[:_PANES]], _cut(_PANES, len(pasts))),
        *_choices(charted),
        Section("speed", "Speed", [Pane("", charts)] if charts else [], uncharted),
        Section(
            "cases",
            "Cases",
            [Pane("", tables=[_summary(cases), *quality_tables(cases), *phase_tables(results, cases)])],
        ),
        Section("load", "Under load", list(load_panes(results, charted)), uncharted),
        Section("failures", "Failures", list(_failures(cases))),
        Section("scaling", "Thread scaling", list(scaling_panes(charted)), uncharted),
        Section("detail", "Case in detail", list(_details(recent, cases, profiles)), undetailed),
        _counters(results, recent, cases, profiles),
        Section("hosts", "Hosts", list(_hosts(results, cases))),
    ]
    environment = Environment(
        loader=PackageLoader("inferlap.report.page", "assets"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(plain=text.plain_lines)
    environment.globals.update(cells=_cells, pack=_pack)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "ensure_ascii": False}
    names = [(folder.resolve() if isinstance(folder, Path) else folder).name for folder in results.folders]
    dates = sorted({f"{case.row.started_at:%Y-%m-%d}" for case in cases.shown if case.row.started_at})
    return environment.get_template("page.html").render(
        title=names[0] if len(names) == 1 else f"{len(names):,} sweeps",
        period=" to ".join(dict.fromkeys(dates[:1] + dates[-1:])),
        count=text.counted(len(cases.shown), "case"),
        version=__version__,
        findings=findings(cases, profiles, pasts, results.skipped()),
        sections=[section for section in sections if section.panes],
        plotly=get_plotlyjs(),
    )


def _cells(row: Sequence[str], figures: range) -> Markup:
    """Returns a row's HTML. The template would take several times as long over a page's many cells."""
    cells = []
    for place, cell in enumerate(row):
        kind = ' class="n"' if place in figures else ' class="long"' if len(cell) > _LONG_NAME else ""
        value = mark = ""
        if isinstance(cell, text.Figure) and cell.value is not None:
            value = f' data-value="{cell.value:.7g}"'
            mark = cell.noise and f"<details><summary>noisy</summary><p>{html.escape(cell.noise)}</p></details>"
        cells.append(f"<td{kind}{value}>{html.escape(text.plain_lines(cell))}{mark}</td>")
    return Markup("".join(cells))


def _pack(markup_of: Callable[[Pane], str], panes: Sequence[Pane]) -> str:
    """Returns the panes' HTML as gzipped JSON in base64. Panes repeat each other's words, and shrink several times."""
    packed = gzip.compress(json.dumps(list(map(markup_of, panes)), ensure_ascii=False).encode(), 6, mtime=0)
    return base64.b64encode(packed).decode()


def _cut(shown: int, count: int) -> str:
    return f"Here are the first {shown:,} of {count:,}. Choose others with --where." if count > shown else ""


def _newest_first(cases: CaseListing) -> CaseListing:
    sweeps = grouped(cases.shown, lambda case: case.row.sweep_id).values()
    by_start = sorted(sweeps, key=lambda sweep: sweep[0].text("started_at"), reverse=True)
    return replace(cases, shown=[case for sweep in by_start for case in sweep])


def _summary(cases: CaseListing) -> TextTable:
    table = summary_table(cases)
    return replace(table, notes=list(filter(None, [legend(cases), *table.notes])))


def _choices(cases: CaseListing) -> Iterator[Section]:
    if found := newest_choices(cases):
        note = _cut(_PANES, len(found))
        yield Section("choice", "Choice", [Pane("", tables=[choice_table(cases, found[:_PANES])])], note)
        yield Section("tradeoffs", "Trade-offs", list(tradeoff_panes(cases, found[:_PANES])), note)


def _failures(cases: CaseListing) -> Iterator[Pane]:
    bad = [case for case in cases.shown if case.row.status != "ok"]
    groups = grouped(bad, lambda case: (case.row.status or "", case.row.error or ""))
    rows = [["\n".join(text.plain(cases.name(case)) for case in group), *why] for why, group in groups.items()]
    if rows:
        yield Pane("", tables=[TextTable("", ["cases", "status", "reason"], rows, keys=2, tail=True)])


def _details(results: "Results", cases: CaseListing, profiles: Sequence[StoredProfile]) -> Iterator[Pane]:
    if not profiles:
        return
    timelines = read_timelines(results, [each.case for each in profiles], min(_SAMPLES // len(profiles), _SAMPLES_EACH))
    top = min(_OPERATORS // len(profiles), _OPERATORS_EACH)
    for profile in profiles:
        case = profile.case
        latency = [f"Latency: {latency_words(case.row)}. It is {meaning_of(case.row)}."] if case.row.latency_us else []
        facts = [*latency, *remarks(case.row)]
        tables = list(operator_tables(profile, top))
        yield Pane(cases.name(case), list(case_charts(profile, timelines[case.key])), tables, facts)


def _counters(results: "Results", recent: "Results", cases: CaseListing, profiles: Sequence[StoredProfile]) -> Section:
    """Returns the section of all cases' whole counts, and of each case's operators as far as there is room."""
    whole = whole_counts(results, cases)
    candidates = [each for each in profiles if each.case.key in whole]
    rows_before = accumulate((len(each.ops) for each in candidates), initial=0)
    detailed = [each.case for each, rows in zip(candidates, rows_before, strict=False) if rows < _COUNTER_ROWS]
    panes = [Pane("All cases", tables=[totals_table(results, cases, whole)])] if len(whole) > 1 else []
    if detailed:
        stored = {name: narrowed(recent[name], detailed) for name in ("counters", "ops", "metrics")}
        *tables, remarks = counter_tables(stored, replace(cases, shown=detailed))
        for case, table in zip(detailed, tables, strict=True):
            panes.append(Pane(cases.name(case), tables=[replace(table, notes=[*table.notes, *remarks.notes])]))
    return Section("counters", "Counters", panes, _cut(len(detailed), len(whole)))


def _hosts(results: "Results", cases: CaseListing) -> Iterator[Pane]:
    shown = {(case.row.sweep_id, case.row.host) for case in cases.shown}
    hosts = [each for each in rows_of(results["hosts"], HostRow) if (each.sweep_id, each.host) in shown]
    headers = ["host", "kind", "processor", "system", "cores", "memory", "L1d", "L2", "L3"]
    if rows := list(dict.fromkeys(map(_host_cells, hosts))):
        notes = list(dict.fromkeys(filter(None, map(_host_note, hosts))))
        yield Pane("", tables=[TextTable("", headers, rows, keys=4, notes=notes).without_empty_columns()])


def _host_cells(host: HostRow) -> tuple[str, ...]:
    names = (host.host, host.host_kind, host.cpu_model, " ".join(filter(None, [host.arch, host.kernel])))
    sizes = (host.memory_bytes, host.l1d_bytes, host.l2_bytes, host.l3_bytes)
    return (*(name or "" for name in names), text.number(host.physical_cores), *map(text.size, sizes))


def _host_note(host: HostRow) -> str:
    pairs = {"virtualisation": host.virtualisation, "governor": host.governor}
    pairs |= json.loads(host.labels or "{}") | json.loads(host.versions or "{}")
    facts = "; ".join([*(host.devices or ()), *(f"{name} {value}" for name, value in pairs.items() if value)])
    return facts and f"{host.host}: {facts}"
