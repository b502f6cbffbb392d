"""Results in a bucket, on a real S3 server in a network namespace."""

import json
import os
import random
import re
import shutil
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import pytest

import inferlap
from inferlap import ConfigError
from inferlap.store import bucket
from inferlap.store.folder import place
from inferlap.store.tables import TABLES
from support import missing

CLIENT = (sys.executable, Path(__file__).with_name("bucket_client.py"))
INFERLAP = Path(sys.executable).with_name("inferlap")
KEY, SECRET = "key-of-the-test", "secret-of-the-test"
SWEEP = ("model=mlp", "protocol.rounds=2", "protocol.turns=2", "profile=false")
JOURNALS = ".local/state/inferlap/journals"
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}


class Site:
    """An S3 server with the bucket `bench`, the machine `here` that measures, and an `other` one."""

    def __init__(self, labs, lab):
        self._until, self._lab = labs.until, lab
        self.here, self._machine, self.other = lab.head, lab.add("store"), lab.add("other")
        self.data = self._machine.folder / "data"
        self.start()
        self.client("make_bucket", "bench")

    def start(self):
        env = {"MINIO_ROOT_USER": KEY, "MINIO_ROOT_PASSWORD": SECRET, "MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}
        log = self._machine.log
        with log.open("wb") as file:
            self._server = self._machine.start("minio", "server", self.data, env=env, stdout=file, stderr=file)
        self._until(lambda: "API:" in log.read_text() or self._server.poll() is not None)
        assert self._server.poll() is None, log.read_text()

    def kill(self):
        self._server.kill()
        self._server.wait()

    def plug(self, plugged):
        self._lab.plug(self._machine, plugged)

    def run(self, *words, on=None, status=0, env=None):
        done = (on or self.here).run(*words, env={"COLUMNS": "200", **(env or {})})
        assert done.returncode == status and "Traceback" not in done.stderr, done.stdout + done.stderr
        return done

    def inferlap(self, *words, **options):
        return self.run(INFERLAP, *words, **options)

    def client(self, *words, **options):
        return self.run(*CLIENT, *words, **options)

    def cases(self, address, *tables):
        return json.loads(self.client("without_inferlap", address, *tables).stdout)


@pytest.fixture(scope="module")
def site(namespaces):
    import lab as labs

    if not shutil.which("minio"):
        missing("minio, from conda-forge's minio-server")
    env = {
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ENDPOINT_URL": "http://10.99.0.2:9000",
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
    }
    with pytest.MonkeyPatch.context() as patch:
        for name in [each for each in os.environ if re.fullmatch(r"AWS_.*|XDG_STATE_HOME|.*_PROXY", each.upper())]:
            patch.delenv(name)
        with labs.lab(env) as lab:
            yield Site(labs, lab)


@pytest.fixture(scope="module")
def monday(site):
    address = "s3://bench/nightly/day=monday"
    assert f"Results: {address}" in site.inferlap("run", *SWEEP, f"out={address}/").stdout
    return address


@pytest.mark.slow
def test_an_ended_sweep_is_plain_tables_and_holds_no_credentials(site, monday):
    assert not list(site.here.folder.glob(f"{JOURNALS}/*/"))
    found = site.cases(monday, *(table for table in TABLES if table != "hosts"))
    assert len(found["summary"]) == 1 and set(found["samples"]) == set(found["summary"])
    stored = [each for folder in (site.data / "bench", site.here.folder) for each in folder.rglob("*")]
    assert not [each for each in stored if each.is_file() and re.search(b"(key|secret)-of-the", each.read_bytes())]


@pytest.mark.slow
def test_show_report_and_compare_take_addresses(site, monday):
    local = site.here.work / "tuesday"
    site.inferlap("run", *SWEEP, f"out={local}")
    site.client("copy_in", local, "s3://bench/nightly/day=tuesday")
    for several in ("s3://bench/nightly", "s3://bench/n*/day=*day"):
        assert len({row["sweep_id"] for row in json.loads(site.inferlap("show", several, "--json").stdout)}) == 2
    site.inferlap("report", monday)
    assert "day=monday" in (site.here.work / "report.html").read_text()
    compared = site.here.run(INFERLAP, "compare", monday, "s3://bench/nightly/day=tuesday", "--json")
    assert len(json.loads(compared.stdout)) == 1, compared.stderr
    gated = site.here.run(INFERLAP, "compare", "--history", "s3://bench/nightly", "--json")
    assert len(json.loads(gated.stdout)) == 1, gated.stderr
    assert "holds no results" in site.inferlap("show", "s3://bench/weekly", status=2).stderr


@pytest.mark.slow
def test_a_failed_upload_is_finished_later_and_another_machine_resumes(site):
    address = "s3://bench/resumed"
    with site.here.start(INFERLAP, "run", *SWEEP, f"out={address}", **PIPES) as driver:
        while not list(site.here.folder.glob(f"{JOURNALS}/*/.journal-id")) and driver.poll() is None:
            time.sleep(0.01)
        site.kill()
        stderr = driver.communicate()[1]
    site.start()
    assert driver.returncode == 1 and "Nothing is lost" in stderr and f"out={address}" in stderr, stderr
    (kept,) = inferlap.load(re.search(r"results are in (\S+)\. ", stderr)[1]).summary["cohort_id"].to_pylist()

    # Both runs have more time than the first had, which changes the ids that they plan.
    site.inferlap("run", *SWEEP, "protocol.timeout_secs=901", f"out={address}")
    more = ("backend=litert,onnxruntime", "protocol.timeout_secs=902", f"out={address}")
    assert f"Resuming: {address} has 1 case" in site.inferlap("run", *SWEEP, *more, on=site.other).stderr
    rows = json.loads(site.inferlap("show", "--json", on=site.other).stdout)
    assert len(rows) == 2 and kept in {row["cohort_id"] for row in rows}

    site.client("overwrite", address, "samples")
    assert "onnxruntime" in site.inferlap("show", address).stdout
    assert "samples.parquet, is damaged" in site.inferlap("report", address, status=2).stderr


@pytest.mark.slow
def test_thirty_faults_during_uploads_lose_and_double_nothing(site):
    address, rng = "s3://bench/faults", random.Random(0)
    safe = site.client("add_cases", address, 1).stdout.split()
    for fault in ["server", "link", "driver"] * 10:
        with site.here.start(*CLIENT, "add_cases", address, 3, env={"BEGUN": "1"}, **PIPES) as driver:
            # After the third case, the fault meets the upload of the tables.
            safe += [driver.stdout.readline().strip() for _ in range(rng.randint(1, 3))]
            time.sleep(rng.uniform(0, 0.08))
            if fault == "server":
                site.kill()
                site.start()
            elif fault == "link":
                site.plug(False)
                time.sleep(0.3)
                if rng.random() < 0.5:
                    driver.kill()
                site.plug(True)
            else:
                driver.kill()
            safe += driver.stdout.read().split()
            stderr = driver.stderr.read()
        assert "Traceback" not in stderr and "has changed" not in stderr and all(safe), stderr
    site.client("add_cases", address, 0)

    found = site.cases(address, "summary", "samples")
    assert len(set(safe)) == len(safe) and set(safe) <= set(found["summary"])
    assert set(Counter(found["summary"]).values()) == {1}
    assert Counter(found["samples"]) == Counter(found["summary"] * 3)


@pytest.mark.slow
def test_a_reader_stays_with_the_commit_that_it_opened(site):
    views = json.loads(site.client("read_across_a_run", "s3://bench/read").stdout.splitlines()[-1])
    assert views == [["0", "1"], ["0", "1", "late"], ["0", "1", "late", "later"]]


@pytest.mark.slow
def test_a_run_that_is_taken_over_stops_and_keeps_its_results(site):
    done = site.client("take_over", "s3://bench/shared")
    assert json.loads(done.stdout) == ["both", "first"]
    assert "Another run has begun" in done.stderr
    assert inferlap.load(re.search(r"kept in (\S+)\.\n", done.stderr)[1]).summary["case_id"].to_pylist() == ["both"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("out", "env", "advice"),
    [
        ("s3://bench/refused", {"AWS_SECRET_ACCESS_KEY": "wrong-secret"}, "AWS_SECRET_ACCESS_KEY"),
        ("s3://absent/refused", {}, "bucket's name"),
    ],
)
def test_a_bucket_that_cannot_be_written_is_refused_before_measuring(site, out, env, advice):
    stderr = site.inferlap("run", *SWEEP, f"out={out}", env=env, status=2).stderr
    assert advice in stderr and out in stderr and "wrong-secret" not in stderr
    assert stderr.count("\n") == 1


@pytest.mark.slow
def test_a_profile_gives_the_server_and_the_credentials(site, monday):
    folder = site.other.folder / ".aws"
    folder.mkdir()
    (folder / "config").write_text("[profile lab]\nendpoint_url = http://10.99.0.2:9000\n")
    (folder / "credentials").write_text(f"[lab]\naws_access_key_id = {KEY}\naws_secret_access_key = {SECRET}\n")
    unset = ("env", "-u", "AWS_ENDPOINT_URL", "-u", "AWS_ACCESS_KEY_ID", "-u", "AWS_SECRET_ACCESS_KEY")
    assert "mlp" in site.run(*unset, INFERLAP, "show", monday, on=site.other, env={"AWS_PROFILE": "lab"}).stdout


@pytest.fixture
def no_client(monkeypatch):
    """Puts in the S3 client's place one that only notes whether it would be allowed to ask the metadata address."""
    started = []
    monkeypatch.setattr(
        "pyarrow.fs.S3FileSystem", lambda **_: started.append(os.environ.get("AWS_EC2_METADATA_DISABLED"))
    )
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    yield started
    bucket._client.cache_clear()


@pytest.mark.parametrize(("given", "used"), [(None, "true"), ("", "true"), ("false", "false")])
def test_the_metadata_address_is_off_unless_the_user_says_otherwise(no_client, monkeypatch, given, used):
    monkeypatch.delenv("AWS_EC2_METADATA_DISABLED")
    if given is not None:
        monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", given)
    bucket.Bucket(place("s3://bench/night"))
    assert no_client == [used]


def test_planning_contacts_no_bucket(no_client):
    planned = inferlap.plan("model=mlp", "out=S3://bench//night/")
    assert planned.out == "s3://bench/night" and no_client == []


@pytest.mark.parametrize("out", ["s3://", "s3://me:hush@bench/a", "s3://bench/a?secret_key=hush", "s3://bench/../a"])
def test_a_wrong_address_is_refused_and_not_repeated(no_client, out):
    for call in (lambda: inferlap.plan("model=mlp", f"out={out}"), lambda: inferlap.load(out)):
        with pytest.raises(ConfigError, match="s3://BUCKET/FOLDER") as refusal:
            call()
        assert "hush" not in str(refusal.value)
