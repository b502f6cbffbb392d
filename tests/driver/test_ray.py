"""Real Ray, always in network namespaces that have no way out."""

import json
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import duckdb
import lab as labs
import naps
import psutil
import pyarrow.parquet as pq
import pytest
from lab import ADDRESS, HEAD_IP, INFERLAP, PATIENCE_SECS, until
from PIL import Image

from inferlap.executors.ray import settings
from inferlap.store.tables import TABLES
from support import missing

pytestmark = pytest.mark.slow

SHORT = ["protocol.rounds=2", "protocol.turns=2"]
ON_CLUSTER = ["executor=ray", f"executor.address={ADDRESS}"]
RAY = str(Path(INFERLAP).with_name("ray"))
QUIET = settings.PRIVATE | settings.NO_ROUTE_LOOKUP
"""Keeps Ray's own commands from calling out."""
LOOPBACK = {"127.0.0.1", "::1"}


@pytest.fixture
def alone(namespaces):
    """One machine, with no Ray running and no token given."""
    with labs.lab(naps.ENV) as lab:
        del lab.head.env["RAY_AUTH_TOKEN"]
        yield lab


@pytest.fixture(scope="module")
def cluster(namespaces):
    with labs.lab(naps.ENV) as lab:
        lab.start_cluster("--no-measure", "--dashboard", alpha=["--label", "board=pi"], beta=["--name", "second"])
        yield lab
        for machine in [*lab.workers[:2], lab.head]:
            assert (machine.stop_node(), machine.processes()) == (0, [])


def run(lab, *words, status=0, env=None, prefix=()):
    done = lab.head.run(*prefix, INFERLAP, "run", *words, "--json", env=env)
    assert (done.returncode, "Traceback" in done.stderr) == (status, False), done.stderr
    return json.loads(done.stdout or "[]"), done.stderr


def ray_start(machine):
    """Joins with Ray's default settings, but for its look for a route to a public DNS server."""
    return [sys.executable, "-m", "inferlap.executors.ray.internals", machine.ip, f"--address={ADDRESS}"]


def strace(trace):
    if not shutil.which("strace"):
        missing("strace")
    return ["strace", "-f", "--seccomp-bpf", "-qq", "-e", "trace=connect,bind,sendto", "-o", trace]


def addresses(trace, calls="connect|sendto"):
    """Those in the trace. It must hold no name lookup, because a resolver may be on loopback."""
    assert "htons(53)" not in trace.read_text()
    return set(re.findall(rf'(?:{calls})\(.*?port=htons.*?"(?:::ffff:)?([0-9a-f.:]+)"', trace.read_text()))


def table(lab, out, name):
    return pq.read_table(lab.work / out / f"{name}.parquet").to_pylist()


@pytest.mark.parametrize("executor", ["local", "ray"])
def test_three_real_models_give_six_rows_that_plain_readers_open(alone, models, executor):
    files = ",".join(
        str(models / name) for name in ("tiny_resnet8_fp32.tflite", "tiny_kws_int8.tflite", "tiny_vww_fp32.onnx")
    )
    words = [f"model={files}", "threads=1,2", "counters=software", f"executor={executor}", *SHORT, "out=out"]
    rows, _ = run(alone, *words, env={"OMP_NUM_THREADS": "1"})
    assert [(row["status"], row["threads"]) for row in rows] == [("ok", 1), ("ok", 2)] * 3
    for name in TABLES:
        ((count,),) = duckdb.sql(f"select count(*) from '{alone.work}/out/{name}.parquet'").fetchall()
        assert count == len(table(alone, "out", name))
        assert count or name in ("kernels", "examples")
    assert {row["case_id"] for row in table(alone, "out", "counters")} == {row["case_id"] for row in rows}
    assert max(row["nice"] for row in table(alone, "out", "trials")) <= max(psutil.Process().nice(), 0)
    assert until(lambda: not alone.head.processes())


def test_a_local_instance_connects_and_listens_on_loopback_only(alone):
    trace = alone.work / "trace"
    run(alone, *naps.sweep(alone.work / "models", 1, 1), "executor=ray", prefix=strace(trace))
    assert addresses(trace) - {"::1"} == addresses(trace, "bind") - {"::1"} == {"127.0.0.1"}
    assert not (alone.head.folder / "ray_bootstrap_config.yaml").exists()


