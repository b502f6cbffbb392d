"""Which cases and cohorts a sweep gives."""

import json
from dataclasses import fields, replace
from math import prod
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from inferlap import plan
from inferlap.errors import ConfigError
from inferlap.graph import InputSetting
from inferlap.job import COHORT_SIZE, Execution, Gate, MemoryLevel, Placement, Protocol
from inferlap.sweep.checking import keys

pytestmark = pytest.mark.usefixtures("write")

WHOLE = """
name: keyword-spotting
matrix:
  model:
    - models/*.tflite
    - path: vad.onnx
      inputs: {input: {shape: [1, 576]}, state: {range: [-1, 1e-3]}, sr: {value: 16000}, a.b: {file: x.bin}}
    - {path: gpt2.onnx, dims: {seq_len: 32}, name: gpt, outputs: logits}
  backend: [auto]
  device: [cpu, opencl]
  threads: [1, 2]
  cores: [auto]
  batch: [1]
  counters: [software, cache]
exclude: [{device: opencl, threads: [2]}]
profile: true
memory: host
protocol: {timeout_secs: 90}
executor: local
placement: {each: host, labels: {board: pi}}
budget: {p99_us: 30000}
tags: {commit: 0123, note: "costs \\\\${5}"}
compare: {margin: 5%, by: threads}
out: results/kws
"""


@pytest.fixture
def whole(write):
    for name in ("models/x.tflite", "models/y.tflite", "vad.onnx", "gpt2.onnx"):
        write(f"project/{name}")
    write("project/x.bin", "1234")
    return write("project/sweep.yaml", WHOLE)


def axes(*words):
    return [tuple(case.axes.values()) for case in plan(*words).cases]


def ids(*words):
    return [case.case_id for case in plan(*words).cases]


def test_every_key_of_a_sweep_file_arrives(whole):
    found = plan(whole)
    assert [case.model.name for case in found.cases[::3]] == ["x.tflite", "y.tflite", "vad.onnx", "gpt"]
    assert [(case.device, case.threads) for case in found.cases[:3]] == [("cpu", 1), ("cpu", 2), ("opencl", 1)]
    vad, gpt = found.cases[6], found.cases[9]
    assert vad.backend == "onnxruntime"
    assert vad.request.inputs == {
        "input": InputSetting(shape=(1, 576)),
        "state": InputSetting(range=(-1, 0.001)),
        "sr": InputSetting(value=16000),
        "a.b": InputSetting(file=whole.parent / "x.bin"),
    }
    assert vad.input_files["a.b"].size_bytes == 4
    assert (gpt.request.dims, gpt.request.outputs, gpt.request.batch) == ({"seq_len": 32}, ("logits",), 1)
    assert gpt.passes == ("timing", "ops", "counters:software", "counters:cache")
    assert (gpt.tags, gpt.budget) == ({"commit": "0123", "note": "costs ${5}"}, {"p99_us": 30000})
    assert gpt.protocol == Protocol(timeout_secs=90)
    assert (found.name, found.out) == ("keyword-spotting", whole.parent / "results/kws")
    assert found.placement == Placement("host", {"board": "pi"})
    assert (found.gate, found.compare_by) == (Gate(margin=0.05), "threads")


@pytest.mark.parametrize(
    "words",
    [
        (),
        ("threads=all", "protocol=quick,sustained", "backend.xnnpack=true,false", "executor.address=a:1"),
        ("model=c.onnx", "model.inputs.x.value=1,[2,3]", "model.inputs.y.shape=[1,2],[3]", "cores='0,1'"),
        ("model=c.onnx", "backend.providers=[A,B]", "backend.provider_options.k=1,2", "env.A=0,''", "batch=null,2"),
        ("model=c.onnx", "backend.providers=A,B", "env.A='range(2)'", "backend.provider_options={a:1},{a:2}"),
        ("counters=perf::CYCLES,flops", "memory={levels:[{name:L2,size_bytes:1KiB}]}", "env.N=${threads}"),
        ("protocol=quick,sustained", "protocol.rounds=5"),
        ("protocol=quick", "~protocol.rounds"),
        ("protocol=quick,default", "~protocol.turns"),
    ],
)
def test_the_resolved_config_gives_the_same_plan_elsewhere(whole, write, words):
    first = plan(whole, *words)
    again = plan(write("elsewhere/config.yaml", first.config))
    assert again == first


