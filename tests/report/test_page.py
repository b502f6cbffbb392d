"""The HTML report, in a browser that has no network."""

import json
import shutil
from dataclasses import replace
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

    def opened(*words, width=1280):
        page.set_viewport_size({"width": width, "height": 800})
        inferlap("report", *words, "-o", "pages/report.html")
        page.goto((inferlap.folder / "pages/report.html").as_uri())
        expect(page.locator(".chart > .plot-container")).to_have_count(page.locator(".chart").count())
        return page

    yield opened
    page.close()
    assert not faults


@pytest.fixture(params=[1280, 390], ids=["desktop", "phone"])
def sized(request, report):
    """Opens a report at a desktop's width and at a phone's."""
    return lambda *words: report(*words, width=request.param)


def titles(page):
    return page.locator("figure h3").all_inner_texts()


def traces(page, title):
    return page.locator("figure", has=page.get_by_text(title, exact=True)).locator(".chart").evaluate("c => c.data")


def column(page, place):
    return page.locator(f"#cases tbody tr:visible td:nth-child({place})").all_inner_texts()


def test_a_large_page_draws_its_charts_after_it_has_opened(report, tmp_path):
    page = report(write(tmp_path / "many", [case(f"net{n}.tflite", 100.0 + n) for n in range(320)]))
    assert len(column(page, 1)) == 320 and page.locator(".chart > .plot-container").count()


