"""The results folder, without measuring anything."""

import json
import pickle
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import make_dataclass
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from inferlap import ConfigError, load
from inferlap.store import encoding, journal, writing
from inferlap.store.encoding import encode, schema
from inferlap.store.folder import new_folder
from inferlap.store.tables import (
    FORMAT_VERSION,
    TABLES,
    CounterRow,
    HostRow,
    MetricRow,
    OpRow,
    SampleRow,
    SummaryRow,
    TrialRow,
)
from inferlap.store.writing import Writer

PASSES = ("timing", "ops", "counters:a", "counters:b")


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def rows_of(cohort, case, host="h", name="timing"):
    ids = {"cohort_id": cohort, "case_id": case, "host": host}
    kind, _, counter_set = name.partition(":")
    tagged = {**ids, "kind": kind, "counter_set": counter_set or None}
    own = {
        "timing": [SummaryRow(**ids, status="ok"), SampleRow(**ids)],
        "ops": [OpRow(**ids)],
        "counters": [CounterRow(**ids, counter_set=counter_set)],
    }
    return [TrialRow(**tagged, status="ok"), MetricRow(**tagged), HostRow(host=host), *own[kind]]


def write(folder, *cohorts):
    with Writer(folder, "name: test\n") as writer:
        for rows in cohorts:
            writer.commit(encode(rows))
    return writer


def column(results, table, name):
    return results[table][name].to_pylist()


def test_an_ended_sweep_is_nine_plain_files(tmp_path):
    write("out", rows_of("c1", "a"), rows_of("c2", "b"))
    assert sorted(each.name for each in tmp_path.glob("out/*")) == sorted(
        ["config.yaml", "sweep.json", *(f"{name}.parquet" for name in TABLES)]
    )
    for name in TABLES:
        assert pq.read_table(f"out/{name}.parquet").schema == schema(name)
    assert duckdb.sql("select case_id from 'out/summary.parquet'").fetchall() == [("a",), ("b",)]
    assert duckdb.sql("select count(*) from 'out/kernels.parquet'").fetchall() == [(0,)]
    assert column(load("out"), "hosts", "host") == ["h"]


@pytest.mark.slow
@settings(max_examples=25)
@given(
    st.lists(
        st.lists(st.tuples(st.sampled_from("ab"), st.sampled_from("hi"), st.sampled_from(PASSES)), max_size=5),
        max_size=3,
    )
)
def test_the_tables_hold_the_latest_attempt_per_case_host_and_pass(tmp_path_factory, runs):
    folder, latest = tmp_path_factory.mktemp("latest"), {}

    def check():
        expected = [row for (case, host, name), cohort in latest.items() for row in rows_of(cohort, case, host, name)]
        for name, table in load(folder).items():
            wanted = {str(vars(row)) for row in expected if row.table == name}
            assert sorted(map(str, table.to_pylist())) == sorted(wanted)

    for run, attempts in enumerate(runs):
        with Writer(folder, "") as writer:
            for place, attempt in enumerate(attempts):
                latest[attempt] = f"{run}.{place}"
                writer.commit(encode(rows_of(latest[attempt], *attempt)))
            check()
        check()


def test_the_summary_is_in_the_plans_order_whenever_cohorts_end():
    with Writer("out", "", ["a", "b"]) as writer:
        for case in ("b", "earlier", "a"):
            writer.commit(encode(rows_of(f"cohort of {case}", case)))
    assert column(load("out"), "summary", "case_id") == ["earlier", "a", "b"]


def test_a_retry_keeps_the_baseline_trials_that_other_ratios_need():
    for_ratios = {"cohort_id": "c2", "case_id": "a", "host": "h"}
    paired = [*rows_of("c2", "b"), TrialRow(**for_ratios, kind="baseline"), SampleRow(**for_ratios)]
    write("out", rows_of("c1", "a"), paired, rows_of("c3", "a"))
    samples = load("out").read("samples", ["cohort_id", "case_id"]).to_pylist()
    assert [tuple(row.values()) for row in samples] == [("c2", "b"), ("c2", "a"), ("c3", "a")]


def test_a_rewritten_summary_row_keeps_its_samples():
    write("out", rows_of("c1", "a"))
    write("out", [SummaryRow(cohort_id="c1", case_id="a", host="h", status="ok", within_budget=False)])
    assert column(load("out"), "summary", "within_budget") == [False]
    assert column(load("out"), "samples", "cohort_id") == ["c1"]


