"""A wrong key or value names itself, its place and the way out. A runaway config is refused at once."""

import re
import shutil

import pytest
from omegaconf import OmegaConf

from inferlap import ConfigError, plan
from support import missing

pytestmark = pytest.mark.usefixtures("write")


def refusal(*words):
    with pytest.raises(ConfigError) as caught:
        plan(*words)
    return str(caught.value)


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("thread=2", "no key thread. Did you mean threads?"),
        ("+thread=2", "Did you mean threads?"),
        ("rounds=2", "Did you mean protocol.rounds?"),
        ("protocol.round=2", "Did you mean protocol.rounds?"),
        ("backend.xnpack=true", "Did you mean backend.xnnpack?"),
        ("budget.p99=1", "Did you mean budget.p99_us?"),
        ("threads=two", "threads cannot be two"),
        ("threads=1,0", "threads cannot be 0"),
        ("threads=true", "threads cannot be true"),
        ("batch=true", "batch cannot be true"),
        ("batch=1.5", "batch cannot be 1.5"),
        ("cores=7-4", "upward"),
        ("protocol.max_secs=nan", "cannot be nan"),
        ("device=cuda0", "no device cuda0"),
        ("backend=lite", "Did you mean litert?"),
        ("protocol=quik", "Did you mean quick?"),
        ("counters=sofware", "Did you mean software?"),
        ("counters=perf::CYCLS", "perf::CYCLES"),
        ("memory=j784", "j784s4"),
        ("model=mpl", "Did you mean mlp?"),
        ("model=a.tflit", "Did you mean a.tflite?"),
        ("model=", "model= is empty"),
        ("model=''", "path is empty"),
        ("counters=true", "Choose from: basic"),
        ("protocol.warmup_ms=1,000", "1,000 is ambiguous"),
        ("model.inputs.x.range=[0,nan]", "finite"),
        ("model=*.pb", "No model"),
        ("model=a.tflite backend=onnxruntime", "onnxruntime reads .onnx, .ort. Use backend=litert."),
        ("model=c.onnx backend.xnnpack=true,false", "no option of onnxruntime"),
        ("model=c.onnx backend.optimization=bassic", "Did you mean basic?"),
        ("model=*.tflite model.name=x", "one name cannot"),
        ("model.inputs.x.file=no.bin", "no file"),
        ("model.inputs.x.range=[2,1]", "low end first"),
        ("model.inputs.x.shape=[1,x]", "valid integer"),
        ("model.inputs.x=[1,2]", "shape, range, value or file"),
        ("exclude=[{device:cpu}]", "Every combination is excluded"),
        ("exclude=[{thread:2}]", "Did you mean threads?"),
        ("exclude=[{device:opncl}]", "Did you mean opencl?"),
        ("executor=local,ray", "executor cannot be an axis"),
        ("executor=local executor.address=a:1", "needs executor=ray"),
        ("out=r/${threads}", "out cannot be an axis"),
        ("out=gs://bucket/r", "local folder"),
        ("compare.margin=5", "such as 5%"),
        ("protocol.min_rounds=9 protocol.max_rounds=3", "above"),
        ("threads=interval(1,4)", "range("),
        ("threads=range(1,4,0)", "step"),
        ("tags.a=${tags.b} tags.b=${tags.a}", "refers to itself"),
        ("tags.a=${nothing_of_this_name}", "names no key"),
        ("tags.a=${oc.env:NO_SUCH_VARIABLE}", "NO_SUCH_VARIABLE"),
        ("hydra/launcher=ray", "executor=ray"),
        ("--threads=2", "threads=2, without dashes"),
        ("--config-dir no", "no folder no"),
        ("net.h5", "There is no model"),
        ("no.yaml", "Cannot read"),
    ],
)
def test_a_wrong_override(words, said):
    assert said in refusal(*words.split())


