"""Keeps the columns in docs/results.md equal to their declarations. Run as a script, it writes them anew."""

from dataclasses import fields
from pathlib import Path

from inferlap.store.encoding import schema
from inferlap.store.tables import TABLES, CaseRow

PAGE = Path(__file__).parents[2] / "docs/results.md"
MARK = "<!-- The rest is generated: python tests/report/test_results_page.py -->\n"


def column_table(columns, table):
    def kind(name):
        return str(schema(table).field(name).type).replace("<item: ", " of ").removesuffix(">")

    rows = (f"| `{each.name}` | {kind(each.name)} | {each.metadata['meaning']} |\n" for each in columns)
    return "| column | type | meaning |\n|---|---|---|\n" + "".join(rows)


def current_page():
    common = fields(CaseRow)
    parts = ["### In every table\n\n`hosts` has only the first two.\n\n" + column_table(common, "summary")]
    for name, row in TABLES.items():
        own = [each for each in fields(row) if each not in common]
        parts.append(f"### {name}\n\n{row.__doc__}\n\n{column_table(own, name)}")
    return PAGE.read_text().partition(MARK)[0] + MARK + "\n" + "\n".join(parts)


def test_the_page_is_current():
    assert PAGE.read_text() == current_page(), MARK


if __name__ == "__main__":
    PAGE.write_text(current_page())
