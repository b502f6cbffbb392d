"""Keeps docs/keys.md equal to the keys' declarations. Run as a script, it writes the page anew."""

from pathlib import Path

from inferlap import plugins
from inferlap.sweep.checking.keys import KEYS, TARGET_KEYS

PAGE = Path(__file__).parents[2] / "docs/keys.md"
HEAD = """\
# Keys

Every key of [a sweep](sweeps.md). `python tests/project/test_keys_page.py` writes this page from their declarations.
"""
ROLES = {
    "axis": ("Axes", "Each of these can be an axis, and is part of the case's id."),
    "label": ("Passes and labels", "These have one value for each case, and are no part of its id."),
    "sweep": ("The whole sweep", "These have one value for the sweep."),
}


def row(name, declared):
    default = str(declared.default).lower().removesuffix(".0")
    shown = "" if declared.default in (None, "", (), [], {}) else f"`{default}`"
    return f"| `{name.replace('*', 'NAME')}` | {shown} | {declared.help} |\n"


def section(title, about, rows):
    return f"\n## {title}\n\n{about}\n\n| key | default | meaning |\n|---|---|---|\n{''.join(rows)}"


def sections():
    for role, (title, about) in ROLES.items():
        yield section(title, about, (row(key.name, key) for key in KEYS if key.role == role))
    about = "Each [board or phone](boards.md) has its own values of these, which are no part of a case's id."
    yield section("Targets", about, (row(key.name, key) for key in TARGET_KEYS))
    for name, backend in plugins.backends().items():
        if backend.options:
            about = f"The devices of this backend are {', '.join(f'`{each}`' for each in backend.devices)}."
            rows = (row(f"backend.{option}", declared) for option, declared in backend.options.items())
            yield section(f"Options of {name}", about, rows)


def page():
    return HEAD + "".join(sections())


def test_the_page_is_up_to_date():
    assert PAGE.read_text() == page(), "run python tests/project/test_keys_page.py"


if __name__ == "__main__":
    PAGE.write_text(page())