def test_no_model_is_the_demo():
    assert [(c.model.name, c.model.format, c.backend, c.threads) for c in plan().cases] == [
        ("mlp", "tflite", "litert", 1),
        ("mlp", "tflite", "litert", 2),
        ("mlp", "onnx", "onnxruntime", 1),
        ("mlp", "onnx", "onnxruntime", 2),
    ]
    assert len(plan().cohorts) == 1
    assert len(plan("model=mlp").cases) == 1


def test_an_option_multiplies_only_the_backends_that_declare_it():
    assert axes("model=a.tflite,c.onnx", "backend.xnnpack=true,false") == [
        ("a.tflite", "true"),
        ("a.tflite", "false"),
        ("c.onnx",),
    ]


def test_a_models_own_options_beat_the_file_and_yield_to_the_command_line():
    sweep = {
        "model": [{"path": "a.tflite", "backend": {"xnnpack": False}, "threads": [3, 4]}, "b.tflite"],
        "threads": 2,
    }
    assert [(c.options["xnnpack"], c.threads) for c in plan(sweep).cases] == [(False, 3), (False, 4), (True, 2)]
    assert [(c.options["xnnpack"], c.threads) for c in plan(sweep, "threads=1").cases] == [(False, 1), (True, 1)]


@pytest.mark.parametrize("form", ["~{}", "{}={{}}"])
@pytest.mark.parametrize(
    ("key", "given"),
    [
        ("placement.labels", {"placement": {"labels": {"board": "pi"}}}),
        ("budget", {"budget": {"p99_us": 5}}),
        ("counters", {"counters": "software"}),
        ("executor", {"executor": {"address": "auto"}}),
        ("protocol", {"protocol": {"rounds": 3}}),
        ("backend.provider_options", {"backend.provider_options": {"a": 1}}),
        ("env", {"model": {"path": "c.onnx", "env": {"A": 1}}}),
        ("tags", {"tags": "${_own}", "_own": {"a": "b"}}),
        ("model.inputs", {"model": {"path": "c.onnx", "inputs": {"x": {"shape": [1]}}}}),
        ("model.inputs.x", {"model": {"path": "c.onnx", "inputs": {"x": {"shape": [1]}}}}),
    ],
)
def test_the_command_line_takes_a_key_away_with_all_that_is_under_it(key, given, form):
    sweep = {"model": "c.onnx", **given}
    assert plan(sweep, form.format(key)) == plan("c.onnx") != plan(sweep)


def test_a_mapping_on_the_command_line_is_merged_unless_the_key_is_emptied_too():
    sweep = {"placement": {"each": "host", "labels": {"a": "x"}}}
    assert plan(sweep, "placement.labels={1:y}").placement == Placement("host", {"a": "x", "1": "y"})
    assert plan(sweep, "placement.labels.b=y", "placement.labels={}").placement == Placement("host", {"b": "y"})
    assert plan(sweep, "placement={labels:{}}").placement == Placement("host")


def test_two_mappings_of_one_backend_are_told_apart_by_their_option():
    found = plan({"model": "a.tflite", "backend": ["litert", {"name": "litert", "xnnpack": False}]})
    assert [case.axes for case in found.cases] == [{"backend.xnnpack": "true"}, {"backend.xnnpack": "false"}]


def test_a_named_protocol_yields_to_its_own_command_line_but_not_to_a_file():
    assert plan("protocol=quick").cases[0].protocol == Protocol("quick", rounds=3, turns=8)
    assert plan("protocol.rounds=5", "protocol=quick").cases[0].protocol == Protocol("quick", rounds=5, turns=8)
    found = plan({"protocol": {"rounds": 20, "timeout_secs": 7}}, "protocol=quick").cases[0].protocol
    assert found == Protocol("quick", rounds=3, turns=8, timeout_secs=7)


def test_a_long_loop_is_not_cut_by_the_default_timeout():
    assert plan("protocol=sustained", "protocol.duration_secs=600").cases[0].protocol.timeout_secs > 600
    assert plan("protocol=sustained", "protocol.timeout_secs=5").cases[0].protocol.timeout_secs == 5


def test_every_field_of_a_protocol_is_a_key():
    not_keys = {each.name for each in fields(Protocol) if not keys.declared(f"protocol.{each.name}")}
    # `name` is the value of `protocol` itself, and `options` holds the keys that a loop declares.
    assert not_keys == {"name", "options"}


