"""Config folders with the habits that teams bring from other Hydra programs."""

import re

import pytest
import yaml

from inferlap import ConfigError, plan

GLOBAL = "# @package _global_\n"
PARAMS = "hydra:\n  sweeper:\n    params:\n      "


@pytest.fixture
def cases(write):
    """Writes the files, plans the first, and checks that the resolved config gives the same cases."""

    def cases(files, *words):
        paths = [write(name, text) for name, text in files.items()]
        planned = plan(paths[0], *words)
        assert [each.case_id for each in plan(yaml.safe_load(planned.config)).cases] == [
            each.case_id for each in planned.cases
        ]
        return planned.cases

    return cases


@pytest.mark.parametrize(
    ("reference", "expected"),
    [
        ("${paths.runs}", "work/runs"),
        ("${paths.logs}", "work/runs/logs"),
        ("${paths.${paths.which}}", "work"),
        ("${paths.sizes[1]}", "work"),
        ("${oc.select:paths.none,${paths.root}}", "work"),
        ("${oc.select:paths.needed,other}", "other"),
        ("${oc.dict.keys:paths}", None),
        ("${oc.decode:'[1, 2]'}x", "[1,2]x"),
        ("${hydra:job.config_name}", "s"),
        ("${hydra:runtime.choices.protocol}", "quick"),
    ],
)
def test_references_among_the_users_own_keys(cases, reference, expected):
    text = f"""
        model: a.tflite
        protocol: quick
        paths:
          root: work
          which: root
          needed: ???
          runs: ${{paths.root}}/runs
          logs: ${{.runs}}/logs
          sizes: [1, '${{..root}}']
        tags:
          t: "{reference if expected else f"<{reference}>"}"
    """
    (case,) = cases({"s.yaml": text})
    assert case.tags["t"] == (expected or '<["root","which","needed","runs","logs","sizes"]>')


def test_the_users_mappings_merge_and_can_be_swept_key_by_key(cases):
    files = {
        "s.yaml": "defaults: [base, _self_]\nload: {rows: 3}\nthreads: ${load.cores}\nbatch: ${load.rows}",
        "base.yaml": "model: a.tflite\nload: {cores: 2, rows: 1}",
    }
    assert [(c.threads, c.request.batch) for c in cases(files, "load.cores=4,5")] == [(4, 3), (5, 3)]
    with pytest.raises(ConfigError, match=r"s.yaml, line 3: \$\{load.cores\} names no key"):
        cases(files, "~load.cores")
    with pytest.raises(ConfigError, match=r"load\.cores needs a value"):
        cases({**files, "base.yaml": "model: a.tflite\nload:\n  cores: ???"})


@pytest.mark.parametrize(
    ("words", "folder"), [((), "multi"), (("hydra.run.dir=typed",), "typed"), (("out=mine",), "mine")]
)
def test_the_sweeps_folder_wins_over_the_runs(write, tmp_path, words, folder):
    sweep = write("s.yaml", "model: a.tflite\nout:\nhydra: {sweep: {dir: multi}, run: {dir: single}}")
    assert plan(sweep, *words).out == tmp_path / folder


def test_a_jobs_environment(cases, monkeypatch):
    monkeypatch.setenv("COPIED", "c")
    files = {"s.yaml": "model: a.tflite\nhydra: {job: {env_set: {N: '${threads}', B: 1}, env_copy: [COPIED]}}"}
    found = cases(files, "threads=1,2", "+hydra.job.env_set.B=2")
    assert [each.env for each in found] == [{"N": n, "B": "2", "COPIED": "c"} for n in "12"]


def test_each_case_knows_its_choices(cases):
    files = {
        "s.yaml": "defaults: [site: lab, model: x, _self_]\n"
        "tags.t: ${hydra:runtime.choices.site}-${hydra:runtime.choices.model}",
        "site/lab.yaml": f"{GLOBAL}threads: 1",
        "site/field.yaml": f"{GLOBAL}threads: 2",
        "model/x.yaml": "path: ../a.tflite",
        "model/y.yaml": "path: ../b.tflite",
    }
    found = cases(files, "site=lab,field", "model=glob(*)")
    assert [(c.tags["t"], c.threads) for c in found] == [("lab-x", 1), ("field-x", 2), ("lab-y", 1), ("field-y", 2)]


def test_each_experiment_has_its_own_sweeper_params(cases):
    files = {
        "s.yaml": f"model: a.tflite\n{PARAMS}seed: 7",
        "experiment/a.yaml": f"{GLOBAL}{PARAMS}threads: 1,2,4",
        "experiment/big/b.yaml": f"{GLOBAL}{PARAMS}batch: 8",
    }
    found = [(c.threads, c.request.batch, c.seed) for c in cases(files, "+experiment=a,big/b")]
    assert found == [(1, None, 7), (2, None, 7), (4, None, 7), (1, 8, 7)]


@pytest.mark.parametrize(
    ("group", "entry", "read"),
    [
        ("budget", "p99_us: {}", lambda case: case.budget["p99_us"]),
        ("env", "N: {}", lambda case: int(case.env["N"])),
        ("tags", "n: {}", lambda case: int(case.tags["n"])),
        ("profile", GLOBAL + "seed: {}", lambda case: case.seed),
        ("threads", GLOBAL + "threads: {}", lambda case: case.threads),
        ("device", GLOBAL + "_n: {}\nseed: ${{_n}}", lambda case: case.seed),
    ],
)
def test_a_group_of_the_users_may_have_the_name_of_a_key(cases, group, entry, read):
    files = {"s.yaml": f"defaults: [{group}: server, _self_]\nmodel: a.tflite"}
    files |= {f"{group}/server.yaml": entry.format(2), f"{group}/phone.yaml": entry.format(5)}
    assert [read(case) for words in ([], [f"{group}=phone"]) for case in cases(files, *words)] == [2, 5]