DIES_AT_A_STEP = """
import os, pickle, signal, sys, pyarrow
from inferlap.store.writing import Writer

commits, steps = pickle.load(sys.stdin.buffer), 0
pyarrow.array([0]).filter([True])  # Loads, once, what each child would.

def count(event, args):
    global steps
    if event in ("os.rename", "os.remove", "os.rmdir") and str(args[0]).startswith(folder):
        steps += 1
        if steps == last:
            os.kill(os.getpid(), signal.SIGKILL)

for last in range(1, 1000):
    folder = f"out{last}"
    if not os.fork():
        with Writer(folder, "") as writer:
            writer.commit(commits[0])
        sys.addaudithook(count)
        with Writer(folder, "") as writer:
            for commit in commits[1:]:
                writer.commit(commit)
                print(last, flush=True)
        os._exit(0)
    if os.wait()[1] == 0:
        break
"""


@pytest.mark.slow
def test_a_writer_killed_at_any_step_loses_and_doubles_nothing(tmp_path):
    commits = [encode(rows_of(*each)) for each in (("c1", "a"), ("c2", "b"), ("c3", "a"))]
    done = subprocess.run([sys.executable, "-c", DIES_AT_A_STEP], input=pickle.dumps(commits), capture_output=True)
    states = [["c1"], ["c1", "c2"], ["c2", "c3"]]
    folders = list(tmp_path.glob("out*"))
    assert len(folders) > 20, done.stderr
    for folder in folders:
        acknowledged = done.stdout.decode().split().count(folder.name.removeprefix("out"))
        found = column(load(folder), "summary", "cohort_id")
        assert found in states[acknowledged : acknowledged + 2]
        assert column(load(folder), "samples", "cohort_id") == found
        write(folder)
        for name in ("summary", "samples", "trials", "metrics"):
            assert pq.read_table(folder / f"{name}.parquet")["cohort_id"].to_pylist() == found
        assert not (folder / "pending").exists()


def test_ctrl_c_waits_for_the_tables_to_be_whole(monkeypatch):
    compact = journal.Journal.compact
    monkeypatch.setattr(journal.Journal, "compact", lambda *args: (signal.raise_signal(signal.SIGINT), compact(*args)))
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        write("out", rows_of("c1", "a"))
    signal.signal(signal.SIGINT, previous)
    assert pq.read_table("out/summary.parquet").num_rows == 1


def test_results_loaded_during_a_sweep_outlive_its_compaction():
    with Writer("out", "") as writer:
        writer.commit(encode(rows_of("c1", "a")))
        results = load("out")
        assert results.summary.num_rows == 1
    assert results.samples.num_rows == 1


def test_a_second_writer_is_refused():
    with Writer("out", "first") as first:
        with pytest.raises(ConfigError, match="Another inferlap is writing to out"):
            write("out")
        first.commit(encode(rows_of("c1", "a")))
    assert write("out").sweep_id == first.sweep_id


def test_an_earlier_config_is_kept(tmp_path):
    for config in ("one", "one", "two"):
        with Writer("out", config):
            pass
    assert {each.name: each.read_text() for each in tmp_path.glob("out/*.yaml")} == {
        "config.yaml": "two",
        "config-1.yaml": "one",
    }


