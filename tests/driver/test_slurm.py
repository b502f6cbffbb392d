"""`executor=slurm`, on a real Slurm with two nodes."""

import json
import signal
from collections import Counter

import naps
import pyarrow.parquet as pq
import pytest
import slurm_lab
import yaml
from lab import INFERLAP, PATIENCE_SECS, until

import inferlap
from inferlap.errors import ConfigError
from inferlap.job import Execution
from support import missing

TWO_NODES = ("executor=slurm", "executor.nodes=2")
HOSTILE = 'a b\'; touch pwned; "$(touch pwned)" `touch pwned`'


@pytest.fixture(scope="module")
def cluster(namespaces):
    if not slurm_lab.possible():
        missing("Slurm and two cores: slurmctld, slurmd, slurm-client and munge")
    with slurm_lab.slurm(naps.ENV) as running:
        yield running


@pytest.fixture
def slurm(cluster):
    """The cluster, on which each test must leave no job and no process."""
    yield cluster
    cleared = until(lambda: not cluster.ask("squeue", "--noheader"), 60)
    cluster.ask("scancel", "--user=root")
    assert cleared
    assert until(lambda: not cluster.ray_processes(), 60), cluster.ray_processes()


class Submission:
    """An `inferlap run` on the login node."""

    def __init__(self, slurm, *words):
        self._slurm, self._log = slurm, slurm.work / "submission.log"
        with self._log.open("w") as log:
            self.process = slurm.head.start(INFERLAP, "run", *words, stdout=log, stderr=log)

    @property
    def printed(self):
        return self._log.read_text()

    @property
    def job(self):
        return self._slurm.ask("squeue", "--noheader", "--format=%A")

    def wait_for(self, text):
        until(lambda: text in self.printed or self.process.poll() is not None)
        assert text in self.printed, self.printed

    def ends_with(self, status, *texts):
        assert self.process.wait(PATIENCE_SECS) == status, self.printed
        assert "Traceback" not in self.printed, self.printed
        for text in texts:
            assert text in self.printed, self.printed


def summary(folder):
    return pq.read_table(folder / "summary.parquet").to_pylist()


@pytest.mark.slow
def test_a_sweep_that_is_stopped_in_every_way_resumes_to_one_row_a_case(slurm):
    cohorts, out = 20, slurm.work / "night"
    words = [*naps.sweep(slurm.work / "models", cohorts, 2, turns=2, nap_us=150_000), *TWO_NODES, "out=night"]
    kept = set()

    def under_way(*more):
        run = Submission(slurm, *words, *more)
        run.wait_for(" more on n")
        return run

    def check_stopped_early():
        rows = inferlap.load(out).summary.to_pylist()
        assert {row["status"] for row in rows} == {"ok"}
        now = {(row["case_id"], row["cohort_id"]) for row in rows}
        assert kept < now
        assert len(rows) < 2 * cohorts
        kept.update(now)

    # With no retries, a cohort that Slurm's signal ends would be stored as failed if it counted as a fault.
    run = under_way("executor.retries=0")
    slurm.ask("scancel", run.job)
    run.ends_with(1, "RUNNING on n[1-2]", "was cancelled", "To resume:")
    check_stopped_early()

    run = under_way("executor.retries=0")
    slurm.ask("scancel", "--signal=TERM", run.job)  # What preemption with a grace time sends: it spares the driver.
    run.ends_with(1, "Slurm is ending the job", "To resume:")
    check_stopped_early()

    run = under_way("executor.sbatch.time=10")
    with slurm.cores_taken():  # The controller looks at the time limits only every 30 s.
        slurm.ask("scontrol", "update", f"JobId={run.job}", "EndTime=now+1")
        run.ends_with(1, "reached its time limit", "To resume:")
    check_stopped_early()

    run = under_way()
    slurm.lose("n2")
    run.wait_for("n2 was lost")
    run.ends_with(0)
    slurm.restore("n2")
    rows = summary(out)
    assert len(rows) == len({row["case_id"] for row in rows}) == 2 * cohorts
    assert {row["status"] for row in rows} == {"ok"}
    assert {row["host"] for row in rows} == set(slurm_lab.NODES)
    assert kept <= {(row["case_id"], row["cohort_id"]) for row in rows}
    samples = pq.read_table(out / "samples.parquet").to_pylist()
    measured = Counter(row["case_id"] for row in samples if row["phase"] == "measured")
    assert measured == {row["case_id"]: row["count"] for row in rows}
    assert "shared" not in run.printed


