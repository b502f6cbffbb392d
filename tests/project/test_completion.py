"""Tab completes commands, flags, keys, values and files in a real bash."""

import os
import pty
import subprocess

import pytest

from conftest import Command

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("completion")
    (folder / "models").mkdir()
    for name in ("sweep.yaml", "models/float.onnx", "models/int8 v2.onnx", "trap$(touch sprung).onnx"):
        (folder / name).touch()
    # The function stands in for the command, and records the words that the completed line gives it.
    (folder / "rc").write_text(Command(folder)("completion").stdout + 'inferlap() { printf "%s\\n" "$@" > words; }\n')
    return folder


def completed(folder, typed):
    keyboard, terminal = pty.openpty()
    env = {"PATH": os.environ["PATH"], "HOME": str(folder), "TERM": "dumb", "INPUTRC": os.devnull}
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    (folder / "words").unlink(missing_ok=True)
    with subprocess.Popen(["bash", "--rcfile", "rc", "-i"], cwd=folder, env=env, start_new_session=True, **streams):
        os.write(keyboard, f"inferlap {typed}\nexit\n".encode())
    os.close(keyboard)
    os.close(terminal)
    return (folder / "words").read_text().splitlines()


@pytest.mark.parametrize(
    ("typed", "words"),
    [
        ("tu\tx", ["tune", "x"]),
        ("show --mark\t", ["show", "--markdown"]),
        ("run thr\t2", ["run", "threads=2"]),
        ("run protocol=q\t", ["run", "protocol=quick"]),
        ("run backend=litert,onn\t", ["run", "backend=litert,onnxruntime"]),
        ("plan backend.xnn\tf\t", ["plan", "backend.xnnpack=false"]),
        ("plan model.di\tseq=8", ["plan", "model.dims.seq=8"]),
        ("show budget.p99_\t30ms", ["show", "budget.p99_us=30ms"]),
        ("show thr\t", ["show", "thr"]),
        ("doctor target=ssh:\tpi", ["doctor", "target=ssh://pi"]),
        ("run sw\tthr\t1", ["run", "sweep.yaml", "threads=1"]),
        ("run model=mob\t", ["run", "model=mobilenet_v1"]),
        ("run model=mlp,mod\tf\t", ["run", "model=mlp,models/float.onnx"]),
        ("run model=models/i\t", ["run", "model=models/int8 v2.onnx"]),
        ("inspect models/int8\\ \t", ["inspect", "models/int8 v2.onnx"]),
        ("inspect ~/sw\t", None),
        ("inspect tra\t", ["inspect", "trap$(touch sprung).onnx"]),
    ],
)
def test_tab_completes(folder, typed, words):
    assert completed(folder, typed) == (words or ["inspect", str(folder / "sweep.yaml")])
    assert not (folder / "sprung").exists()
