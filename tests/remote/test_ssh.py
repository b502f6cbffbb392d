"""Boards over a real sshd: what is sent, every pass, resuming, and the usual trouble."""

import json
import shutil

import numpy as np
import pytest

import inferlap
from support import warning

pytestmark = pytest.mark.slow

ON_BOARD = "target=ssh://kitchen"


def test_every_pass_runs_on_a_board_with_only_tflite_runtime_beside_this_machine(laptop, kitchen):
    found = laptop.sweep("model=mlp", "target=local,ssh://kitchen", "profile=true", "counters=software")
    assert {row["host"]: row["backend"] for row in found["summary"]} == {"head": "litert", "kitchen": "tflite-runtime"}
    assert len({row["case_id"] for row in found["summary"]}) == 1
    assert any(row["time_us"] for row in found["ops"] if row["host"] == "kitchen")
    assert any(row["value"] for row in found["counters"] if (row["host"], row["unit"]) == ("kitchen", "ns"))
    versions = next(json.loads(row["versions"]) for row in found["hosts"] if row["target"] == "ssh://kitchen")
    assert versions["python"].startswith("3.10.") and "tflite-runtime" in versions


def test_a_board_runs_streams_and_serves_requests(laptop, kitchen):
    words = "protocol=throughput,server", "protocol.rate_per_s=200", "protocol.streams=2", "protocol.duration_secs=0.4"
    found = laptop.sweep("model=mlp", ON_BOARD, *words)
    assert [(row["host"], row["streams"]) for row in found["summary"] if row["throughput_per_s"]] == [
        ("kitchen", 2)
    ] * 2
    assert any(row["service_ns"] for row in found["samples"])


def test_a_board_gets_input_files_and_examples_as_arrays(laptop, kitchen):
    rows = np.random.default_rng(0).random((9, 784), "f4")
    np.savez(laptop.lab.work / "rows.npz", input=rows, labels=np.arange(9))
    np.savez(laptop.lab.work / "pair.npz", rows[:2])
    words = "model.inputs.input.file=pair.npz", "quality.data=rows.npz"
    found = laptop.sweep("model=mlp", "target=local,ssh://kitchen", *words)
    assert [(row["batch"], row["example_count"]) for row in found["summary"]] == [(2, 9)] * 2
    here, there = ([row["top1"] for row in found["examples"] if row["host"] == host] for host in ("head", "kitchen"))
    assert here == there and None not in here


def test_a_runtime_that_the_user_chose_is_not_replaced(laptop, kitchen):
    (row,) = laptop.sweep("model=mlp", "backend=litert", ON_BOARD, status=1)["summary"]
    assert (row["status"], row["host"]) == ("unsupported", "kitchen") and "ai-edge-litert" in row["error"]


def test_files_are_sent_once_by_their_hash_and_again_if_they_were_damaged(laptop, kitchen):
    model = inferlap.plan("model=mlp", "backend=litert").cases[0].model.bundle.path
    for name in ("a.tflite", "b.tflite"):
        shutil.copy(model, laptop.lab.work / name)
    words = ON_BOARD, "target.workdir=~/a folder"

    def stored():
        files = (kitchen.folder / "a folder/inferlap").rglob("*")
        return {path: path.stat().st_mtime_ns for path in files if path.suffix == ".py" or path.name == ".content"}

    laptop.sweep("model=a.tflite", *words)
    first = stored()
    laptop.sweep("model=b.tflite", *words)
    assert stored() == first
    (copy,) = (path for path in first if path.name == ".content")
    copy.write_bytes(b"spoilt")
    laptop.sweep("model=a.tflite", *words)
    assert copy.read_bytes() == model.read_bytes()


def test_a_folder_resumes_for_each_target_by_itself(laptop, kitchen):
    words = "model=mlp", "out=resumed"
    (there,) = laptop.sweep(*words, ON_BOARD)["summary"]
    both = laptop.sweep(*words, "target=ssh://kitchen,local")["summary"]
    assert there in both and sorted(row["host"] for row in both) == ["head", "kitchen"]
    laptop("run", "resumed/config.yaml", "out=resumed")
    assert laptop.tables("resumed")["summary"] == both