@pytest.mark.slow
def test_inside_an_allocation_it_keeps_to_its_cores_and_warns_of_shared_nodes(slurm):
    words = [
        *naps.sweep(slurm.work / "one", 1, 1),
        "threads=all",
        "placement.each=host",
        "executor=slurm",
        "out=inside",
    ]
    done = slurm.head.run("salloc", "--nodes=2", "--cpus-per-task=1", INFERLAP, "run", *words)
    assert done.returncode == 0, done.stderr
    assert "shared nodes: n1 (1 of 2 CPUs), n2 (1 of 2 CPUs)" in done.stderr
    assert "Job " not in done.stderr.replace("salloc: Job ", "")
    rows = summary(slurm.work / "inside")
    assert sorted((row["host"], row["threads"], row["status"]) for row in rows) == [("n1", 1, "ok"), ("n2", 1, "ok")]


@pytest.mark.slow
def test_compare_gets_its_verdict_from_a_job_and_text_stays_text(slurm):
    words = naps.sweep(slurm.work / "pair", 1, 2, rounds=2, turns=2)
    texts = [f"{key}={HOSTILE}" for key in ("out", "tags.note", "executor.sbatch.comment")]
    done = slurm.head.run(INFERLAP, "compare", *words, *texts, "compare.max_secs=1", "--json")
    (comparison,) = json.loads(done.stdout)
    assert comparison["paired"]
    rows = summary(slurm.work / HOSTILE)
    assert [row["verdict"] for row in rows] == [None, comparison["verdict"]]
    assert json.loads(rows[0]["tags"]) == {"note": HOSTILE}
    assert f"Comment={HOSTILE}" in slurm.ask("scontrol", "show", "job")
    assert not list(slurm.work.rglob("pwned"))


@pytest.mark.slow
def test_a_waiting_job_shows_its_reason_and_ctrl_c_cancels_it(slurm):
    run = Submission(slurm, *naps.sweep(slurm.work / "one", 1, 1), "executor.sbatch.partition=closed")
    run.wait_for("PENDING (PartitionDown)")
    run.process.send_signal(signal.SIGINT)
    run.ends_with(130, "Cancelling job")
    assert not run.job


@pytest.mark.slow
def test_a_detached_job_stays_in_the_queue_and_a_second_waits_for_it(slurm):
    words = [*naps.sweep(slurm.work / "one", 1, 1), *TWO_NODES, "out=detached", "--detach"]
    first = slurm.ask(INFERLAP, "run", *words, "executor.sbatch.hold=true")
    second = json.loads(slurm.ask(INFERLAP, "run", *words, "--json"))["job_id"]
    waiting = {f"{first} 2 JobHeldUser", f"{second} 2 Dependency"}
    assert until(lambda: set(slurm.ask("squeue", "--noheader", "--format=%A %D %r").splitlines()) == waiting, 30)
    slurm.ask("scancel", second, first)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("word", "said"),
    [
        ("executor.sbatch.partition=absent", "sbatch: error: invalid partition specified: absent"),
        ("executor.sbatch.partiton=bench", "unrecognized option '--partiton=bench'"),
        ("executor.sbatch.array=1-3", "Leave out executor.sbatch.array"),
    ],
)
def test_a_refusal_comes_in_slurms_words(slurm, word, said):
    Submission(slurm, *naps.sweep(slurm.work / "one", 1, 1), word, "out=refused").ends_with(2, said)
    assert not (slurm.work / "refused").exists()


@pytest.mark.slow
def test_a_folder_that_the_nodes_do_not_see_is_refused(slurm):
    (private := slurm.work / "private").mkdir()
    slurm.head.shell(f"mount -t tmpfs private {private}")
    run = Submission(slurm, *naps.sweep(slurm.work / "one", 1, 1), "executor=slurm", f"out={private}/out")
    run.ends_with(2, "Choose an out= on a shared file system")


def test_without_slurm_the_error_says_where_to_run(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)
    with pytest.raises(ConfigError, match="sbatch, which is not on the PATH"):
        inferlap.run("model=mlp", "executor=slurm", f"out={tmp_path}/out")
    assert not (tmp_path / "out").exists()


def test_the_options_of_sbatch_stay_as_written_also_in_the_resolved_config(tmp_path):
    (sweep := tmp_path / "sweep.yaml").write_text(
        "model: mlp\n"
        "executor: {name: slurm, nodes: 4, sbatch: {partition: bench, time: 1:30:00, exclude: 'a,b', nice: 1}}\n"
    )
    planned = inferlap.plan(sweep, "executor.sbatch.nodelist=n[1-2],m", "executor.sbatch.exclusive=false")
    options = {"partition": "bench", "time": "1:30:00", "exclude": "a,b", "nice": "1", "nodelist": "n[1-2],m"}
    assert planned.executor == Execution("slurm", nodes=4, sbatch={**options, "exclusive": "false"})
    assert inferlap.plan(yaml.safe_load(planned.config)).executor == planned.executor
    assert inferlap.plan(sweep, "executor=local").executor == Execution("local")
    assert inferlap.plan(sweep, "executor.address=a:1").executor == Execution("ray", "a:1")
    with pytest.raises(ConfigError, match="nodes needs executor=slurm, but the executor is ray"):
        inferlap.plan("model=mlp", "executor=ray", "executor.nodes=2")
