"""Connections that break: nothing is lost, nothing is doubled, and nothing is left running on the board."""

import random
import signal
import subprocess
import time
from collections import Counter

import boards
import naps
import pytest
from lab import ADDRESS, FORK_SERVER, INFERLAP, PATIENCE_SECS, command_line, send, until

pytestmark = pytest.mark.slow

CUTS = 30
ENDLESS = "model=mlp", "protocol.rounds=100000", "protocol.max_secs=100000", "target=ssh://kitchen"


def start(laptop, *words):
    return laptop.laptop.start(INFERLAP, *laptop.words(*words), stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)


def test_thirty_cuts_at_random_moments_lose_and_double_nothing(laptop, kitchen):
    rng, cuts, cohorts = random.Random(0), 0, 0
    while cuts < CUTS:
        cohorts += 40
        words = naps.sweep(laptop.lab.work / "naps", cohorts, 2, rounds=2)
        with start(laptop, *words, "target=ssh://kitchen", "executor.retries=99", "out=cut") as run:
            assert until(lambda: kitchen.trials() or run.poll() is not None)
            while cuts < CUTS and run.poll() is None:
                # Either end may go: ssh on the laptop, or the server's process for that connection.
                ends = rng.choice([laptop.laptop.named("/ssh"), kitchen.named("sshd:")])
                cuts += any([send(each) for each in ends if "[listener]" not in command_line(each)])  # noqa: C419
                time.sleep(rng.uniform(0, 1.5))
            said = run.communicate(timeout=PATIENCE_SECS)[1].decode()
        assert run.returncode == 0 and "Traceback" not in said, said
    assert "kitchen was lost" in said
    tables = laptop.tables("cut")
    assert [row["status"] for row in tables["summary"]] == ["ok"] * 2 * cohorts
    assert Counter(row["case_id"] for row in tables["trials"]) == {row["case_id"]: 2 for row in tables["summary"]}
    assert {row["trial_id"] for row in tables["samples"]} == {row["trial_id"] for row in tables["trials"]}
    assert until(lambda: not boards.leftovers(kitchen), 60), boards.leftovers(kitchen)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_ending_the_command_leaves_nothing_on_the_board(laptop, kitchen, number):
    with start(laptop, *ENDLESS) as run:
        assert until(kitchen.trials)
        run.send_signal(number)
        assert run.wait(PATIENCE_SECS) == (130 if number == signal.SIGINT else -number)
    assert until(lambda: not boards.leftovers(kitchen), 15), boards.leftovers(kitchen)
    assert until(lambda: not laptop.laptop.processes(), 15)


def test_a_pulled_cable_ends_the_trials_and_the_sweep_goes_on_when_it_is_back(laptop, kitchen):
    with start(laptop, "model=mlp", "protocol.rounds=30", "target=ssh://kitchen", "out=pulled") as run:
        assert until(kitchen.trials)
        laptop.lab.plug(kitchen, False)
        assert until(lambda: not any(FORK_SERVER in each or "/code/" in each for each in boards.leftovers(kitchen)), 60)
        laptop.lab.plug(kitchen, True)
        said = run.communicate(timeout=PATIENCE_SECS)[1].decode()
    assert run.returncode == 0 and "kitchen was lost" in said, said
    assert [row["rounds"] for row in laptop.tables("pulled")["summary"]] == [30]


def test_on_ray_a_board_is_measured_from_the_node_that_can_reach_it(laptop, kitchen):
    lab = laptop.lab
    lab.head.start_node("--head", "--no-measure")
    lab.head.wait_for_node()
    for name in ("apart", "plugged"):
        node = lab.add(name)
        if name == "plugged":
            laptop.use_ssh_on(node)
        node.start_node("--address", ADDRESS)
        node.wait_for_node()
    words = "model=mlp", "target=ssh://kitchen,ssh://kitchen:23", f"executor.address={ADDRESS}"
    rows = {row["host"]: row for row in laptop.sweep(*words, status=1)["summary"]}
    assert {host: row["status"] for host, row in rows.items()} == {"kitchen": "ok", "kitchen:23": "unsupported"}
    assert "From plugged: It refuses the connection" in rows["kitchen:23"]["error"]
    assert until(lambda: not any("/code/" in each for each in boards.leftovers(kitchen)), 30)
