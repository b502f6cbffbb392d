"""A cohort on a node in this process, where the machine's answers can be invented."""

import io

import pyarrow.parquet as pq
import pytest

import inferlap
from inferlap.worker import machine, reference
from inferlap.worker.node import Node

pytestmark = pytest.mark.slow


def measure(*words, notify=lambda event: None):
    (cohort,) = inferlap.plan("model=mlp", "backend=litert", "protocol.rounds=2", "protocol.turns=4", *words).cohorts
    with Node() as node:
        commit = node.measure(cohort, "a sweep", notify)
    return {name: pq.read_table(io.BytesIO(data)).to_pylist() for name, data in commit.tables.items()}


def test_a_floor_that_falls_in_a_later_pass_changes_no_timing(monkeypatch, tmp_path):
    def notify(event):
        if event.doing.startswith("operators"):
            monkeypatch.setattr(reference, "read", lambda cpus: 50.0)

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(reference, "read", lambda cpus: 100.0)
    monkeypatch.setattr(reference, "PREEMPTED_SHARE", 1.0)
    tables = measure("batch=1,2", notify=notify)
    assert all(turn["quiet"] for turn in tables["turns"])
    assert [(row["quiet_share"], row["estimate"]) for row in tables["summary"]] == [(1, "quiet")] * 2


@pytest.mark.parametrize(("cores", "paired"), [("auto", True), ("4000,auto", False)])
def test_a_cohort_in_parts_gives_each_case_one_row(monkeypatch, cores, paired):
    """Two cases fit in memory. On core 4000, the baseline cannot run."""
    monkeypatch.setattr(machine, "free_memory_bytes", lambda: 150 * 2**20)
    rows = measure(f"cores={cores}", "batch=1,2,3", "profile=false")["summary"]
    rows = [row for row in rows if row["status"] == "ok"]
    assert sorted(row["batch"] for row in rows) == [1, 2, 3]
    assert len({row["cohort_id"] for row in rows}) == 2
    assert {row["ratio"] is not None for row in rows} == {paired}
