"""Placement, retries and resuming, on invented nodes that measure nothing."""

import uuid
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from inferlap import InferlapError, load
from inferlap.executors import placement
from inferlap.executors.base import CohortFinished, Worker, WorkerJoined, WorkerLost, WorkerNews, needs
from inferlap.executors.scheduler import Scheduler
from inferlap.job import Bundle, Case, CounterSet, Model, Placement, Plan
from inferlap.measuring.events import CaseFailed
from inferlap.report.progress import ProgressDisplay
from inferlap.store.encoding import encode
from inferlap.store.tables import CounterRow, HostRow, SummaryRow
from inferlap.store.writing import Writer
from inferlap.sweep.expanding.cohorts import split

MODEL = Model("m", "tflite", Bundle(Path(), "m", ("m",), "0", 0))
CYCLES = CounterSet("cycles", (("CYCLES",),))


def case(name, device="cpu", counters=()):
    passes = ("timing", *(f"counters:{each.name}" for each in counters))
    return Case(name, MODEL, "litert", "{}", device=device, passes=passes, pass_settings={"counters": counters})


def node(name, devices=("cpu",), kind="x86", labels=None, countable=()):
    lacking = {needs(case("", device)): f"No {device} here." for device in {"cpu", "gpu", "opencl"} - set(devices)}
    return Worker(HostRow(host=name, host_kind=kind), labels or {}, lacking, frozenset(countable))


class Invented:
    """`fates` says how each cohort ends in turn: `ok`, `failed`, `killed`, `timeout`, `lost`, or `gone` for good."""

    retries = 2

    def __init__(self, *workers, fates=(), late=()):
        self.workers, self.fates, self.late = workers, list(fates), list(late)
        self.running, self.started = [], []

    def gather(self):
        return [WorkerJoined(worker) for worker in self.workers]

    def start(self, assignment):
        worker, cohort = assignment.worker, assignment.cohort
        assert all(worker is not other for other, _ in self.running)
        self.running.append((worker, cohort))
        self.started.append((worker.name, "".join(each.case_id for each in cohort.cases)))

    def wait(self, handle):
        if self.late:
            handle(WorkerJoined(self.late.pop()))
        if not self.running:
            return
        (worker, cohort), fate = self.running.pop(0), self.fates.pop(0) if self.fates else "ok"
        if fate in ("lost", "gone"):
            handle(WorkerLost(worker, "it died."))
            self.late += [replace(worker)] if fate == "lost" else []
            return
        status = "failed" if fate == "killed" else fate
        if status != "ok":
            handle(WorkerNews(worker, CaseFailed(cohort.cases[-1].case_id, status, "", killed=fate == "killed")))
        rows, cohort_id = [worker.host], uuid.uuid4().hex
        for each in cohort.cases:
            ids = {"case_id": each.case_id, "cohort_id": cohort_id, "host": worker.name}
            for name in (name for name in each.passes if (each.case_id, name) not in cohort.stored):
                assert needs(each) not in worker.refusals
                timed = SummaryRow(**ids, status=status if each is cohort.cases[-1] else "ok")
                rows.append(timed if name == "timing" else CounterRow(**ids, counter_set=name.partition(":")[2]))
        handle(CohortFinished(worker, encode(rows)))


def sweep(out, executor, *groups, retry_failed=False, **where):
    cohorts = tuple(cohort for group in groups for cohort in split(group))
    plan = Plan("", tuple(each for group in groups for each in group), cohorts, (), "", placement=Placement(**where))
    with Writer(out, "") as writer:
        Scheduler(plan, executor, writer, meter := ProgressDisplay(), retry_failed).run()
    assert meter.done == meter.total
    return sorted((row["case_id"], row["host"], row["status"]) for row in load(out).summary.to_pylist())


def test_a_cohort_goes_whole_to_the_node_that_can_run_most_of_it(tmp_path):
    cluster = Invented(node("plain"), node("rich", ("cpu", "gpu")))
    sweep(tmp_path, cluster, [case("a"), case("b", "gpu")], [case("c")])
    assert sorted(cluster.started) == [("plain", "c"), ("rich", "ab")]


def test_a_split_cohort_times_its_baseline_on_both_nodes(tmp_path):
    cluster = Invented(node("g", ("cpu", "gpu")), node("o", ("cpu", "opencl")))
    rows = sweep(tmp_path, cluster, [case("a"), case("b", "gpu"), case("c", "opencl")])
    assert cluster.started == [("g", "ab"), ("o", "ac")]
    assert rows == [("a", "g", "ok"), ("b", "g", "ok"), ("c", "o", "ok")]


def test_counters_go_to_a_node_that_can_count_them_if_there_is_one(tmp_path):
    counted = [case("a", counters=(CYCLES,))]
    assert sweep(tmp_path / "1", Invented(node("vm"), node("pmu", countable=["CYCLES"])), counted) == [
        ("a", "pmu", "ok")
    ]
    assert sweep(tmp_path / "2", Invented(node("vm")), counted) == [("a", "vm", "ok")]


def test_a_case_that_no_node_can_take_is_unsupported_before_anything_runs(tmp_path):
    rows = sweep(tmp_path, Invented(node("n")), [case("a")], [case("b", "gpu")])
    assert rows == [("a", "n", "ok"), ("b", "n", "unsupported")]
    assert load(tmp_path).summary["error"].to_pylist() == ["No gpu here.", None]


def test_labels_choose_the_node(tmp_path):
    nodes = node("x"), node("pi", labels={"board": "pi"})
    assert sweep(tmp_path / "1", Invented(*nodes), [case("a")], labels={"board": "pi"}) == [("a", "pi", "ok")]
    sweep(tmp_path / "2", Invented(*nodes), [case("a")], labels={"board": "j7"}, each="host")
    (row,) = load(tmp_path / "2").summary.to_pylist()
    assert row["status"] == "unsupported"
    assert "board=j7" in row["error"]


def test_each_host_includes_one_that_joins_late_and_resumes_per_host(tmp_path):
    cases = [case("a"), case("b", "gpu")]
    rows = sweep(tmp_path, Invented(node("x", ("cpu", "gpu")), late=[node("y")]), cases, each="host")
    assert rows == [("a", "x", "ok"), ("a", "y", "ok"), ("b", "x", "ok"), ("b", "y", "unsupported")]
    sweep(tmp_path, again := Invented(node("x"), node("y"), node("z")), cases, each="host")
    assert again.started == [("z", "a")]


def test_each_kind_counts_what_an_absent_host_of_that_kind_measured(tmp_path):
    rows = sweep(tmp_path, Invented(node("x1"), node("x2"), node("arm", kind="arm")), [case("a")], each="kind")
    assert rows == [("a", "arm", "ok"), ("a", "x1", "ok")]
    assert sweep(tmp_path, Invented(node("x2")), [case("a")], each="kind") == rows


@pytest.mark.parametrize("fate", ["lost", "gone", "killed", "timeout"])
def test_a_fault_sends_the_cohort_elsewhere(tmp_path, fate):
    rows = sweep(tmp_path, Invented(node("x"), node("y"), fates=[fate]), [case("a"), case("b")])
    assert rows == [("a", "y", "ok"), ("b", "y", "ok")]


@pytest.mark.parametrize(("fate", "tries"), [("lost", 3), ("killed", 3), ("timeout", 1), ("failed", 1)])
def test_retries_on_one_node_are_bounded(tmp_path, fate, tries):
    cluster = Invented(node("x"), fates=[fate] * 9)
    assert sweep(tmp_path, cluster, [case("a")]) == [("a", "x", "timeout" if fate == "timeout" else "failed")]
    assert len(cluster.started) == tries


def test_work_does_not_wait_for_ever_for_a_lost_node(tmp_path, monkeypatch):
    monkeypatch.setattr(placement, "RETURN_SECS", 0)
    rows = sweep(tmp_path, Invented(node("g", ("gpu",)), node("c"), fates=["gone"]), [case("a", "gpu")], [case("b")])
    assert rows == [("a", "g", "failed"), ("b", "c", "ok")]


def test_a_retried_case_loses_its_failed_row_on_the_other_host(tmp_path):
    cases = [case("a"), case("b")]
    failed = sweep(tmp_path, Invented(node("x"), fates=["failed"]), cases)
    assert sweep(tmp_path, Invented(node("y")), cases) == failed
    assert sweep(tmp_path, Invented(node("y")), cases, retry_failed=True) == [("a", "x", "ok"), ("b", "y", "ok")]


def test_a_new_pass_goes_to_the_host_that_timed_the_case(tmp_path):
    rows = sweep(tmp_path, Invented(node("y")), [case("a")])
    assert sweep(tmp_path, Invented(node("x"), node("y")), [case("a", counters=(CYCLES,))]) == rows
    assert load(tmp_path).counters["host"].to_pylist() == ["y"]


def test_a_pass_that_is_lost_with_its_node_is_an_error_and_is_measured_on_resuming(tmp_path):
    rows, counted = sweep(tmp_path, Invented(node("y")), [case("a")]), [case("a", counters=(CYCLES,))]
    with pytest.raises(InferlapError, match="m lacks counters:cycles"):
        sweep(tmp_path, Invented(node("y"), fates=["lost"] * 3), counted)
    assert sweep(tmp_path, Invented(node("y")), counted) == rows
    assert load(tmp_path).counters.num_rows == 1


def test_a_retried_baseline_is_timed_again_with_every_part_of_its_cohort(tmp_path):
    cases = [case("a", "gpu"), *(case(name) for name in "bcdefghij")]
    sweep(tmp_path, Invented(node("x")), cases)
    rows = sweep(tmp_path, again := Invented(node("x", ("cpu", "gpu"))), cases, retry_failed=True)
    assert rows == [(name, "x", "ok") for name in "abcdefghij"]
    assert {name for _, names in again.started for name in names} == set("abcdefghij")
    assert [names[0] for _, names in again.started] == ["a", "a"]


def test_cases_that_cannot_be_timed_again_with_their_baseline_keep_their_rows(tmp_path):
    cases = [case("a", "gpu"), case("b")]
    rows = sweep(tmp_path, Invented(node("x")), cases)
    assert sweep(tmp_path, Invented(node("x", ())), cases, retry_failed=True) == rows


DEVICE = st.sampled_from(["cpu", "gpu", "opencl"])


@pytest.mark.slow
@settings(max_examples=40)
@given(
    groups=st.lists(st.lists(DEVICE, min_size=1, max_size=10), min_size=1, max_size=3),
    nodes=st.lists(st.sets(DEVICE), min_size=1, max_size=3),
    fates=st.lists(st.sampled_from(["ok", "lost", "killed", "timeout", "failed"]), max_size=8),
    each=st.sampled_from([None, "host"]),
)
def test_every_case_ends_with_one_row_whatever_happens(tmp_path_factory, groups, nodes, fates, each):
    cases = [[case(f"{g}.{c}", device) for c, device in enumerate(group)] for g, group in enumerate(groups)]
    workers = [node(f"n{n}", devices) for n, devices in enumerate(nodes)]
    out = tmp_path_factory.mktemp("any")
    ids = sorted(one.case_id for group in cases for one in group for _ in (workers if each else [None]))
    assert [row[0] for row in sweep(out, Invented(*workers, fates=fates), *cases, each=each)] == ids
    rows = sweep(out, Invented(*workers), *cases, each=each, retry_failed=True)
    assert [row[0] for row in rows] == ids
    devices = {one.case_id: one.device for group in cases for one in group}
    for case_id, host, status in rows:
        possible = nodes[int(host[1:])] if each else set().union(*nodes)
        assert status == ("ok" if devices[case_id] in possible else "unsupported")
