"""What test_buckets.py runs on a machine of the lab: `python bucket_client.py FUNCTION ARGUMENTS`."""

import json
import os
import sys
import time

import pyarrow.parquet as pq
from pyarrow.fs import S3FileSystem

ROWS_A_CASE = 3


def s3():
    return S3FileSystem(endpoint_override=os.environ["AWS_ENDPOINT_URL"], allow_bucket_creation=True)


def make_bucket(name):
    s3().create_dir(name)


def without_inferlap(address, *tables):
    """Prints the case of each row of these tables."""
    import duckdb

    found = {}
    for table in tables:
        rows = pq.read_table(f"{address.removeprefix('s3://')}/{table}.parquet", filesystem=s3())
        found[table] = [case for (case,) in duckdb.from_arrow(rows).select("case_id").fetchall()]
    assert "inferlap" not in sys.modules
    print(json.dumps(found))


def copy_in(folder, address):
    from pyarrow.fs import copy_files

    copy_files(folder, address.removeprefix("s3://"), destination_filesystem=s3())


def overwrite(address, table):
    """Damages both the table's copy and the object that the manifest names."""
    path, name = address.removeprefix("s3://"), f"{table}.parquet"
    for key in (name, json.loads(s3().open_input_stream(f"{path}/manifest.json").read())["files"][name]):
        with s3().open_output_stream(f"{path}/{key}") as stream:
            stream.write(b"damaged")


def writer(address):
    from inferlap.store.folder import Address
    from inferlap.store.uploading import BucketWriter

    return BucketWriter(Address(address), "name: test\n", (), lambda text: print(text, file=sys.stderr))


def commit(into, case):
    from inferlap.store.encoding import encode
    from inferlap.store.tables import SampleRow, SummaryRow

    ids = {"cohort_id": os.urandom(8).hex(), "case_id": case, "host": "h"}
    into.commit(encode([SummaryRow(**ids, status="ok"), *[SampleRow(**ids)] * ROWS_A_CASE]))


def whole_cases(results):
    cases = results.summary["case_id"].to_pylist()
    assert len(set(cases)) == len(cases)
    assert sorted(results.samples["case_id"].to_pylist()) == sorted(cases * ROWS_A_CASE)
    return cases


def add_cases(address, count):
    """Checks what a reader finds, and then stores the next cases as a sweep would. Prints each once it is safe."""
    from inferlap import InferlapError, load

    if os.environ.get("BEGUN"):
        whole_cases(load(address))
    try:
        with writer(address) as into:
            for case in [each for each in map(str, range(1000)) if not into.attempts(each)][: int(count)]:
                commit(into, case)
                print(case, flush=True)
                time.sleep(0.02)
    except InferlapError as error:
        sys.exit(str(error))


def read_across_a_run(address):
    from inferlap import load

    add_cases(address, 2)
    before = load(address)
    assert before.summary.num_rows == 2
    with writer(address) as into:
        commit(into, "late")
        while (during := load(address)).summary.num_rows == 2:
            time.sleep(0.05)
        commit(into, "later")
    print(json.dumps([whole_cases(each) for each in (before, during, load(address))]))


def take_over(address):
    """A second machine, which differs in where its journal is, opens the sweep while the first is writing."""
    from inferlap import InferlapError, load

    home = os.environ["HOME"]
    try:
        with writer(address) as first:
            os.environ["HOME"] = f"{home}/second"
            with writer(address) as second:
                commit(second, "both")
            commit(first, "both")
    except InferlapError as error:
        print(error, file=sys.stderr)
    os.environ["HOME"] = home
    with writer(address) as again:
        commit(again, "first")
    print(json.dumps(whole_cases(load(address))))


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