def test_a_glob_takes_the_users_entries_before_those_that_ship(cases):
    files = {"s.yaml": "model: a.tflite", "protocol/brief.yaml": "name: quick\nrounds: 2"}
    assert [each.protocol.rounds for each in cases(files, "protocol=glob(*)")] == [2]
    assert [each.protocol.rounds for each in cases(files, "protocol=glob(q*)")] == [3]


MODELS = {
    "model/base.yaml": "dims: {a: 1}\nwidth: 3\nbatch: ${.width}",
    "model/text/x.yaml": "defaults: [/model/base@_here_, _self_]\npath: ../../a.tflite\nname: x${.width}\ndims: {b: 2}",
    "model/y.yaml": "defaults: [dims: short, override /protocol@_global_.protocol: quick]\npath: ../b.tflite",
    "model/dims/short.yaml": "n: 1",
    "model/dims/long.yaml": "n: 9",
    "model/z.yaml": f"{GLOBAL}model: ../a.tflite\nthreads: 4",
}


def test_entries_merge_deeply_and_have_fields_of_their_own(cases):
    files = {"s.yaml": "defaults:\n- model: ???\n- _self_\nname: of-${model.name}", **MODELS}
    (case,) = cases(files, "model=text/x", "model.width=5")
    assert (case.model.name, case.request.batch, case.request.dims) == ("x5", 5, {"a": 1, "b": 2})
    assert plan("s.yaml", "model=text/x").name == "of-x3"
    assert cases(files, "model=text/x", "model={width:6}")[0].request.batch == 6
    assert cases(files, "model=text/x", "model.batch=7")[0].request.batch == 7
    with pytest.raises(ConfigError, match="You must specify 'model'"):
        cases(files)


def test_an_entry_that_is_overridden_leaves_nothing_behind(cases):
    files = {"s.yaml": "defaults: [protocol: default, model: z, _self_]", **MODELS}
    found = cases(files, "model=z,y,c.onnx")
    assert [(c.model.name, c.threads, c.protocol.name) for c in found] == [
        ("a.tflite", 4, "default"),
        ("b.tflite", 1, "quick"),
        ("c.onnx", 1, "default"),
    ]
    assert cases(files, "model=y", "model/dims=long")[0].request.dims == {"n": 9}


def test_a_config_for_one_combination_of_groups(cases):
    files = {
        "s.yaml": "defaults:\n- backend: litert\n- optional tuning: ${backend}\nmodel: mlp",
        "tuning/onnxruntime.yaml": f"{GLOBAL}threads: 3",
    }
    assert [each.threads for each in cases(files, "backend=litert,onnxruntime")] == [1, 3]


def test_a_path_may_use_a_field_of_the_backends_entry(cases):
    files = {
        "s.yaml": "model: ${backend.file}\nbackend: [lite, ort]\ntags.t: ${backend} is ${backend.name}",
        "backend/lite.yaml": "name: litert\nfile: a.tflite",
        "backend/ort.yaml": "name: onnxruntime\nfile: c.onnx",
    }
    found = [(each.model.name, each.tags["t"]) for each in cases(files)]
    assert found == [("a.tflite", "lite is litert"), ("c.onnx", "ort is onnxruntime")]


def test_a_template_with_groups_for_paths_logging_and_other_programs(write, tmp_path):
    write(
        "conf/paths/default.yaml", "root: ${hydra:runtime.cwd}\nlogs: ${.root}/logs\nout: ${hydra:runtime.output_dir}"
    )
    write("conf/extras/default.yaml", "print_config: true")
    write(
        "conf/hydra/default.yaml",
        "defaults: [override hydra_logging: colorlog]\nrun:\n  dir: ${paths.logs}/runs\n"
        "sweep:\n  dir: ${paths.logs}/${task}\n  subdir: ${hydra.job.num}\njob_logging: {root: {level: INFO}}",
    )
    defaults = "[_self_, paths: default, extras: default, hydra: default, experiment: null, optional local: default]"
    write("conf/bench.yaml", f"{GLOBAL}defaults: {defaults}\ntask: bench\nmodel: mlp\ntags.out: ${{paths.out}}")
    planned = plan("-cn", "bench", "hydra/job_logging=disabled")
    assert str(planned.out) == planned.cases[0].tags["out"] == str(tmp_path / "logs/bench")


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        ("experiment/a", "threads: 2", "line 1: threads would do nothing as experiment.threads. Start the file with"),
        ("backends/a", "name: litert", "Did you mean backend?"),
        ("model/a", "path: ../a.tflite\nsignatur: s", "line 2: there is no key model.signatur. Did you mean"),
        ("hydra/a", "launcher: {n_jobs: 2}", "line 1: hydra.launcher.n_jobs is not supported"),
    ],
)
def test_what_would_quietly_do_nothing_is_refused(write, name, text, said):
    write(f"conf/{name}.yaml", text)
    with pytest.raises(ConfigError, match=re.escape(said)):
        plan("+" + name.replace("/", "="))