def test_a_format_that_the_backend_cannot_read_is_skipped_and_a_missing_device_is_not():
    found = plan("model=a.tflite,c.onnx", "backend=onnxruntime", "device=opencl", "threads=1,2")
    assert {case.model.name for case in found.cases} == {"c.onnx"}
    (skipped,) = found.skipped
    assert skipped.reason == "a.tflite is a TensorFlow Lite model; onnxruntime reads .onnx, .ort. Use backend=litert."


@pytest.mark.parametrize(
    ("rule", "left"),
    [
        ({"model": "a.tflite"}, 2),
        ({"model": "*.onnx", "threads": 2}, 5),
        ({"model": "./a.tflite", "backend.xnnpack": False}, 4),
        ({"backend": "LiteRT", "threads": [1, 2]}, 2),
        ({"backend": {"xnnpack": True}}, 4),
        ({"device": "cpu", "seed": 0, "threads": "2"}, 3),
        ({"device": "gpu"}, 6),
    ],
)
def test_exclude(rule, left):
    assert len(ids({"exclude": [rule]}, "model=a.tflite,c.onnx", "threads=1,2", "backend.xnnpack=true,false")) == left


def test_a_misspelt_model_in_exclude_is_refused():
    with pytest.raises(ConfigError, match=r"no model a\.tflit to exclude\. Did you mean a\.tflite"):
        plan({"model": ["a.tflite", "c.onnx"], "exclude": [{"model": "a.tflit"}]})


def test_exclude_may_name_a_model_that_the_command_line_left_out():
    found = plan({"model": ["a.tflite", "c.onnx"], "exclude": [{"model": "a.tflite"}]}, "model=c.onnx")
    Path("resolved.yaml").write_text(found.config)
    assert [case.model.name for case in plan("resolved.yaml").cases] == ["c.onnx"]


def test_exclude_takes_a_given_name():
    found = plan({"model": [{"path": "a.tflite", "name": "old"}, "c.onnx"], "exclude": [{"model": "old"}]})
    assert [case.model.name for case in found.cases] == ["c.onnx"]


def test_an_id_holds_content_name_and_settings_but_no_folder_tag_or_pass(write):
    (first,) = ids("model=a.tflite")
    write("moved/a.tflite")
    assert ids("model=moved/a.tflite", "tags.x=1", "counters=software", "profile=false", "budget.macs=1") == [first]
    assert ids("model=a.tflite", "backend=litert", "backend.xnnpack=true", "threads=1", "protocol=default") == [first]
    changes = ["model.name=x", "threads=2", "seed=1", "batch=1", "cores=0", "env.A=1", "device=gpu_hidden"]
    changes += ["backend.xnnpack=false", "backend.python=python3", "protocol.turns=3", "model.inputs.x.range=[0,1]"]
    changed = [ids("model=a.tflite", change)[0] for change in changes]
    write("a.tflite", Path("a.tflite").read_bytes() + b"\0")
    assert len({first, *changed, *ids("model=a.tflite")}) == len(changes) + 2


def test_an_input_file_counts_by_content(write, tmp_path):
    one, copy, other = (
        plan("model=a.tflite", f"model.inputs.x.file={write(name, text)}").cases[0]
        for name, text in (("1.bin", "a"), ("2.bin", "a"), ("3.bin", "b"))
    )
    assert one.case_id == copy.case_id != other.case_id
    assert str(tmp_path) not in one.settings
    assert json.loads(one.settings)["backend"]["xnnpack"] is True


def test_a_copy_is_one_case_and_a_namesake_is_another(write):
    write("old/a.tflite")
    write("new/a.tflite", Path("a.tflite").read_bytes() + b"\0")
    assert axes("model=old,new") == [("old/a.tflite",), ("new/a.tflite",)]
    copies = plan("model=old/a.tflite,a.tflite")
    assert len(copies.cases) == 1
    assert "one case" in copies.skipped[0].reason


def cohorts(*words):
    return [[" ".join(case.axes.values()) for case in cohort.cases] for cohort in plan(*words).cohorts]


def test_the_baseline_is_the_models_first_case_or_the_sweeps():
    assert cohorts("model=a.tflite,c.onnx") == [["a.tflite", "c.onnx"]]
    assert cohorts("model=a.tflite,c.onnx", "threads=2,1") == [["a.tflite 2", "a.tflite 1"], ["c.onnx 2", "c.onnx 1"]]