def test_a_gate_gives_its_verdict_on_the_board(laptop, kitchen):
    words = "model=mlp", "batch=1,64", ON_BOARD, "protocol.rounds=4", "protocol.turns=2", "profile=false"
    (verdict,) = json.loads(laptop("compare", *words, "--json", status=1).stdout)
    assert verdict["verdict"] == "regression"


def test_each_trouble_is_named_and_the_other_targets_go_on(laptop, kitchen, board_python):
    laptop.board("stranger", board_python)
    laptop.board("reflashed", board_python)
    full = laptop.board("full", board_python)
    full.shell(f"mkdir {full.folder}/small; mount -t tmpfs -o size=64k small {full.folder}/small")
    known = [line for line in laptop.known_hosts.read_text().splitlines(True) if line.split()[0] in ("kitchen", "full")]
    laptop.known_hosts.write_text(text := "".join([*known, f"reflashed {laptop.public_key}"]))
    expected = {
        "ssh://stranger": "does not know its host key. Run `ssh stranger`",
        "ssh://reflashed": "not the one that ssh knows",
        "ssh://nobody@kitchen": "none of your ssh keys",
        "ssh://kitchen:23": "refuses the connection",
        "ssh://10.98.0.1": "does not answer",
        "{address: 'ssh://full', workdir: small}": "storage is full",
        "{address: 'ssh://kitchen', name: locked, workdir: /proc/version}": "cannot be written",
        "{address: 'ssh://kitchen', name: bare, python: /usr/bin/python3 -S}": "Python",
    }
    (laptop.lab.work / "troubles.yaml").write_text(f"target: [{', '.join(expected)}, 'ssh://kitchen']\n")
    rows = laptop.sweep("troubles.yaml", "model=mlp", status=1)["summary"]
    errors = [row["error"] for row in rows if row["status"] == "unsupported"]
    assert [sum(advice in error for error in errors) for advice in expected.values()] == [1] * len(expected), errors
    assert [row["host"] for row in rows if row["status"] == "ok"] == ["kitchen"]
    assert laptop.known_hosts.read_text() == text
    assert not list(full.inside(full.folder / "small").rglob(".arriving*"))


def test_doctor_examines_a_board(laptop, kitchen):
    found = laptop.doctor(ON_BOARD)
    assert all(found[name]["ok"] for name in ("ssh://kitchen", "tflite-runtime", "perf::TASK-CLOCK"))
    assert "kitchen" in found["host"]["detail"] and not found["litert"]["ok"]
    assert "ssh-copy-id" in laptop.doctor("target=ssh://nobody@kitchen", status=1)["ssh://nobody@kitchen"]["advice"]


def test_a_hot_board_is_given_time_to_cool_and_its_heat_is_stored(laptop, board_python):
    board = laptop.board("hot", board_python)
    zone, battery = "/sys/class/thermal/thermal_zone0", "/sys/class/power_supply/battery"
    board.shell(
        f"mount -t tmpfs invented /sys/class; mkdir -p {zone} {battery}; echo cpu > {zone}/type; "
        f"echo 71000 > {zone}/temp; cd {battery}; echo Battery > type; echo 83 > capacity; echo Charging > status"
    )
    found = laptop.sweep("model=mlp", "target=ssh://hot", "target.max_temperature_c=60", "target.cool_secs=0.5")
    columns = "cooled_secs", "temperature_c", "battery_percent", "charging"
    assert [[row[name] for name in columns] for row in found["trials"]] == [[0.5, 71, 83, True], [0, 71, 83, True]]
    assert "2 of the rounds" in warning(found["summary"][0], "hot")


def test_a_race_finds_the_runtime_that_the_board_has(laptop, kitchen):
    words = "model=mlp", ON_BOARD, "threads=1", "protocol.rounds=2", "protocol.turns=2", "profile=false"
    (best,) = json.loads(laptop("tune", *words, "--json").stdout)["best"]
    assert (best["host"], best["backend"], best["stage"]) == ("kitchen", "tflite-runtime", "confirmation")
