"""A real RPC server as the board, in a network namespace that has only its loopback."""

import pickle
import shutil
import subprocess
import sys
from dataclasses import replace
from importlib.util import find_spec

import psutil
import pytest
import yaml

from support import missing, warning

pytestmark = pytest.mark.slow

BOARD = "127.0.0.1:9090"
SERVER = """
import sys
from tvm import rpc
server = rpc.Server("127.0.0.1", 9090, 9091, silent=True)
print("up", flush=True)
sys.stdin.read()
"""
CLOSING = """
import pickle, sys
from pathlib import Path
from inferlap_backends.tvm import TVM, preload
from tvm import rpc
setup = pickle.load(sys.stdin.buffer)
TVM().build(setup, setup.built)
session = TVM().open(setup)
board = session._library.place.board
upload = Path(board.get_function("tvm.rpc.server.workpath")("model.so"))
assert upload.exists()
session.close()
assert not upload.exists()
# The server takes one session at a time, so this would wait for ever behind an open one.
assert rpc.connect("127.0.0.1", 9090).cpu().exist
"""


@pytest.fixture(scope="module")
def beside_board(tvm):
    """The words that run a command in the server's namespace."""
    if not all(map(shutil.which, ("unshare", "nsenter", "ip"))) or subprocess.run(["unshare", "-n", "true"]).returncode:
        missing("the right to make a network namespace, and iproute2")
    if find_spec("cloudpickle") is None:
        missing("cloudpickle, for TVM's RPC server")
    start = 'ip link set lo up && exec env TVM_NUM_THREADS=1 "$@"'
    words = ["unshare", "--net", "sh", "-c", start, "sh", sys.executable, "-c", SERVER]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        assert server.stdout.readline() == b"up\n"
        helpers = psutil.Process(server.pid).children(recursive=True)
        yield ["nsenter", f"--target={server.pid}", "--net"]
        for process in helpers:
            process.kill()
        server.kill()


@pytest.fixture(scope="module")
def swept(beside_board, module_inferlap, onnx_file):
    text = "g (float[1, 64] x) => (float[1, 8] y) { m = MatMul (x, w) r = Relu (m) y = Softmax (r) }"
    path = str(onnx_file("dense", text, w=(64, 8)))
    cases = {
        "linked_there": {"rpc": BOARD},
        "linked_here": {"rpc": BOARD, "cross_compiler": "g++", "target": {"mcpu": "generic"}},
        "other_cpu": {"rpc": BOARD, "target": "riscv64-linux-gnu"},
        "nobody": {"rpc": "127.0.0.1:9"},
        "no_port": {"rpc": "127.0.0.1"},
    }
    models = [{"path": path, "name": name, "backend": options} for name, options in cases.items()]
    (module_inferlap.folder / "board.yaml").write_text(yaml.safe_dump({"matrix": {"model": models, "backend": "tvm"}}))
    return module_inferlap.sweep("board.yaml", "profile=true", prefix=beside_board, status=1)


def test_closing_removes_the_upload_and_frees_the_server(beside_board, case, onnx_file, tmp_path):
    path = onnx_file("relu", "g (float[4] x) => (float[4] y) { y = Relu (x) }")
    setup = replace(case(path, options={"rpc": BOARD, "cross_compiler": "g++"}), built=tmp_path)
    subprocess.run([*beside_board, sys.executable, "-c", CLOSING], input=pickle.dumps(setup), check=True, timeout=300)


def row_of(swept, name):
    return next(row for row in swept["summary"] if row["model"] == name)


@pytest.mark.parametrize("name", ["linked_there", "linked_here"])
def test_the_board_times_the_model_and_its_operators(swept, name):
    row = row_of(swept, name)
    assert (row["status"], row["host"]) == ("ok", BOARD)
    assert row["latency_us"] > 0
    assert bool(warning(row, "generic_target")) == (name == "linked_there")
    ops = [op for op in swept["ops"] if op["case_id"] == row["case_id"]]
    assert [(op["op_type"], op["time_us"] is not None, op["fused_into"]) for op in ops] == [
        ("MatMul", True, None),
        ("Relu", False, 0),
        ("Softmax", True, None),
    ]


@pytest.mark.parametrize(
    ("name", "status", "words"),
    [
        ("other_cpu", "failed", "backend.target"),
        ("nobody", "unsupported", "No TVM RPC server answers at 127.0.0.1:9"),
        ("no_port", "failed", "HOST:PORT"),
    ],
)
def test_what_goes_wrong_is_named(swept, name, status, words):
    row = row_of(swept, name)
    assert (row["status"], row["latency_us"]) == (status, None)
    assert words in row["error"]
