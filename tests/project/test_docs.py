"""The manual's commands run, and its links lead somewhere."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from support import missing, need_backend

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)
RUNNERS = {"sh": ["bash", "-euo", "pipefail", "-c"], "python": [sys.executable, "-c"]}


def blocks(page):
    return BLOCK.findall(page.read_text())


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if any(kind in RUNNERS for kind, _ in blocks(page))], ids=lambda page: page.name
)
def test_the_commands_run(page, tmp_path, inferlap):
    """In one empty folder: the shell blocks in order, then the Python ones as one program.

    A YAML block that begins with its file's name is saved under it.
    """
    code = "".join(text for kind, text in blocks(page) if kind in (*RUNNERS, "yaml"))
    for backend in ("tvm", "tensorflow"):
        if re.search(rf"backend\W[^=\n]*{backend}", code):
            need_backend(backend)
    if (address := re.search(r"hf://\S+", code)) and (tried := inferlap("plan", address[0], status=None)).returncode:
        missing(f"the Hugging Face Hub: {tried.stderr}")
    env = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    python = "".join(text for kind, text in blocks(page) if kind == "python")
    for kind, text in [*(block for block in blocks(page) if block[0] != "python"), ("python", python)]:
        if kind == "yaml" and (named := re.match(r"# (\S+\.yaml)\n", text)):
            (tmp_path / named[1]).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / named[1]).write_text(text)
        elif kind in RUNNERS:
            done = subprocess.run([*RUNNERS[kind], text], cwd=tmp_path, env=env, capture_output=True, text=True)
            assert done.returncode == 0, f"{text}\n{done.stdout}\n{done.stderr}"


@pytest.mark.parametrize("page", [*PAGES, ROOT / "examples/README.md"], ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", BLOCK.sub("", page.read_text())):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w\- ]", "", each.lower()).replace(" ", "-") for each in headings]


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []
