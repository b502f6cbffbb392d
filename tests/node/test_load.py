"""The protocols `throughput` and `server` through the real command. A busy machine only makes them slower."""

import os
from collections import Counter
from pathlib import Path

import pytest

import inferlap as api
from inferlap.analysis.load.queueing import Offer
from inferlap.target.machine import topology
from inferlap.target.machine.topology import Core
from node.test_queueing import simulate
from support import warning

SERVER = "protocol=server", "protocol.rounds=1", "protocol.warmup_ms=0", "protocol.rewarm_ms=0"
STREAMS = "protocol=throughput", "protocol.rounds=2", "protocol.turns=2", "protocol.duration_secs=0.4"


def measured(swept, row, phase="measured"):
    return [each for each in swept["samples"] if (each["case_id"], each["phase"]) == (row["case_id"], phase)]


@pytest.mark.parametrize(
    ("threads", "streams", "cpus"),
    [(1, 2, [(3,), (2,)]), (2, 2, [(3, 2), (1, 0)]), (-1, 2, [(3, 2), (1, 0)]), (3, 2, [(3, 2, 1), (0, 3, 2)])],
)
def test_streams_get_cores_of_their_own_while_there_are_any(threads, streams, cpus):
    assert topology.share_out([Core(n, str(n)) for n in range(4)], "auto", threads, streams) == (cpus, len(cpus[0]))


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("protocol=server", "needs protocol.rate_per_s, or budget.p99_us"),
        ("protocol=server protocol.rate_per_s=0", "rate_per_s=0: give"),
        ("protocol=server protocol.rate_per_s=nan", "rate_per_s"),
        ("protocol=throughput protocol.streams=0", "from 1 to 256"),
        ("protocol=throughput protocol.rate_per_s=5", "would do nothing here. It is for server"),
        ("protocol.streams=2", "would do nothing here"),
    ],
)
def test_keys_that_make_no_load_are_refused(words, said):
    with pytest.raises(api.ConfigError, match=said):
        api.plan("model=mlp", *words.split())


def test_a_budget_is_part_of_the_id_only_where_it_decides_the_rate():
    def ids(*words):
        plans = (api.plan("model=mlp", "protocol=server", f"budget.p99_us={limit}", *words) for limit in (900, 5000))
        return {plan.cases[0].case_id for plan in plans}

    assert (len(ids()), len(ids("protocol.rate_per_s=10"))) == (2, 1)


def test_a_users_own_protocol_of_the_same_name_keeps_its_meaning(tmp_path):
    (tmp_path / "protocol").mkdir()
    (tmp_path / "protocol/server.yaml").write_text("rounds: 4")
    own = api.plan("model=mlp", "protocol=server", f"--config-dir={tmp_path}")
    assert own.cases[0].case_id == api.plan("model=mlp", "protocol.rounds=4").cases[0].case_id


@pytest.mark.slow
def test_streams_run_at_once_in_fresh_processes_and_are_paired(affine, inferlap):
    log = inferlap.folder / "sessions"
    swept = affine(*STREAMS, "protocol.streams=1,4", "backend.nap_us=20000", f"env.SESSION_LOG={log}")
    one, four = swept["summary"]
    assert Counter(log.read_text().split()) == {"open": 10, "close": 10}
    for row in (one, four):
        assert row["throughput_per_s_low"] < row["throughput_per_s"] < row["throughput_per_s_high"]
        assert row["throughput_per_s"] <= 50 * row["streams"]
        # Little's law: so many inferences were under way at once.
        assert 0.6 * row["streams"] < row["throughput_per_s"] * row["mean_us"] / 1e6 < 1.5 * row["streams"]
    assert four["baseline_id"] == one["case_id"] and four["ratio"] < 1 and not warning(four, "quotient")
    assert four["peak_rss_bytes"] > 3 * one["peak_rss_bytes"]
    cores = min(4, len(os.sched_getaffinity(0)))
    assert {len(each["cpus"]) for each in swept["trials"] if each["case_id"] == four["case_id"]} == {cores}
    assert bool(warning(four, "oversubscribed")) == (cores < 4)
    assert "The highest throughput: m.affine protocol.streams=4" in swept.stdout


@pytest.mark.slow
def test_a_stream_that_fails_costs_only_its_case_and_leaves_no_process(affine):
    swept = affine(
        *STREAMS, "protocol.streams=3", "backend.quirk=none,lone,exclusive", "protocol.warmup_ms=0", status=1
    )
    sound, lone, exclusive = sorted(
        swept["summary"], key=lambda row: ("ok", "failed", "unsupported").index(row["status"])
    )
    assert sound["throughput_per_s"] and "streams crashed" in lone["error"] and "streams=1" in exclusive["error"]
    groups = {str(each["pid"]) for each in swept["trials"]}
    for path in Path("/proc").glob("[0-9]*/stat"):
        state, _, group, *_ = (topology.read_text(path) or ") Z 0 0").rpartition(") ")[2].split()
        assert state == "Z" or group not in groups


@pytest.mark.slow
def test_a_server_stores_each_requests_parts_and_ends_early_when_overloaded(affine):
    words = "protocol.rate_per_s=100,160,20000", "protocol.duration_secs=2", "backend.nap_us=5000", "budget.p99_us=100s"
    swept = affine(*SERVER, *words, status=1)
    *carried, swamped = swept["summary"]
    for row in carried:
        requests = measured(swept, row)
        assert all(
            each["time_ns"] == each["waiting_ns"] + each["lateness_ns"] + each["service_ns"] for each in requests
        )
        assert row["mean_us"] == pytest.approx(row["waiting_us"] + row["lateness_us"] + row["service_us"])
        # The same arrivals, in a queue whose service takes exactly the nap: a real one can only wait longer.
        ideal, _ = simulate(Offer(row["rate_per_s"], len(requests), "0 0"), service_ns=lambda run: 5_000_000)
        assert all(real["waiting_ns"] >= each.waiting_ns for real, each in zip(requests, ideal, strict=True))
        assert row["overloaded"] or len(requests) == 2 * row["rate_per_s"]
    assert (swamped["overloaded"], swamped["within_budget"]) == (True, False) and "OVERLOADED" in swept.stdout
    assert swamped["count"] < 4000 and swamped["throughput_per_s"] <= 200 and warning(swamped, "overloaded")


@pytest.mark.slow
def test_a_stall_shows_in_the_latency_of_the_requests_behind_it(affine):
    swept = affine(*SERVER, "protocol.rate_per_s=200", "protocol.duration_secs=1.5", "backend.quirk=stalls")
    behind = [each for each in measured(swept, swept.row) if each["waiting_ns"] > 200e6]
    assert swept.row["p99_us"] > 300_000 and len(behind) > 20


@pytest.mark.slow
def test_a_search_reports_only_its_confirmation_or_that_no_rate_will_do(affine):
    words = *SERVER, "backend.nap_us=5000", "protocol.streams=2", "protocol.duration_secs=1", "protocol.max_secs=3"
    swept = affine(*words, "budget.p99_us=20s", status=None)
    row, last = swept.row, swept["turns"][-1]
    assert row["rate_per_s"] == last["rate_per_s"] <= 400 and row["count"] == last["inferences"]
    assert len(measured(swept, row)) == row["count"] and measured(swept, row, "probe")
    assert row["within_budget"] == (not warning(row, "no_rate"))
    row = affine(*words, "budget.p99_us=4ms", status=1).row
    assert (row["throughput_per_s"], row["within_budget"]) == (None, False) and warning(row, "no_rate")
