"""One suite for every kind of target: what holds on this machine must hold on each."""

import json
import os
from dataclasses import dataclass
from itertools import pairwise

import boards
import numpy as np
import pytest
from lab import until

import inferlap
from support import missing

pytestmark = pytest.mark.slow

AWKWARD = "it's $(touch pwned) a `b`; é"


@dataclass
class Reached:
    host: str
    words: tuple
    machine: object = None
    arch: str = os.uname().machine


def local(laptop, request):
    return Reached("head", ())


def python_3_10(laptop, request):
    return Reached("kitchen", ("target=ssh://kitchen",), request.getfixturevalue("kitchen"))


def aarch64(laptop, request):
    python = os.environ.get("INFERLAP_ARM_PYTHON") or missing("an arm64 board's environment: `make arm-python`")
    return Reached("arm", ("target=ssh://arm",), laptop.board("arm", python), "aarch64")


def with_library():
    return f"target.library={boards.runtime_library('litert_lm', 'liblitert-lm.so') or missing('litert-lm-api')}"


def without_python(laptop, request):
    return Reached("bare", ("target=ssh://bare", with_library()), laptop.board("bare", None))


def phone(laptop, request):
    return Reached("phone", ("target=adb://", "target.name=phone", with_library()), laptop.phone("phone")[0])


@pytest.fixture(scope="module", params=[local, python_3_10, aarch64, without_python, phone])
def target(request, laptop):
    return request.param(laptop, request)


@pytest.fixture(scope="module")
def swept(laptop, target):
    """A sound model with an input file at two thread counts, the same back to back, and a damaged model."""
    folder = laptop.lab.work
    content = inferlap.plan("model=mlp", "backend=litert").cases[0].model.bundle.path.read_bytes()
    (folder / f"{AWKWARD}.tflite").write_bytes(content)
    (folder / "cut.tflite").write_bytes(content[: len(content) // 3])
    np.save(folder / "-x y.npy", np.linspace(0, 1, 784, dtype=np.float32).reshape(1, 784))
    models = [
        {"path": f"{AWKWARD}.tflite", "threads": [1, 2], "inputs": {"input": {"file": "-x y.npy"}}},
        {"path": f"{AWKWARD}.tflite", "name": "long", "protocol": {"name": "sustained", "duration_secs": 0.2}},
        "cut.tflite",
    ]
    models[1]["profile"] = False
    (folder / "suite.yaml").write_text(json.dumps({"model": models}))
    out = f"out=suite-{target.host}"
    laptop("run", "suite.yaml", "protocol.rounds=2", "protocol.turns=2", *target.words, out, status=1)
    return laptop.tables(out[4:])


def sound(swept):
    return [row for row in swept["summary"] if row["model"].startswith(AWKWARD)]


def test_a_cohort_gets_latencies_a_ratio_and_matching_outputs(swept, target):
    one, two = sound(swept)
    assert [(row["status"], row["host"], row["macs"]) for row in (one, two)] == [("ok", target.host, 109_184)] * 2
    assert all(
        row["min_us"] <= row["latency_us"] <= row["p50_us"] and row["estimate"] == "fastest" for row in (one, two)
    )
    assert two["baseline_id"] == one["case_id"] and two["ratio"] > 0 and two["outputs_match"]
    assert all(row["runtime_version"] and "XNNPACK" in row["ran_on"] and row["peak_rss_bytes"] for row in (one, two))


def test_each_round_is_a_fresh_pinned_process_whose_turns_do_not_overlap(swept, target):
    threads = {row["case_id"]: row["threads"] for row in sound(swept)}
    trials = [row for row in swept["trials"] if row["case_id"] in threads and row["kind"] == "timing"]
    assert len({row["pid"] for row in trials}) == len(trials) == 4
    if target.arch == os.uname().machine:  # qemu has a thread of its own, which may run anywhere.
        assert all(len(row["cpus"]) == min(threads[row["case_id"]], len(os.sched_getaffinity(0))) for row in trials)
    turns = sorted((row for row in swept["turns"] if row["case_id"] in threads), key=lambda row: row["start_ns"])
    assert len(turns) == 8 and all(row["reference_ns"] > 0 and row["inferences"] for row in turns)
    assert all(a["start_ns"] + a["wall_ns"] <= b["start_ns"] for a, b in pairwise(turns))


def test_operators_are_timed_or_a_warning_says_why_not(swept):
    row = sound(swept)[0]
    ops = [op for op in swept["ops"] if op["case_id"] == row["case_id"]]
    assert sum(op["macs"] or 0 for op in ops) == row["macs"]
    assert any(op["time_us"] for op in ops) or any(each.startswith("ops: ") for each in row["warnings"])


def test_a_model_runs_back_to_back(swept):
    (row,) = (row for row in swept["summary"] if row["model"] == "long")
    assert (row["status"], row["estimate"], row["rounds"]) == ("ok", "all", 1)


def test_a_damaged_model_fails_alone(swept):
    assert [row["model"] for row in swept["summary"] if row["status"] != "ok"] == ["cut.tflite"]


def test_the_host_is_described(swept, target):
    (host,) = swept["hosts"]
    assert (host["host"], host["arch"], bool(host["target"])) == (target.host, target.arch, bool(target.words))
    assert host["memory_bytes"] and host["cpus"] == sorted(os.sched_getaffinity(0))


def test_nothing_is_left_running_and_names_stayed_text(swept, target, laptop):
    assert not list(laptop.lab.work.parent.rglob("pwned"))
    if target.machine:
        assert until(lambda: not boards.leftovers(target.machine), 30), boards.leftovers(target.machine)