@pytest.mark.parametrize("name", ["config.yaml", "summary.parquet", "sweep.json", "pending"])
def test_a_users_file_is_never_overwritten(tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(ConfigError, match=name):
        write(tmp_path)
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [(name, "mine")]


def test_other_files_may_share_the_folder(tmp_path):
    (tmp_path / "batch.log").write_text("mine")
    write(tmp_path, rows_of("c1", "a"))
    assert (tmp_path / "batch.log").read_text() == "mine"


@pytest.mark.parametrize("out", ["s3://bucket/run", "file", "file/below"])
def test_out_is_a_local_folder(tmp_path, out):
    (tmp_path / "file").touch()
    with pytest.raises(ConfigError, match=out):
        write(out)
    assert list(tmp_path.iterdir()) == [tmp_path / "file"]


def test_many_sweeps_load_together():
    write("results/one", rows_of("c1", "a"))
    write("results/two", rows_of("c2", "a"))
    for given_folders in (["results/one", "results/two"], ["results"], ["results/*", "results/two"]):
        assert column(load(*given_folders), "summary", "cohort_id") == ["c1", "c2"]


def test_a_copy_of_the_tables_alone_loads():
    write("out", rows_of("c1", "a"))
    shutil.copytree("out", "copy", ignore=shutil.ignore_patterns("*.json", "*.yaml", "samples*"))
    assert (load("copy").summary.num_rows, load("copy").samples.num_rows) == (1, 0)


def test_the_newest_sweep_may_be_outside_results():
    with pytest.raises(ConfigError, match="no sweep"):
        load()
    write(new_folder("a/b c"), rows_of("c1", "a"))
    write("elsewhere", rows_of("c2", "a"))
    assert column(load(), "summary", "cohort_id") == ["c2"]
    shutil.rmtree("elsewhere")
    assert column(load(), "summary", "cohort_id") == ["c1"]


def test_sweeps_of_one_second_get_their_own_folders():
    assert len({new_folder("same") for _ in range(3)}) == 3


def test_a_default_folder_that_cannot_be_made_asks_for_out(tmp_path):
    (tmp_path / "results").touch()
    with pytest.raises(ConfigError, match="Choose another out="):
        new_folder("any")


def test_a_tilde_that_names_no_user_is_part_of_the_name():
    with pytest.raises(ConfigError, match="~nobody-here does not exist"):
        load("~nobody-here")


def test_a_newer_format_is_refused_by_name(tmp_path):
    write("out")
    (tmp_path / "out/sweep.json").write_text(json.dumps({"sweep_id": "s", "format_version": FORMAT_VERSION + 1}))
    for use in (load, write):
        with pytest.raises(ConfigError, match=f"out is in results format {FORMAT_VERSION + 1}"):
            use("out")


def test_a_column_that_an_older_file_lacks_is_null():
    write("out", rows_of("c1", "a"))
    pq.write_table(pq.read_table("out/summary.parquet").drop_columns("verdict"), "out/summary.parquet")
    write("out", rows_of("c2", "b"))
    assert load("out").summary.schema == schema("summary")
    assert column(load("out"), "summary", "verdict") == [None, None]


@contextmanager
def a_later_inferlap():
    """Makes the store that of the next format, in which `turns` and `hosts` have a column `added`."""
    with pytest.MonkeyPatch.context() as patch:
        for module in (encoding.__name__, writing.__name__, new_folder.__module__):
            patch.setattr(f"{module}.FORMAT_VERSION", FORMAT_VERSION + 1)
        for name in ("turns", "hosts"):
            wider = make_dataclass(name, [("added", int | None, None)], bases=(TABLES[name],), frozen=True)
            patch.setitem(TABLES, name, wider)
        schema.cache_clear()
        try:
            yield
        finally:
            schema.cache_clear()


@pytest.mark.parametrize("killed", [False, True])
def test_a_folder_that_a_later_format_resumes_stays_whole_and_is_refused_by_the_earlier(killed):
    shutil.copytree(Path(__file__).parents[2] / "results/format-1", "out")
    Path("out/sweep.json").write_text(json.dumps({"sweep_id": "s", "format_version": 1}, indent=8))
    with Writer("out", "") as writer:
        writer.commit(encode([*rows_of("c1", "a"), TABLES["turns"](cohort_id="c1", case_id="a")]))
        shutil.copytree("out", "killed")
    folder = "killed" if killed else "out"
    before = {name: table.to_pylist() for name, table in load(folder).items()}

    with a_later_inferlap():
        with Writer(folder, "") as writer:
            marker = json.loads(Path(folder, "sweep.json").read_text())
            assert marker == {"sweep_id": "s", "format_version": FORMAT_VERSION + 1}
            with pytest.raises(ConfigError, match="Another inferlap"):
                write(folder)
            writer.commit(encode([TABLES["turns"](case_id="b", added=7), TABLES["hosts"](host="new", added=8)]))
        after = {name: table.to_pylist() for name, table in load(folder).items()}
    for name, added in (("turns", 7), ("hosts", 8)):
        assert [row.pop("added") for row in after[name]] == [*[None] * len(before[name]), added]
        after[name].pop()
    assert after == before
    for use in (load, write):
        with pytest.raises(ConfigError, match=f"{folder} is in results format {FORMAT_VERSION + 1}"):
            use(folder)


def test_tables_without_rows_load_and_resume():
    write("out")
    write("out")
    assert [table.num_rows for table in load("out").values()] == [0] * len(TABLES)


def with_a_bad_page(path):
    path.write_bytes(b"PAR1" + bytes(60) + path.read_bytes()[64:])


def with_another_type(path):
    pq.write_table(pa.table({"case_id": [1]}), path)


@pytest.mark.parametrize("spoil", [with_a_bad_page, with_another_type])
def test_a_table_that_cannot_be_read_is_named(tmp_path, spoil):
    write("out", rows_of("c1", "a"))
    spoil(tmp_path / "out/summary.parquet")
    for use in (lambda: load("out").summary, lambda: write("out", rows_of("c2", "b"))):
        with pytest.raises(ConfigError, match=r"summary\.parquet.*Restore it"):
            use()


def test_a_damaged_table_is_named_and_left_alone(tmp_path):
    write("out", rows_of("c1", "a"))
    (tmp_path / "out/samples.parquet").write_bytes(b"cut short")
    with pytest.raises(ConfigError, match=r"samples\.parquet is damaged"):
        write("out")
    assert load("out").summary.num_rows == 1
    assert (tmp_path / "out/samples.parquet").read_bytes() == b"cut short"