def test_sigterm_stops_a_local_instance_and_prints_how_to_resume(alone):
    words = [*naps.sweep(alone.work / "models", 2, 2), "executor=ray", "out=out"]
    (alone.work / "models/m00001.nap").write_text("600000000")
    with alone.head.start(INFERLAP, "run", *words, stderr=subprocess.PIPE, text=True) as driver:
        assert any(line.startswith("[2/4]") for line in driver.stderr)
        stranger = alone.head.run(sys.executable, "-c", CONNECTS, gcs_address(alone), env=QUIET)
        assert until(alone.head.trials)
        driver.send_signal(signal.SIGTERM)
        said = driver.stderr.read()
    assert (driver.returncode, len(table(alone, "out", "summary"))) == (130, 2)
    assert said.endswith(f"executor=ray out={alone.work}/out\n")
    assert "authentication" in stranger.stderr.lower()
    assert until(lambda: not alone.head.processes())


CONNECTS = "import ray, sys; ray.init(sys.argv[1])"


def gcs_address(lab):
    (raylet,) = lab.head.named("raylet/raylet")
    return re.search(r"--gcs-address=(\S+)", labs.command_line(raylet))[1]


def test_models_and_inputs_reach_each_node_once(cluster, models):
    shutil.copytree(models / "mnist_external", cluster.work / "mnist", copy_function=shutil.copyfile)
    shutil.copyfile(models / "tiny_kws_int8.tflite", cluster.work / "kws.tflite")
    shutil.copyfile(models / "tiny_kws_int8.tflite", cluster.work / "renamed.tflite")
    (cluster.work / "sound.bin").write_bytes(bytes(490))
    (cluster.work / "real.yaml").write_text(
        "model: [mnist/mnist.onnx, kws.tflite, {path: renamed.tflite, inputs: {input_1: {file: sound.bin}}}]"
    )

    def shipped():
        files = (each for worker in cluster.workers[:2] for each in worker.folder.glob("cache/inferlap/bundles/*"))
        return {each: each.stat().st_mtime_ns for each in files}

    before = shipped()
    rows, _ = run(cluster, "real.yaml", *SHORT, *ON_CLUSTER, "placement.each=host", "out=real")
    assert sorted((row["host"], row["status"]) for row in rows) == [("alpha", "ok")] * 3 + [("second", "ok")] * 3
    assert {row["host"]: json.loads(row["labels"]) for row in table(cluster, "real", "hosts")} == {
        "alpha": {"board": "pi"},
        "second": {},
    }
    after = shipped()
    assert len(after) - len(before) == 2 * 3
    rows, _ = run(cluster, "real.yaml", *SHORT, *ON_CLUSTER, "profile=false", "placement.labels.board=pi")
    assert {row["host"] for row in rows} == {"alpha"}
    assert shipped() == after
    assert cluster.strays() == []


def test_examples_and_their_reference_reach_a_node(cluster, models):
    shutil.copyfile(models / "tiny_resnet8_fp32.tflite", cluster.work / "float.tflite")
    shutil.copyfile(models / "tiny_resnet8_int8.tflite", cluster.work / "int8.tflite")
    for label in range(3):
        (cluster.work / f"photos/{label}").mkdir(parents=True)
        Image.new("RGB", (8, 8), (80 * label, 90, 200)).save(cluster.work / f"photos/{label}/a.png")
    words = "model=int8.tflite", "quality.data=photos", "quality.reference=float.tflite", "profile=false"
    (row,), _ = run(cluster, *words, *SHORT, *ON_CLUSTER, "placement.labels.board=pi")
    assert (row["host"], row["example_count"]) == ("alpha", 3) and 0.5 < row["cosine"] < 1


def test_cohorts_spread_over_the_nodes_and_an_impossible_case_does_not_wait(cluster):
    words = naps.sweep(cluster.work / "spread", 4, 2)
    rows, _ = run(cluster, *words, *ON_CLUSTER, "cores=auto,'4000'", status=1)
    assert {row["host"] for row in rows if row["status"] == "ok"} == {"alpha", "second"}
    assert sorted(row["status"] for row in rows) == ["ok"] * 8 + ["unsupported"] * 8


