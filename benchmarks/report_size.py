"""The size and the times of the report for a real sweep of 500 cases, and the time of `show` for 10,000 rows.

With --screenshot, it makes the picture in the docs from a small sweep instead.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from playwright.sync_api import Page, sync_playwright

SHOWN_ROWS = 10_000
PICTURED = ("model=mobilenet_v1", "backend=litert,onnxruntime", "threads=1,2")
NOT_PICTURED = "nav, #choice, #speed figure + figure, #cases, #scaling, #counters, #hosts, .grid, .fact"
MEASURED = ("model=mlp,mobilenet_v1", "backend=litert,onnxruntime", "protocol=quick")
CASES_PER_SEED = 4


def inferlap(*words: object) -> float:
    """Runs the command, and returns its wall time in seconds."""
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "inferlap", *map(str, words)], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


@contextmanager
def browser_page() -> Iterator[Page]:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1100, "height": 800}, offline=True)
        page.set_default_timeout(0)
        yield page


def wait_for_charts(page: Page) -> None:
    page.locator(".chart").last.locator(".plot-container").wait_for(state="attached")


def measure(results: Path, scratch: Path) -> None:
    summary, page = pq.read_table(results / "summary.parquet"), scratch / "report.html"
    secs = min(inferlap("report", results, "-o", page) for _ in range(3))
    print(f"report of {summary.num_rows} cases: {page.stat().st_size / 1e6:.1f} MB in {secs:.1f} s (best of 3)")
    with browser_page() as tab:
        start = time.perf_counter()
        tab.goto(page.as_uri())
        tab.locator("#cases .filter").first.fill("threads=1")
        filtered_secs = time.perf_counter() - start
        wait_for_charts(tab)
        print(f"opened and filtered in {filtered_secs:.2f} s, with all charts in {time.perf_counter() - start:.2f} s")

    # The same rows again and again, each time as another host's.
    copies = [
        summary.set_column(summary.schema.get_field_index("host"), "host", pa.repeat(f"host{copy}", summary.num_rows))
        for copy in range(SHOWN_ROWS // summary.num_rows + 1)
    ]
    pq.write_table(pa.concat_tables(copies)[:SHOWN_ROWS], scratch / "summary.parquet")
    print(f"show of {SHOWN_ROWS:,} rows: {min(inferlap('show', scratch) for _ in range(3)):.2f} s (best of 3)")


def screenshot(results: Path, page_file: Path, picture: Path) -> None:
    inferlap("report", results, "-o", page_file)
    with browser_page() as page:
        page.goto(page_file.as_uri())
        wait_for_charts(page)
        page.add_style_tag(content=NOT_PICTURED + " { display: none }")
        page.screenshot(path=picture, full_page=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=500, help="the size of the sweep that is run first")
    parser.add_argument("--results", type=Path, help="use this results folder, and run no sweep")
    parser.add_argument("--screenshot", type=Path, metavar="FILE")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        results = args.results or scratch / "mobilenet"
        if not args.results:
            words = PICTURED if args.screenshot else (*MEASURED, f"seed=range({args.cases // CASES_PER_SEED})")
            inferlap("run", *words, f"out={results}")
        if args.screenshot:
            screenshot(results, scratch / "report.html", args.screenshot)
        else:
            measure(results, scratch)


if __name__ == "__main__":
    main()