@pytest.mark.parametrize(
    ("text", "line", "said"),
    [
        ("matrix:\n\tthreads: 2\n", 3, "tab"),
        ("threads: 1\nthreads: 2\n", 3, "duplicate key threads: line 2"),
        ("threads: 1\nmatrix:\n  Threads: 2\n", 4, "duplicate key threads"),
        ("matrix:\n  treads: 2\n", 3, "Did you mean threads?"),
        ("protocol:\n  rounds: 2\n  turns: many\n", 4, "protocol.turns cannot be many"),
        ("protocol:\nrounds: 2\n", 3, "Did you mean protocol.rounds?"),
        ("cores: 0, 1\n", 2, "ambiguous"),
        ("budget:\n  p99_us: 30,000\n", 3, "ambiguous"),
        ("protocol.max_secs: 1,5\n", 2, "ambiguous"),
        ("protocol.warmup_ms: 1,250.5\n", 2, "ambiguous"),
        ("protocol.warmup_ms: 1.250,5\n", 2, "ambiguous"),
        ("seed: [500, 10,000]\n", 2, "10,000 is ambiguous"),
        ("env: { GPUS: 0,1 }\n", 2, "1 is ambiguous within braces"),
        ("name: 模型 é\ntags: {commit:abc}\n", 3, "commit:abc is ambiguous within braces"),
        ("tags: [a, b]\n", 2, "takes keys of its own"),
        ("threads: [1, 2\nseed: 1\n", 3, "begins on line 2"),
        ("---\nseed: 1\n", 3, "second YAML document"),
        ("backend:\n  - name: litert\n    out: x\n", 4, "top level"),
        ("defaults: [nowhere]\n", 2, "nowhere"),
        ("tags: {a: caf\xe9}\n".encode("latin-1"), 2, "UTF-8"),
    ],
)
def test_a_wrong_file(write, text, line, said):
    write("s.yaml", b"model: a.tflite\n" + (text.encode() if isinstance(text, str) else text))
    assert re.match(rf"s\.yaml, line {line}: .*{re.escape(said)}", refusal("s.yaml"))


@pytest.mark.parametrize(
    "text",
    [
        "name: !!python/object/apply:os.mkdir [ran]",
        "name: ${make:ran}",
        "x: make\nname: ${${x}:ran}",
        "name: ${oc.env:NO_SUCH_VARIABLE,${make:ran}}",
        "name: ${oc.env:NO_SUCH_VARIABLE,'${make:{ran:1}}'}",
        "name: ${oc.decode:'${make:ran}'}",
        "defaults: [{protocol: '${make:ran}'}]",
        "hydra: {searchpath: [pkg://runs_on_import]}",
        "hydra: {callbacks: {a: {_target_: os.mkdir, path: ran}}}",
        "model: {_target_: os.mkdir, path: ran}",
    ],
)
def test_a_sweep_file_runs_no_code_even_if_the_calling_program_has_a_resolver(write, tmp_path, monkeypatch, text):
    write("runs_on_import/__init__.py", "import os; os.mkdir('ran')")
    monkeypatch.syspath_prepend(tmp_path)
    OmegaConf.register_new_resolver("make", lambda _: (tmp_path / "ran").mkdir(), replace=True)
    try:
        assert "s.yaml, line" in refusal(write("s.yaml", text))
    finally:
        OmegaConf.clear_resolver("make")
    assert not (tmp_path / "ran").exists()


def chain(first, link, count):
    return "\n".join([first, *(link.format(this=n, last=n - 1) for n in range(1, count))]) + "\n"


RUNAWAYS = {
    "aliases": chain("_0: &a0 [x, x]", "_{this}: &a{this} [*a{last}, *a{last}, *a{last}]", 30) + "seed: *a29",
    "merges": chain("_0: &a0 {k: v}", "_{this}: &a{this} {{<<: [*a{last}, *a{last}]}}", 30),
    "deep aliases": chain("_0: &a0 [x]", "_{this}: &a{this} [*a{last}]", 500),
    "long alias": "_a: &a " + "x" * 10**6 + "\nmodel: [" + "*a," * 10**4 + "]",
    "interpolations": chain("_0: xx", "_{this}: ${{_{last}}}${{_{last}}}${{_{last}}}", 30) + "name: ${_29}",
    "nesting": "seed: " + "[" * 100_000,
    "size": "# comment\n" * 300_000,
    "range": "seed: range(0,999999999999)",
    "sorted range": "seed: sort(range(0,999999999999))",
    "product": chain("model: a.tflite", "env.V{this}: [1, 2, 3]", 40),
    "interpolated product": chain("model: a.tflite", "env.V{this}: [1, 2]\ntags.v{this}: ${{env.V{this}}}", 30),
    "groups": f"model: [{'a.tflite,' * 400}]\nbackend: [{'litert,' * 400}]\ndevice: [{'cpu,' * 400}]",
    "defaults": "defaults: [s]",
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", RUNAWAYS)
def test_a_runaway_config_is_refused_under_a_cap_on_memory_and_time(write, inferlap, kind):
    if not shutil.which("prlimit"):
        missing("prlimit, from util-linux")
    write("s.yaml", RUNAWAYS[kind])
    done = inferlap("plan", "s.yaml", status=2, prefix=["prlimit", f"--as={2**30}", "--cpu=10"])
    assert "limit" in done.stderr or "without end" in done.stderr
