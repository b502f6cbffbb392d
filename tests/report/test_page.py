"""The HTML report, in a browser that has no network."""

import json
import shutil
from datetime import timedelta

import pytest
from playwright.sync_api import expect, sync_playwright

from inferlap.analysis.verdict import judge
from inferlap.report.text import plain
from report.invented import HOSTILE, against, case, extras, operators, write
from support import missing

pytestmark = pytest.mark.slow
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        missing("Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--host-resolver-rules=MAP * ~NOTFOUND"])


@pytest.fixture
def report(browser, inferlap):
    """Builds and opens a report. A request, a dialog, or a word on the console then fails the test."""
    page, faults = browser.new_page(offline=True), []
    page.set_default_timeout(180_000)
    page.on("request", lambda request: request.url.startswith("file:") or faults.append(request.url))
    page.on("console", lambda message: faults.append(message.text))
    page.on("pageerror", lambda error: faults.append(error))
    page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))

    def opened(*words):
        inferlap("report", *words, "-o", "pages/report.html")
        page.goto((inferlap.folder / "pages/report.html").as_uri())
        assert page.locator(".chart > .plot-container").count() == page.locator(".chart").count()
        return page

    yield opened
    page.close()
    assert not faults


def titles(page):
    return page.locator("figure h3").all_inner_texts()


def traces(page, title):
    return page.locator("figure", has=page.get_by_text(title, exact=True)).locator(".chart").evaluate("c => c.data")


def column(page, place):
    return page.locator(f"#cases tbody tr:visible td:nth-child({place})").all_inner_texts()


def test_a_full_sweep_has_every_chart_and_follows_the_colour_scheme(report, tmp_path):
    one = case(latency_us=1200.0, count=48)
    cases = [
        one,
        against(one, case(latency_us=800.0, threads=2)),
        case("cut", None, status="failed", error="Too short."),
    ]
    page = report(write(tmp_path / "full", cases, *extras(one), ops=9, rounds=2, turns=6))

    assert titles(page) == [
        *("Latency", "Against the baseline", "Speed-up with threads", "Samples over time", "Operators by time"),
        *("Time by type", "Live memory by layer", "Roofline", "Kernels by time"),
    ]
    latency = traces(page, "Latency")[0]
    assert (latency["x"], latency["error_x"]["array"]) == ([1.2, 0.8], [0.036, 0.024])
    assert traces(page, "Speed-up with threads")[0]["y"] == [1, 1.5]
    plotted = sorted(speed for trace in traces(page, "Roofline")[1:] for speed in trace["y"])
    measured = sorted(op.flops / op.time_us / 1000 for op in operators(one, 9) if op.table == "ops")
    assert plotted == pytest.approx(measured, rel=0.001)
    noisy, quiet, _ = traces(page, "Samples over time")
    assert (len(noisy["y"]), len(quiet["y"])) == (16, 32)
    assert min(noisy["y"]) > max(quiet["y"])
    for section, words in {"failures": "Too short.", "counters": "has no PMU", "hosts": "Z 3"}.items():
        expect(page.locator(f"#{section}")).to_contain_text(words)

    tick = page.locator(".chart .xtick text").first
    expect(tick).to_have_css("fill", "rgb(27, 31, 36)")
    page.emulate_media(color_scheme="dark")
    expect(tick).to_have_css("fill", "rgb(228, 231, 235)")


def test_a_chart_appears_only_with_its_data(report, tmp_path):
    assert titles(report(write(tmp_path / "bare", [case(latency_low_us=None, latency_high_us=None)]))) == ["Latency"]
    assert titles(report(write(tmp_path / "lost", [case(latency_us=None, status="timeout", error="Hung.")]))) == []
    assert titles(report(write(tmp_path / "empty", []))) == []


def test_tables_sort_by_value_and_filter_and_a_row_opens_its_case(report, tmp_path):
    cases = [case("b", 950.0), case("a", 1200.0, 2), case("c", None, status="failed"), case("d", 20.0)]
    page = report(write(tmp_path / "rows", cases, ops=3))
    header = page.locator("#cases th", has_text="latency")
    header.click()
    assert column(page, 1) == ["d", "b", "a", "c"]
    header.click()
    assert column(page, 1) == ["a", "b", "d", "c"]
    page.locator("#cases .filter").fill("threads=2")
    assert column(page, 1) == ["a"]
    page.locator("#cases tbody tr:visible").click()
    expect(page.locator("#detail .pane")).to_contain_text("Latency: 1.20 ms")
    expect(page.locator("#detail .chart > .plot-container")).to_have_count(4)