def test_only_cases_that_take_turns_under_one_protocol_share_a_cohort():
    assert cohorts("model=a.tflite", "protocol=quick,sustained", "threads=1,2") == [
        ["quick 1", "quick 2"],
        ["sustained 1"],
        ["sustained 2"],
    ]
    assert [len(each) for each in cohorts("model=c.onnx", "backend=tvm", "backend.rpc=board:1", "seed=1,2")] == [1, 1]


def test_bare_events_form_one_set_whose_name_follows_its_events():
    software, custom = plan("counters=perf::cycles,software,papi_tot_ins").cases[0].counters
    assert software.events == (("perf::TASK-CLOCK",), ("perf::PAGE-FAULTS",))
    assert custom.events == (("perf::CYCLES",), ("PAPI_TOT_INS",))
    one, two = plan("counters=[perf::CYCLES:u=1],[PAPI_TOT_INS]").cases[0].counters
    assert len({custom.name, one.name, two.name}) == 3


def test_memory_levels_come_from_an_entry(write):
    write("conf/memory/board.yaml", "levels: [{name: DDR}, {name: L2, size_bytes: 448KiB}]")
    assert plan("memory=board").cases[0].memory.levels == (MemoryLevel("L2", 448 * 1024), MemoryLevel("DDR", None))


def test_an_address_implies_ray_and_the_command_line_can_take_it_back():
    assert plan("executor.address=10.0.0.1:6379").executor == Execution("ray", "10.0.0.1:6379")
    assert plan({"executor": "ray", "executor.address": "auto"}, "executor=local").executor == Execution("local")


def test_an_interpreter_is_a_path_an_environment_or_a_name(write, tmp_path):
    write("old/bin/python", "")
    found = plan("model=a.tflite", "backend.python=null,old,./x/python,python3.11")
    expected = [None, str(tmp_path / "old/bin/python"), str(tmp_path / "x/python"), "python3.11"]
    assert [case.python for case in found.cases] == expected


def test_a_sweep_wide_interpreter_goes_to_the_backend_that_needs_its_own(write, tmp_path):
    found = plan("model=a.tflite", "backend=litert,tflite-runtime", "backend.python=old/python")
    assert [case.python for case in found.cases] == [None, str(tmp_path / "old/python")]
    assert plan(write("again.yaml", found.config)).cases == found.cases
    both = plan(
        {"model": "a.tflite", "backend": [{"name": each, "python": "py"} for each in ("litert", "tflite-runtime")]}
    )
    assert [case.python for case in both.cases] == ["py", "py"]


def test_a_library_is_a_path_or_a_name_for_the_loader(tmp_path):
    found = plan("model=a.tflite", "backend.delegate=libedgetpu.so.1,build/npu.so")
    assert [case.options["delegate"] for case in found.cases] == ["libedgetpu.so.1", tmp_path / "build/npu.so"]


def distinct(values, most):
    return st.lists(values, min_size=1, max_size=most, unique=True)


GRIDS = st.fixed_dictionaries(
    {"model": distinct(st.sampled_from(["a.tflite", "b.tflite"]), 2), "threads": distinct(st.integers(1, 64), 5)},
    optional={
        "device": distinct(st.sampled_from(["cpu", "gpu", "opencl"]), 2),
        "backend.xnnpack": distinct(st.booleans(), 2),
        "protocol.rounds": distinct(st.integers(1, 9), 2),
        "env.X": distinct(st.sampled_from(["1.10", "007", "off", "a b", "é=#", "1e3"]), 3),
    },
)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=30)
@given(GRIDS)
def test_any_grid_is_its_product_with_each_case_measured_once(write, grid):
    found = plan({"matrix": grid})
    assert len({case.case_id for case in found.cases}) == prod(map(len, grid.values()))
    assert len({tuple(case.axes.items()) for case in found.cases}) == len(found.cases)
    assert {case.env.get("X") for case in found.cases} == set(grid.get("env.X", [None]))
    measured = [c.case_id for each in found.cohorts for c in each.cases if (c.case_id, "timing") not in each.stored]
    assert sorted(measured) == sorted(case.case_id for case in found.cases)
    for cohort in found.cohorts:
        assert len(cohort.cases) <= COHORT_SIZE
        assert len({case.protocol for case in cohort.cases}) == 1
        assert {case_id for case_id, _ in cohort.stored} <= {cohort.cases[0].case_id}
    typed = plan(*(f"{key}={','.join(map(str, values))}" for key, values in grid.items()))
    assert typed == found
    assert replace(plan(write("again.yaml", found.config)), config=found.config) == found
