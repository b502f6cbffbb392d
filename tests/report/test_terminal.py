"""Units, and tables that fit any width."""

import io
import os
import re
from contextlib import redirect_stdout
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len

from inferlap.report import text
from inferlap.report.table import TextTable
from inferlap.report.terminal import print_tables


def printed(table, width):
    with mock.patch.dict(os.environ, COLUMNS=str(width)), redirect_stdout(io.StringIO()) as out:
        print_tables([table])
    return out.getvalue()


@pytest.mark.parametrize(
    ("shown", "expected"),
    [
        (text.duration(0.75), "0.750 µs"),
        (text.duration(302.4), "302 µs"),
        (text.duration(999.7), "1.00 ms"),
        (text.duration(99.97), "100 µs"),
        (text.duration(1.2e7), "12.0 s"),
        (text.duration(None), ""),
        (text.duration_range(1010, 980, 1040), "0.980–1.04"),
        (text.size(512), "512 B"),
        (text.size(448 << 10), "448 KiB"),
        (text.quantity(12.5e9, "FLOP/s"), "12.5 GFLOP/s"),
        (text.quantity(640, "FLOP/s"), "640 FLOP/s"),
        (text.amount(309_719.0, "ns"), "310 µs"),
        (text.amount(512.0, "bytes"), "512 B"),
        (text.amount(34.5e9, "bytes/s"), "34.5 GB/s"),
        (text.amount(3.0, "count"), "3"),
        (text.number(100_352), "100,352"),
        (text.number(float("nan")), "nan"),
        (text.ratio_range(0.186, 0.193), "0.186–0.193"),
        (text.counted(2, "launch"), "2 launches"),
    ],
)
def test_figures(shown, expected):
    assert shown == expected


@given(st.floats(1e-3, 1e9))
def test_a_duration_reads_back_within_half_a_percent(time_us):
    digits, unit = text.duration(time_us).split()
    read_us = float(digits.replace(",", "")) * {"µs": 1, "ms": 1e3, "s": 1e6}[unit]
    assert read_us == pytest.approx(time_us, rel=0.00501)


@given(st.text())
def test_plain_text_cannot_steer_a_terminal(words):
    assert text.plain(words).isprintable()
    assert text.plain(words) == words or not words.isprintable()


@given(
    st.lists(st.text("abc模型", min_size=1, max_size=12), min_size=1, max_size=5, unique=True),
    st.integers(1, 12),
    st.integers(40, 120),
)
def test_a_table_fits_and_every_figure_stays_whole_under_its_name(names, columns, width):
    rows = [[f"<{name}>", *(f"{place}.{column:03}e9" for column in range(columns))] for place, name in enumerate(names)]
    output = printed(TextTable("", ["model", *(f"c{each}" for each in range(columns))], rows), width)

    assert max(map(cell_len, output.splitlines())) <= width
    for name, *figures in rows:
        for figure in figures:
            assert re.findall(r"<\w+>", output[: output.index(figure)])[-1] == name


def test_only_an_elastic_column_is_ever_shortened():
    rows = [["7", "a/" * 40 + "end", "123,456,789"]]
    table = TextTable("", ["op", "name", "count"], rows, keys=2, elastic="name")
    assert re.fullmatch(r"7   a/a.*….*/end  123,456,789", printed(table, 50).splitlines()[1])
    assert "…" not in printed(table, 200)
    assert "…" not in printed(TextTable("", table.headers, rows, keys=2), 50)


@given(st.text("abc/_", max_size=90), st.text("abc/_", max_size=90), st.integers(20, 60))
def test_names_are_cut_where_they_agree(head, tail, length):
    parts = ["conv_1", "conv_12", "dense"]
    cut = text.shortened_apart([f"{head}/x/{part}/{tail}" for part in parts], length)
    assert all(part in name and len(name) <= length for part, name in zip(parts, cut, strict=True))


@given(st.lists(st.text("ab1/", max_size=60), unique=True), st.integers(1, 40))
def test_names_that_differ_never_come_out_alike(names, length):
    assert len(set(text.shortened_apart(names, length))) == len(names)


@pytest.mark.parametrize("width", [10, 30, 60, 400])
def test_no_width_cuts_a_figure_or_reads_markup(width):
    figures = [f"{each},234,567,890,123" for each in range(6)]
    table = TextTable("", ["[b]", "k", *"abcdef", "note"], [["[red]", "\x1b", *figures, ":x: [/]"]], keys=2, tail=True)
    output = printed(table, width)
    assert all(word in output for word in (*figures, "[b]", "[red]", ":x:", "[/]"))
    assert "\x1b" not in output


def test_a_long_table_keeps_one_line_for_each_row():
    rows = [[f"model_{each}" * 9, f"{each}.5"] for each in range(1000)]
    assert [line.split() for line in printed(TextTable("", ["model", "time"], rows), 40).splitlines()[1:]] == rows