def test_without_the_token_nothing_joins_or_runs(cluster):
    stranger = cluster.add("stranger")
    for token, said in (("", "needs its cluster's token"), ("wrong", "refuses this node's token")):
        done = stranger.run(INFERLAP, "node", "--address", ADDRESS, env={"RAY_AUTH_TOKEN": token})
        assert (done.returncode, said in done.stderr) == (2, True), done.stderr
    plain = stranger.run(*ray_start(stranger), env=settings.PRIVATE | {"RAY_AUTH_TOKEN": ""})
    assert (plain.returncode, stranger.processes()) == (1, [])
    assert "authentication" in (plain.stdout + plain.stderr).lower()
    _, said = run(cluster, "model=mlp", *ON_CLUSTER, env={"RAY_AUTH_TOKEN": ""}, status=2)
    assert "RAY_AUTH_TOKEN" in said
    job = cluster.head.run(
        RAY, "job", "submit", "--address=http://127.0.0.1:8265", "--", "true", env=QUIET | {"RAY_AUTH_TOKEN": ""}
    )
    assert (job.returncode, "uthentication" in job.stderr) == (1, True)


def test_ray_job_submit_uses_the_cluster_that_it_runs_on(cluster):
    words = [
        *naps.sweep(cluster.work / "job", 1, 2),
        "executor=ray",
        "placement.each=host",
        f"out={cluster.work}/submitted",
    ]
    submit = [RAY, "job", "submit", "--address=http://127.0.0.1:8265", "--"]
    done = cluster.head.run(*submit, INFERLAP, "run", *words, env=QUIET | {"RAY_AUTH_MODE": "token"})
    assert done.returncode == 0, done.stdout + done.stderr
    assert {row["host"] for row in table(cluster, "submitted", "summary")} == {"alpha", "second"}


def test_late_nodes_get_work_an_unfit_one_is_corrected_and_another_version_is_refused(cluster, tmp_path):
    unfit, old = cluster.add("unfit"), cluster.add("old")
    (tmp_path / "sitecustomize.py").write_text("import inferlap\ninferlap.__version__ = '0.0.1'\n")
    words = [*naps.sweep(cluster.work / "late", 3000, 2), *ON_CLUSTER, "out=late-out"]
    log = tmp_path / "log"
    with log.open("w") as file, cluster.head.start(INFERLAP, "run", *words, stderr=file) as driver:
        assert until(lambda: " more on " in log.read_text())
        old.start_node("--address", ADDRESS, env={"PYTHONPATH": f"{tmp_path}:{naps.ENV['PYTHONPATH']}"})
        # Without CAP_SYS_NICE, a worker cannot undo Ray's nice 15 by itself.
        plain = ["setpriv", "--bounding-set=-sys_nice", *ray_start(unfit), "--num-cpus=1"]
        unfit.start(*plain, "--block", env=settings.PRIVATE | {"RAY_AUTH_MODE": "token"}, stdout=subprocess.DEVNULL)
        until(lambda: "more on unfit" in log.read_text() and "old is refused" in log.read_text())
        driver.terminate()
    strays = cluster.strays()
    for machine in (unfit, old):
        machine.power_off()
    assert "old is refused: it has inferlap 0.0.1" in log.read_text()
    trials = table(cluster, "late-out", "trials")
    assert {row["host"] for row in trials} == {"alpha", "second", "unfit"}
    assert max(row["nice"] for row in trials) <= max(psutil.Process().nice(), 0)
    assert strays == []


def test_a_joining_node_connects_to_its_cluster_only(cluster):
    worker, trace = cluster.add("traced"), cluster.work.with_name("trace")
    with worker.start(
        *strace(trace), INFERLAP, "node", "--address", ADDRESS, "--no-measure", stdout=subprocess.PIPE
    ) as node:
        assert b"has joined" in node.stdout.readline()
        worker.power_off()
    assert {each for each in addresses(trace) - LOOPBACK if not each.startswith("10.99.0.")} == set()
    assert HEAD_IP in addresses(trace)


@pytest.mark.parametrize("flags", [[], ["--dashboard"]])
def test_a_head_connects_to_itself_only(alone, flags):
    trace = alone.work / "trace"
    alone.head.env["RAY_AUTH_TOKEN"] = "shared"
    with alone.head.start(*strace(trace), INFERLAP, "node", "--head", *flags, stdout=subprocess.PIPE) as node:
        assert b"head is up" in node.stdout.readline()
        run(alone, *naps.sweep(alone.work / "models", 1, 1), *ON_CLUSTER)
        alone.head.power_off()
    assert addresses(trace) - LOOPBACK == {HEAD_IP}


