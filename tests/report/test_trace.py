"""`inferlap trace`, with a real C program on the system's OpenCL driver."""

import importlib.util
import json
import os
import shutil
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from inferlap_backends.opencl import traced_environment
from support import missing

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    path = tmp_path_factory.mktemp("program") / "app"
    command = ["cc", Path(__file__).with_name("opencl_program.c"), "-o", path, "-lOpenCL", "-pthread"]
    if not shutil.which("cc") or subprocess.run(command).returncode or subprocess.run([path, "idle"]).returncode:
        missing("a C compiler, the OpenCL headers and a driver such as PoCL")
    return path


def traced(inferlap, *words, **kwargs):
    return json.loads(inferlap("trace", "--json", *words, **kwargs).stdout)


def test_the_table_follows_the_programs_output_and_its_status_is_kept(inferlap, program):
    lines = inferlap("trace", "--", program, 7, status=7).stdout.splitlines()
    assert lines[0] == "sum 3"
    rows = {line.split()[0]: line.split() for line in lines if line}
    assert [rows["add_one"][1], *rows["add_one"][-2:]] == ["3", "16×4", "4×4"]
    assert rows["nothing"][-2:] == ["8", "auto"]
    assert rows["to_device"][1:4] == ["1", "256", "B"]


def test_json_has_each_launch_and_copy_and_nothing_of_the_program(inferlap, program):
    done = inferlap("trace", "--json", "--", program, "copies")
    trace = json.loads(done.stdout)
    assert done.stderr == "sum 3\n"
    assert [each["kernel"] for each in trace["kernels"]] == ["add_one"] * 3 + ["nothing"]
    assert all(each["time_us"] > 0 and each["queue_delay_us"] > 0 for each in trace["kernels"])
    assert [(each["copy"], each["size_bytes"]) for each in trace["copies"][2:]] == [
        ("to_device", 8),
        ("on_device", 100),
        ("on_device", 32),
        ("from_device", 32),
        ("map", 64),
        ("unmap", None),
    ]


def test_threads_and_child_processes_share_the_file(inferlap, program):
    kernels = traced(inferlap, "--", "sh", "-c", 'cd /; "$0" threads & "$0" threads; wait', program)["kernels"]
    assert Counter(each["kernel"] for each in kernels) == {"add_one": 800}
    assert all(each["time_us"] is not None for each in kernels)


def test_a_crash_keeps_what_ended_and_names_what_did_not(inferlap, program):
    kernels = traced(inferlap, "--", program, "crash", status=128 + signal.SIGKILL)["kernels"]
    assert kernels[0]["time_us"] > 0
    assert (kernels[-1]["kernel"], kernels[-1]["time_us"]) == ("nothing", None)


def test_a_stop_ends_the_program_and_prints_what_there_is(inferlap, program):
    command = [inferlap.program, "trace", "--", "sh", "-c", 'echo $$; exec "$0" hang', program]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as running:
        pid = int(running.stdout.readline())
        assert running.stdout.readline() == "sum 3\n"
        running.terminate()
        assert "add_one" in running.stdout.read()
    assert running.returncode == 130
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)


def test_zero_kernels_is_a_failure_with_its_causes_and_no_table(inferlap, program):
    unused, idle = (inferlap("trace", "--", *words, status=1) for words in (["true"], [program, "idle"]))
    assert unused.stdout == idle.stdout == ""
    assert "no process loaded the layer" in unused.stderr
    assert "launched nothing" in idle.stderr


def test_the_loader_that_pyopencl_bundles_takes_the_layer(inferlap, program):
    if not importlib.util.find_spec("pyopencl"):
        missing("pyopencl")
    script = (
        "import pyopencl as cl; context = cl.Context(cl.get_platforms()[0].get_devices()[:1]);"
        "kernel = cl.Program(context, 'kernel void nothing() {}').build().nothing;"
        "kernel(cl.CommandQueue(context), (8,), None).wait()"
    )
    (launch,) = traced(inferlap, "--", sys.executable, "-c", script)["kernels"]
    assert launch["global_size"] == [8] and launch["time_us"] > 0


def test_a_file_written_without_inferlap_is_read_and_stored_even_if_cut(inferlap, program, tmp_path):
    file = tmp_path / "phone.jsonl"
    subprocess.run([program], env=traced_environment(file), check=True)
    file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n") + b'{"is":"kernel","pi')

    done = inferlap("trace", "--from", file, "out=kept")
    assert "1 damaged line" in done.stderr
    kernels = pq.read_table(tmp_path / "kept/kernels.parquet").to_pylist()
    assert [(each["launch"], each["local_size"]) for each in kernels][2:] == [(2, [4, 4]), (3, None)]
    (row,) = inferlap.json("show", "kept")
    assert (row["model"], row["source"], row["latency_us"]) == ("phone.jsonl", "imported", None)
    assert row["case_id"] == kernels[0]["case_id"]
    assert "add_one" in inferlap("show", "kept", "--ops").stdout


def test_the_layer_is_built_once_and_a_missing_compiler_is_named(inferlap, program):
    inferlap("trace", "--", program)
    (library,) = Path(os.environ["XDG_CACHE_HOME"], "inferlap/opencl").iterdir()
    built_at = library.stat().st_mtime_ns
    inferlap("trace", "--", program)
    assert library.stat().st_mtime_ns == built_at
    assert "there is no no-such-cc" in inferlap("trace", "--", program, env={"CC": "no-such-cc"}, status=1).stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "either -- PROGRAM or --from FILE"),
        (["./app"], "comes after --"),
        (["--", "./absent"], "cannot start ./absent"),
        (["--from", "absent"], "cannot read absent"),
        (["--from", sys.executable], "is not a trace"),
    ],
)
def test_wrong_use(inferlap, program, words, message):
    assert message in inferlap("trace", *words, status=2).stderr
