"""Files and overrides as people type them give the plan of the clean form."""

import pytest

from inferlap import plan

pytestmark = pytest.mark.usefixtures("write")

CLEAN = """\
# @package _global_
matrix:
  model: [a.tflite]
  backend: [litert]
  device: [gpu_hidden]
  threads: [1, 2]
  counters: [software, perf::CYCLES]
profile: false
protocol: quick
"""
ODD_NAMES = [
    "my model.tflite",
    "net (v2).tflite",
    "net[1].tflite",
    "[v2] net.tflite",
    "{a}.tflite",
    "lr=0.1.tflite",
    "net#2.tflite",
    "net #2.tflite",
    "modèle 模型.tflite",
    "a,b.tflite",
    "it's.tflite",
    "$5 & ~more.TFLITE",
]


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.encode("utf-16"),
        f"---\n{CLEAN}...\n",
        CLEAN.replace("\n", "  \t\n"),
        CLEAN.replace("litert", "LiteRT").replace("gpu_hidden", "GPU_Hidden").replace("quick", "Quick"),
        CLEAN.replace("software", "Software").replace("CYCLES", "cycles"),
        CLEAN.replace("matrix", "Matrix").replace("threads", "THREADS"),
        CLEAN.replace("[", "").replace("]", ""),
        CLEAN + "tags: {é: , 模型 : }\n",
        CLEAN.replace("  ", "\xa0\xa0").replace(": ", ":\xa0").replace(", ", ",\xa0"),
        CLEAN.replace("[1, 2]", "1,2"),
        CLEAN.replace("[1, 2]", "['1', 2.0]"),
        CLEAN.replace("[1, 2]", "range(1,3)"),
        CLEAN.replace("false", "off"),
        CLEAN.replace("false", "No"),
        CLEAN.replace("matrix:\n", "").replace("  ", ""),
        CLEAN.replace("protocol: quick", "protocol: {name: quick}"),
        CLEAN.replace("[a.tflite]", "\n    - path: a.tflite\n      inputs:\n    -"),
        CLEAN + "tags:\nexclude:\nbatch:\nout: ~\nbudget: {}\nenv: []\nplacement:\n  labels:\ndefaults:\n",
        "x-net: &net {path: a.tflite}\n" + CLEAN.replace("[a.tflite]", "{<<: *net}"),
    ],
)
def test_a_file_as_it_is_saved(write, saved):
    assert plan(write("s.YML", saved)) == plan(write("s.yaml", CLEAN))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_the_first_line_is_read_like_any_other_however_the_file_is_saved(write, encoding, newline):
    write("common/base.yaml", f"# Shared{newline}# @package _global_{newline}seed: 5".encode(encoding))
    (case,) = plan(write("s.yaml", f"model: *.onnx{newline}defaults: [common/base]".encode(encoding))).cases
    assert (case.model.name, case.seed) == ("c.onnx", 5)


@pytest.mark.parametrize(
    ("typed", "clean"),
    [
        ("model.inputs.x.shape: 1,224,224", "model.inputs.x.shape: [1, 224, 224]"),
        ("model.inputs.x.range: 0,255", "model.inputs.x.range: [0, 255]"),
        ("counters: No", "counters: []"),
        ("counters: {Name: x, Events: perf::cycles}", "counters: {name: x, events: [perf::CYCLES]}"),
        ("memory: {Levels: {Name: L2, SIZE_BYTES: 1KiB}}", "memory: {levels: [{name: L2, size_bytes: 1024}]}"),
        ("Sweep: Scaling", "sweep: scaling"),
    ],
)
def test_a_value_as_it_is_typed(write, typed, clean):
    assert plan(write("s.yaml", typed), "a.tflite") == plan(write("s.yaml", clean), "a.tflite")


@pytest.mark.parametrize("name", ODD_NAMES)
def test_an_odd_path_needs_no_quotes(write, name):
    path = write(name)
    forms = [f"model={name}", name, path, write("1.yaml", f"model: {name}\n"), write("2.yaml", f"model:\n- {name} # x")]
    for words in forms:
        assert [case.model.bundle.path for case in plan(words).cases] == [path], words
    assert plan(write("again.yaml", plan(path).config)).cases == plan(path).cases
    assert [case.model.name for case in plan(f"model=a.tflite,{name},b.tflite").cases] == ["a.tflite", name, "b.tflite"]


def test_a_glob_needs_no_quotes_even_in_an_odd_folder(write):
    write("set [1]/x.tflite")
    assert [c.model.name for c in plan(write("set [1]/s.yaml", "model: *.tflite  # all\n")).cases] == ["x.tflite"]


@pytest.mark.parametrize("text", ["~/a.tflite", "$HOME/a.tflite", "${HOME}/a.tflite", "${oc.env:HOME}/a.tflite"])
def test_home_and_variables_in_paths(write, monkeypatch, text):
    path = write("home/a.tflite")
    monkeypatch.setenv("HOME", str(path.parent))
    for words in (f"model={text}", write("s.yaml", f"model: {text}")):
        assert plan(words).cases[0].model.bundle.path == path
    assert plan(f"out={text}.d").out == path.parent / "a.tflite.d"


def test_text_stays_as_it_was_typed(write, tmp_path):
    words = ("tags.v=1.10", "tags.note=a, (b) [c]", "tags={w:1.10,yes:true}", "env.A=off", "out=r,1 (2)", "name=007")
    found = plan(*words)
    assert found.cases[0].tags == {"v": "1.10", "note": "a, (b) [c]", "w": "1.10", "yes": "true"}
    assert (found.cases[0].env, found.out, found.name) == ({"A": "off"}, tmp_path / "r,1 (2)", "007")
    text = "model: mlp\ntags: {a: 1.10, b: 1e3, c: 2024-01-02, d: no, e: 12:30}\nenv:\n  GPUS: 0,1\ncores: 0,1\n"
    (case,) = plan(write("s.yaml", text)).cases
    assert case.tags == {"a": "1.10", "b": "1e3", "c": "2024-01-02", "d": "no", "e": "12:30"}
    assert (case.env, case.cores) == ({"GPUS": "0,1"}, "0,1")


def test_a_list_that_the_shell_split_or_that_lacks_its_brackets():
    assert plan("threads=1,", "2") == plan("threads=1, 2") == plan("threads=1,2")
    assert plan("model.inputs.x.shape=1,3,224") == plan("model.inputs.x.shape=[1,3,224]")
    assert plan("a.tflite", "b.tflite") == plan("model=[a.tflite, b.tflite]")