def test_nodes_that_share_a_home_folder_measure_at_the_same_time(namespaces):
    with labs.lab(naps.ENV) as lab:
        worker = lab.add("other")
        worker.env["XDG_CACHE_HOME"] = lab.head.env["XDG_CACHE_HOME"]
        lab.head.start_node("--head")
        lab.head.wait_for_node()
        worker.start_node("--address", ADDRESS)
        worker.wait_for_node()
        endless = [*naps.sweep(lab.work / "models", 2, 2, nap_us=600_000_000), "protocol.timeout_secs=600"]
        with lab.head.start(INFERLAP, "run", *endless, *ON_CLUSTER) as driver:
            together = until(lambda: lab.head.trials() and worker.trials())
            driver.terminate()
    assert together


def test_a_wrong_address_is_refused_at_once(alone):
    for address, said in (
        (f"{HEAD_IP}:1", "No Ray head answers"),
        ("nonsense", "Give HOST:PORT"),
        ("auto", "Cannot use"),
    ):
        assert said in run(alone, "model=mlp", f"executor.address={address}", status=2)[1]
    assert not (alone.work / "results").exists()


def test_a_run_whose_head_dies_stops_and_says_how_to_resume(alone):
    alone.head.env["RAY_AUTH_TOKEN"] = "shared"
    alone.start_cluster()
    words = [*naps.sweep(alone.work / "models", 2, 2), *ON_CLUSTER, "out=out"]
    (alone.work / "models/m00001.nap").write_text("600000000")
    with alone.head.start(INFERLAP, "run", *words, stderr=subprocess.PIPE, text=True) as driver:
        assert any(line.startswith("[2/4]") for line in driver.stderr)
        labs.send(*alone.head.named("gcs_server"))
        said = driver.stderr.read()
    assert (driver.returncode, "To resume" in said) == (1, True), said
    assert [row["status"] for row in table(alone, "out", "summary")] == ["ok", "ok"]
    assert alone.head.node.wait(PATIENCE_SECS) == 1
    assert until(lambda: not alone.head.processes())


def test_a_head_makes_a_private_token_and_takes_its_processes_with_it_when_killed(alone):
    alone.start_cluster()
    path = Path(re.search(r"RAY_AUTH_TOKEN_PATH=(\S+)", alone.head.log.read_text())[1])
    assert path.stat().st_mode & 0o777 == 0o600
    assert path.read_text() not in alone.head.log.read_text()
    second = alone.head.run(INFERLAP, "node", "--head")
    assert (second.returncode, "cannot listen" in second.stderr) == (2, True)
    (row,), _ = run(
        alone, *naps.sweep(alone.work / "models", 1, 1), *ON_CLUSTER, env={"RAY_AUTH_TOKEN_PATH": str(path)}
    )
    assert (row["host"], row["status"]) == ("head", "ok")
    alone.head.node.kill()
    assert until(lambda: not alone.head.processes())


def test_a_driver_that_was_suspended_for_longer_than_the_head_may_be_silent_goes_on(alone):
    words = naps.sweep(alone.work / "models", 3, 1, rounds=10, turns=4, nap_us=10_000)
    # Ray reads its settings on import, so the limit is shortened only once the driver has made them.
    command = """if True:
        import sys, inferlap.cli, inferlap.executors.scheduler as scheduler
        run = scheduler.Scheduler.run
        def impatient(self):
            sys.modules["inferlap.executors.ray.cluster"]._HEAD_SILENCE_SECS = 12
            run(self)
        scheduler.Scheduler.run = impatient
        sys.exit(inferlap.cli.main())"""
    with alone.head.start(
        sys.executable, "-c", command, "run", *words, "executor=ray", stderr=subprocess.PIPE
    ) as driver:
        assert until(alone.head.trials)
        driver.send_signal(signal.SIGSTOP)
        until(lambda: False, 22)
        driver.send_signal(signal.SIGCONT)
        said = driver.communicate(timeout=PATIENCE_SECS)[1].decode()
    assert driver.returncode == 0 and "does not answer" not in said, said


def test_each_node_races_all_cases_and_confirms_its_own_winner(cluster):
    words = naps.sweep(cluster.work / "raced", 1, 3, rounds=2)
    done = cluster.head.run(INFERLAP, "tune", *words, *ON_CLUSTER, "out=race", "--json")
    assert done.returncode == 0, done.stderr
    best, rows = json.loads(done.stdout)["best"], table(cluster, "race", "summary")
    hosts = {row["host"] for row in rows}
    assert len(hosts) > 1 and len(rows) == 3 * len(hosts)
    assert sorted((row["host"], row["stage"]) for row in best) == [(host, "confirmation") for host in sorted(hosts)]