def test_names_stay_text(report, tmp_path):
    cases = [case(name, host=name, host_kind=name, warnings=[f"odd: {name}"]) for name in HOSTILE]
    cases += [case(name, None, 2, status="failed", error=name) for name in HOSTILE]
    for folder in ("<b>one", "<i>two"):
        write(tmp_path / "odd" / folder, cases, *(row for each in cases for row in extras(each)), ops=2, rounds=1)
    page = report(tmp_path / "odd")

    assert set(column(page, 1)) == {plain(name) for name in HOSTILE}
    for place, name in enumerate(HOSTILE):
        page.locator("#detail select").select_option(index=place)
        expect(page.locator("#detail .fact").last).to_have_text(f"odd: {plain(name)}")
        assert plain(name) in page.locator("#detail .ytick").all_text_contents()
    assert page.locator("img, b, i").count() == 0
    assert page.locator("script").count() == 2


def test_history_has_a_line_per_kind_of_host_by_time_or_by_tag(report, inferlap, tmp_path):
    for night, (commit, latency_us) in enumerate({"zz": 300.0, "10": 301.0, "aa": 400.0}.items()):
        when = {"started_at": case().started_at + timedelta(days=night), "tags": json.dumps({"commit": commit})}
        weights = {"case_id": commit, "settings": json.dumps({"model": {"sha256": commit}})}
        cases = [case(latency_us=latency_us, **when, **weights), case(host="pi", host_kind="a72", **when, **weights)]
        write(tmp_path / "nights" / commit, cases)

    page = report(tmp_path / "nights")
    lines = {each["name"]: each for each in traces(page, "Latency over time") if each["mode"] == "lines"}
    assert {name: line["y"] for name, line in lines.items()} == {"zen3": [300, 301, 400], "a72": [300] * 3}
    assert lines["a72"]["x"][0] == "2025-03-01T12:00:00Z"
    assert traces(page, "Peak memory over time")[0]["y"] == [45] * 3
    page = report(tmp_path / "nights", "--by", "commit")
    assert page.locator("#history .chart").first.locator(".xtick").all_text_contents() == ["zz", "10", "aa"]
    assert "tags.commit" in inferlap("report", "nights", "--by", "tags.comit", status=2).stderr


def test_a_compared_folder_leads_with_the_verdict_and_the_operators(report, tmp_path):
    old = case("old")
    ruling = dict(zip(("verdict", "verdict_reason"), judge(1.47, 1.53, 0.05), strict=True))
    new = against(old, case("new", 450.0, cohort_id=old.cohort_id, **ruling))
    broken = case("broken", None, cohort_id=old.cohort_id, status="failed", error="It crashed.")
    page = report(write(tmp_path / "pair", [old, new, broken], ops=4))
    assert page.locator("main h2").all_inner_texts()[:2] == ["Verdict", "Findings"]
    verdicts, operators = page.locator("#verdict h3").all_inner_texts()
    assert verdicts == "1 regression, 1 inconclusive, at a margin of 5%" and "Where new is slower" in operators
    expect(page.locator("#verdict")).to_contain_text("broken: failed: It crashed.")


def test_five_hundred_cases_stay_under_ten_megabytes(report, tmp_path):
    cases = []
    for model in range(125):
        first = case(f"model_{model}.tflite", 30 * 1.07**model, count=320)
        cases += [
            first,
            *(against(first, case(first.model, first.latency_us / n**0.6, n, count=320)) for n in (2, 4, 8)),
        ]
    more = (row for each in cases for row in extras(each))
    page = report(write(tmp_path / "many", cases, *more, ops=40, rounds=4, per_turn=5))

    assert (tmp_path / "pages/report.html").stat().st_size < 10_000_000
    assert len(column(page, 1)) == 500
    page.locator("#detail select").select_option("model_124.tflite threads=8")
    expect(page.locator("#detail .pane")).to_contain_text("Latency: 37.9 ms")


def test_a_real_sweep(report, inferlap):
    swept = inferlap.sweep("model=mlp", "backend=litert,onnxruntime", "profile=true", "counters=software")
    page = report(swept.out)
    assert {"Latency", "Against the baseline", "Samples over time", "Operators by time"} <= set(titles(page))
    assert sum(len(each["y"]) for each in traces(page, "Samples over time")[:-1]) > 0
    expect(page.locator("#counters")).to_contain_text("TASK-CLOCK")

    assert inferlap("report").stdout == f"Wrote {swept.out / 'report.html'}\n"
    assert "FULLY_CONNECTED" in inferlap("show", "--ops").stdout


def test_latency_is_drawn_against_rate(report, inferlap):
    def served(rate, p99_us):
        axes = json.dumps({"protocol.rate_per_s": str(rate)})
        figures = {"rate_per_s": rate, "throughput_per_s": min(rate, 900), "overloaded": rate > 900, "p99_us": p99_us}
        return case(HOSTILE[0], 1000.0, case_id=str(rate), axes=axes, streams=1, estimate="load", **figures)

    write(inferlap.folder / "load", [served(1000.0, 90_000.0), served(200.0, 2000.0), served(500.0, 4000.0)])
    tail, middle = report("load").locator("#load .chart").evaluate("chart => chart.data")
    assert (tail["x"], tail["y"], middle["y"]) == ([200, 500, 1000], [2, 4, 90], [1.05] * 3)
    assert tail["marker"]["symbol"] == ["circle", "circle", "x"]