def test_a_full_sweep_has_every_chart_and_follows_the_colour_scheme(report, tmp_path):
    one = case(latency_us=1200.0, count=48)
    cases = [
        one,
        against(one, case(latency_us=800.0, threads=2)),
        case("cut", None, status="failed", error="Too short."),
    ]
    page = report(write(tmp_path / "full", cases, *extras(one), ops=9, rounds=2, turns=6))

    assert titles(page) == [
        *("Speed against memory", "Latency", "Against the baseline", "Speed-up with threads", "Samples over time"),
        *("Operators by time", "Time by type", "Live memory by layer", "Roofline", "Kernels by time"),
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


def test_the_address_holds_the_sort_the_filter_and_the_case(sized, tmp_path):
    cases = [case("b", 950.0), case("a&b #1", 1200.0, 2), case("c", None, status="failed"), case("d", 20.0)]
    page = sized(write(tmp_path / "rows", cases, ops=3))
    header, box = page.locator("#cases th", has_text="latency"), page.locator("#cases .filter")
    header.click()
    assert column(page, 1) == ["d", "b", "a&b #1", "c"]
    header.click()
    assert column(page, 1) == ["a&b #1", "b", "d", "c"]
    box.fill("nowhere")
    expect(page.locator("#cases .empty")).to_contain_text("No row matches “nowhere”")
    box.fill("threads=2")
    assert column(page, 1) == ["a&b #1"]
    box.fill("ok")
    page.locator("#cases tbody tr:visible td").first.click()
    expect(page.locator("#detail .pane")).to_contain_text("Latency: 1.20 ms")
    page.locator("nav a", has_text="Hosts").click()
    page.go_back()

    link = page.url
    page.goto("about:blank")
    page.goto(link)
    expect(page.locator("#detail .pane")).to_contain_text("Latency: 1.20 ms")
    expect(page.locator("#detail h2")).to_be_in_viewport()
    expect(page.locator("#detail .chart > .plot-container")).to_have_count(4)
    assert (column(page, 1), box.input_value()) == (["a&b #1", "b", "d"], "ok")
    expect(page.locator("#cases .empty")).to_be_empty()

    box.focus()
    while not page.evaluate("document.activeElement.matches('tr')"):
        page.keyboard.press("Tab")
    for key in ("ArrowDown", "ArrowDown", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("#detail .pane")).to_contain_text("Latency: 20.0 µs")
    expect(page.locator("#detail")).to_be_focused()


def test_figures_are_in_view_with_their_doubts_and_the_budget(sized, tmp_path):
    name = "a_segmentation_model_for_the_front_camera_{}_exported_with_dynamic_shapes_for_release.tflite".format
    limited = {"budget": '{"p99_us": 900, "at_least.accuracy": 0.9}', "input_shapes": '{"x": [1, 8]}'}
    first = case(name("fp32"), 800.0, within_budget=False, accuracy=0.95, **limited)
    cases = [
        first,
        against(first, case(name("int8"), within_budget=True, accuracy=0.93, warnings=["noisy: Stop it."], **limited)),
        against(first, case(name("fp16"), 990.0, within_budget=False, accuracy=0.95, verdict="regression", **limited)),
    ]
    counted = next(extras(first))
    counts = [
        replace(counted, event=f"perf::STALLED-CYCLES-{each}", op_index=index, value=123456789.0, unit=None)
        for each in range(9)
        for index in (None, 0, 1)
    ]
    page = sized(write(tmp_path / "wide", cases, *counts, ops=3, rounds=1))

    beyond = "all => all.filter(each => each.getBoundingClientRect().right > innerWidth).map(each => each.outerHTML)"
    assert page.locator("td, th, .chart, .point").evaluate_all(beyond) == []
    assert page.locator(".scroll").evaluate_all("all => all.every(each => each.scrollWidth <= each.clientWidth + 1)")
    expect(page.locator("#counters")).to_contain_text("123,456,789")
    for kind in ("fp32", "int8", "fp16"):
        expect(page.locator("#speed .chart").first).to_contain_text(kind)

    noisy = page.locator("#cases td", has_text="noisy")
    expect(noisy).to_contain_text("300 µs")
    noisy.locator("summary").click()
    expect(noisy.get_by_text("Stop it.")).to_be_visible()
    assert traces(page, "Latency")[0]["marker"]["symbol"] == ["circle", "circle-open", "circle"]
    expect(page.locator("#cases tbody td:last-child").last).to_have_text("OVER BUDGET REGRESSION [1]")

    expect(page.locator("#findings li").first).to_contain_text(f"within budget: {name('int8')}")
    points = {each["name"]: (each["x"], each["y"]) for each in traces(page, "Speed against quality")}
    assert points["best"] == ([0.51], [pytest.approx(93)])
    upright, level = page.locator("#tradeoffs .chart").first.evaluate("chart => chart.layout.shapes")
    assert (upright["x0"], level["y0"]) == pytest.approx((0.9, 90))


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


def test_five_hundred_cases_stay_under_eight_megabytes(report, tmp_path):
    cases = []
    for model in range(125):
        first = case(f"model_{model}.tflite", 30 * 1.07**model, count=320)
        cases += [
            first,
            *(against(first, case(first.model, first.latency_us / n**0.6, n, count=320)) for n in (2, 4, 8)),
        ]
    more = (row for each in cases for row in extras(each))
    page = report(write(tmp_path / "many", cases, *more, ops=40, rounds=4, per_turn=5))

    assert (tmp_path / "pages/report.html").stat().st_size < 8_000_000
    assert len(column(page, 1)) == 500
    assert all(f"model_{model}.tflite takes from" in page.locator("#findings").text_content() for model in (0, 124))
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


def test_a_real_sweep_explains_an_int8_model_and_lists_what_was_skipped(report, inferlap, models):
    swept = inferlap.sweep(f"model={models / 'tiny_resnet8_int8.tflite'}", "backend=litert,onnxruntime", "profile=true")
    page = report(swept.out)
    expect(page.locator("#findings")).to_contain_text("is compute bound at")
    expect(page.locator("#findings")).to_contain_text("Skipped: tiny_resnet8_int8.tflite is a TensorFlow Lite model")


def test_latency_is_drawn_against_rate(report, inferlap):
    def served(rate, p99_us):
        axes = json.dumps({"protocol.rate_per_s": str(rate)})
        figures = {"rate_per_s": rate, "throughput_per_s": min(rate, 900), "overloaded": rate > 900, "p99_us": p99_us}
        return case(HOSTILE[0], 1000.0, case_id=str(rate), axes=axes, streams=1, estimate="load", **figures)

    write(inferlap.folder / "load", [served(1000.0, 90_000.0), served(200.0, 2000.0), served(500.0, 4000.0)])
    tail, middle = report("load").locator("#load .chart").evaluate("chart => chart.data")
    assert (tail["x"], tail["y"], middle["y"]) == ([200, 500, 1000], [2, 4, 90], [1.05] * 3)
    assert tail["marker"]["symbol"] == ["circle", "circle", "x"]
