"""What people who know Hydra expect. These tests also fail if the private parts of Hydra that are used change."""

from datetime import datetime

import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser
from hypothesis import given
from hypothesis import strategies as st

from inferlap import ConfigError, plan
from inferlap.sweep.composing.words import command_line
from inferlap.sweep.syntax import grammar

pytestmark = pytest.mark.usefixtures("write")


def threads(*words):
    return [case.threads for case in plan("model=a.tflite", *words).cases]


@pytest.mark.parametrize(
    ("word", "expected"),
    [
        ("threads=range(1,4)", [1, 2, 3]),
        ("threads=range(1,6,2)", [1, 3, 5]),
        ("threads=choice(2,all)", [2, -1]),
        ("threads=sort(4,1,2)", [1, 2, 4]),
        ("threads=[2,3]", [2, 3]),
        ("+threads=2", [2]),
        ("++matrix.threads=2,2", [2]),
        ("~threads", [1]),
    ],
)
def test_the_sweep_grammar(word, expected):
    assert threads({"threads": 7}, "-m", word) == expected


@given(
    st.lists(
        st.from_regex(r"[a-h/][a-h0-9_./:*-]{0,8}|0|-?[1-9][0-9]{0,5}|true|false|null", fullmatch=True), min_size=1
    )
)
def test_plain_words_are_read_as_hydra_reads_them(words):
    (override,) = OverridesParser.create().parse_overrides([f"key={','.join(words)}"])
    expected = list(override.sweep_iterator()) if override.is_sweep_override() else override.value()
    assert grammar.parse(",".join(words), command_line()) == expected


def test_a_defaults_list_layers_files_and_keeps_each_ones_paths(write):
    write("common/base.yml", "\ufeff# @package _global_\nmodel: ../a.tflite\nthreads: 2\nseed: 5\n")
    layered = "defaults: [common/base, {protocol: quick}, {optional site: none}, _self_]\nthreads: 3\n"
    (case,) = plan(write("s.yaml", layered)).cases
    assert (case.model.name, case.threads, case.seed, case.protocol.rounds) == ("a.tflite", 3, 5, 3)
    assert plan("s.yaml", "protocol=default").cases[0].protocol.rounds is None
    assert plan(write("s.yaml", "defaults: [_self_, common/base]\nthreads: 3\n")).cases[0].threads == 2


def test_a_defaults_list_may_override_a_group_and_name_several_entries(write):
    write("base.yaml", "defaults: [{protocol: sustained}, {model: [mlp, mobilenet_v1]}]")
    sweep = write("s.yaml", "defaults: [base, {override protocol: quick}, {override hydra/sweeper: basic}]")
    assert [(c.model.name, c.protocol.name) for c in plan(sweep).cases] == [("mlp", "quick"), ("mobilenet_v1", "quick")]


def test_a_group_of_the_users_own_can_be_swept(write):
    write("conf/experiment/wide.yaml", "# @package _global_\nthreads: 4\n")
    write("conf/experiment/narrow.yaml", "# @package _global_\nthreads: [1, 2]\n")
    assert threads("+experiment=wide") == [4]
    assert threads("+experiment=glob(*)") == [1, 2, 4]
    assert threads({"defaults": [{"experiment": "wide"}]}, "experiment=narrow") == [1, 2]


def test_entries_come_from_config_dir_and_build_on_each_other(write):
    write("mine/model/kws.yaml", "path: ../../a.tflite\nname: kws\nbackend: {xnnpack: false}\n")
    write("mine/protocol/brief.yaml", "name: quick\nrounds: 2\n")
    write("mine/protocol/briefer.yml", "defaults: [brief]\nturns: 1\n")
    write("mine/backend/npu.yaml", "name: litert\ndelegate: libnpu.so\ndelegate_options:\n  a: 1\n  b: ???\n")
    write("mine/nightly.yaml", "model: kws\n")
    words = ("--config-dir", "mine", "-cn", "nightly")
    assert plan(*words, "protocol=brief").cases[0].protocol.rounds == 2
    (case,) = plan(*words, "protocol=briefer", "backend=npu", "backend.delegate_options.b=x").cases
    assert (case.model.name, case.protocol.rounds, case.protocol.turns) == ("kws", 2, 1)
    assert (case.backend, case.options["xnnpack"]) == ("litert", False)
    assert case.options["delegate_options"] == {"a": 1, "b": "x"}
    with pytest.raises(ConfigError, match=r"npu.yaml, line 5: backend.delegate_options.b needs a value"):
        plan(*words, "backend=npu")


def test_a_sweep_entry_lies_under_the_overrides():
    assert threads("sweep=scaling") == [1, 2, 4, -1]
    assert threads({"defaults": [{"sweep": "scaling"}]}, "threads=3") == [3]


def test_sweeper_params_lie_between_the_file_and_the_command_line(write):
    sweep = write(
        "s.yaml", "threads: 9\nhydra:\n  mode: MULTIRUN\n  sweeper:\n    params:\n      threads: range(1,3)\n"
    )
    assert threads(sweep) == [1, 2]
    assert threads(sweep, "threads=5") == [5]


def test_interpolation(write, monkeypatch, tmp_path):
    monkeypatch.setenv("COMMIT", "1.10")
    text = """
        root: ${hydra:runtime.cwd}
        name: n
        model: ${root}/a.tflite
        out: runs/${name}-${now:%Y}
        seed: ${oc.env:NO_SUCH_VARIABLE,4}
        tags:
          commit: ${oc.env:COMMIT}
          both: ${.commit}-${protocol.turns}
    """
    found = plan(write("sub/s.yaml", text), "name=other")
    assert found.out == tmp_path / f"sub/runs/other-{datetime.now().year}"
    assert (found.cases[0].seed, found.cases[0].tags) == (4, {"commit": "1.10", "both": "1.10-16"})


def test_an_interpolation_follows_its_axis_case_by_case():
    found = plan("model=${net}.tflite", "+net=a,b", "threads=1,2", "env.OMP_NUM_THREADS=${threads}")
    assert [(case.axes, case.env["OMP_NUM_THREADS"]) for case in found.cases] == [
        ({"model": model, "threads": count}, count) for model in ("a.tflite", "b.tflite") for count in "12"
    ]
