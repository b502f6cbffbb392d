"""`inferlap tune`, and a budget given to `show` and `report`, through the command."""

import os
import re
import signal
import subprocess
import sys

import pyarrow.parquet as pq
import pytest

import inferlap as api
from inferlap import plugins
from inferlap.tuning.space import space

pytestmark = pytest.mark.slow
SHORT = "protocol.rounds=3", "protocol.turns=2", "profile=false"
# The naps are so far apart that no noise changes their order.
FIELD = "model=m.affine", "backend=[{nap_us:90000},{nap_us:0,quirk:wrong},{nap_us:10},{nap_us:30000},{quirk:breaks}]"


def stored(folder, table="summary"):
    return pq.read_table(folder / f"{table}.parquet").to_pylist()


@pytest.fixture(scope="module")
def tune(module_inferlap, plugin):
    (module_inferlap.folder / "m.affine").write_text("[[1, 2], [3, 4]]")
    return lambda *words, **more: module_inferlap.json("tune", *FIELD, *SHORT, *words, env=plugin, **more)


@pytest.fixture(scope="module")
def race(tune, module_inferlap):
    return tune("out=race"), module_inferlap.folder / "race"


def test_the_fastest_right_case_wins_on_fresh_rounds(race):
    found, folder = race
    (best,) = found["best"]
    assert '"nap_us": 10,' in best["settings"] and (best["stage"], best["rounds"]) == ("confirmation", 3)
    assert best["items_per_s"] == pytest.approx(1e6 / best["latency_us"])
    assert best["case_id"] in [each["case_id"] for each in found["front"]]
    rows = stored(folder)
    assert [each["stage"] for each in rows] == ["heat", None, "confirmation", "confirmation", None]
    assert (rows[0]["rounds"], rows[1]["outputs_match"], rows[4]["status"]) == (2, False, "failed")
    assert sum(each["case_id"] == best["case_id"] for each in stored(folder, "trials")) == 3


def test_a_finished_race_is_not_measured_again(race, tune):
    assert tune("out=race") == race[0]


def test_show_and_report_judge_anew_and_change_nothing(race, module_inferlap):
    before = stored(race[1])
    assert re.search(r"fastest setting of m.affine: .*nap_us=10\b", module_inferlap("show", "race").stdout)
    slow = module_inferlap("show", "race", "budget.at_least.latency_us=85ms").stdout
    assert re.search(r"within budget: .*nap_us=90000.* only the heat", slow) and "latency_us is below 85,000" in slow
    module_inferlap("report", "tune.objective=model_bytes", "race", "budget.model_bytes=1", "-o", "page.html")
    assert "No setting of m.affine fits the budget" in (module_inferlap.folder / "page.html").read_text()
    assert stored(race[1]) == before
    for word, said in (("threads=2", "--where"), ("tune.objective=latency", "latency_us"), ("budget.p99=1", "p99_us")):
        assert said in module_inferlap("show", "race", word, status=2).stderr


def test_an_interrupted_race_goes_on_and_a_new_budget_starts_it_again(tune, module_inferlap, plugin):
    command = [module_inferlap.program, "tune", *FIELD, *SHORT, "out=cut"]
    env = {**os.environ, **plugin}
    with subprocess.Popen(command, cwd=module_inferlap.folder, env=env, stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if "confirmation" in line)
        process.send_signal(signal.SIGINT)
        assert "inferlap tune" in process.stderr.read()
    heat = stored(module_inferlap.folder / "cut")[0]
    assert tune("out=cut")["best"][0]["stage"] == "confirmation"
    assert stored(module_inferlap.folder / "cut")[0] == heat
    (best,) = tune("out=cut", "budget.at_least.latency_us=85ms")["best"]
    assert (best["case_id"], best["stage"]) == (heat["case_id"], "confirmation")
    assert re.search(r"m.affine: .*nap_us=10\b", module_inferlap("show", "cut", "~budget").stdout)
    assert tune("out=cut", "budget.model_bytes=1", status=1)["best"] == []


@pytest.mark.parametrize(
    "settings",
    [
        ("backend=litert", "backend.xnnpack=false"),
        ("backend=onnxruntime", "backend.spinning=false", "backend.optimization=none"),
    ],
)
def test_the_printed_sweep_is_the_winner_and_the_printed_code_runs(inferlap, tmp_path, settings):
    words = "model=mlp", "threads=2", "cores=auto", "batch=1,4", "tune.objective=items_per_s"
    output = inferlap("tune", *words, *settings, *SHORT, "out=out").stdout
    sweep, code = re.search(r"# A sweep file.*?\n(.*)# In your own program\n(.*)Results:", output, re.DOTALL).groups()
    (tmp_path / "best.yaml").write_text(sweep)
    (case,) = api.plan(tmp_path / "best.yaml").cases
    (row,) = (each for each in stored(tmp_path / "out") if each["case_id"] == case.case_id)
    assert re.search(rf"mlp +{row['batch']} .* best\n", output)
    assert re.search(r"threads ?= ?2", code) and re.search("WITHOUT_DEFAULT_DELEGATES|allow_spinning", code)
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)


def test_another_model_is_a_variant_and_not_a_wrong_answer(inferlap, plugin, tmp_path):
    for name, matrix in (("a", "[[1]]"), ("b", "[[2]]")):
        (tmp_path / f"{name}.affine").write_text(matrix)
    words = "model=a.affine,b.affine", "backend=affine", "backend.pages=0,1", "compare.by=model"
    rows = inferlap.sweep(*words, env=plugin)["summary"]
    assert {each["baseline_id"] for each in rows} == {rows[0]["case_id"]}
    assert [each["outputs_match"] for each in rows] == [None, True, None, True]


def test_a_bare_model_gets_its_runtimes_threads_and_options():
    cases = space(["model=mlp"]).plan.cases
    expected = {"litert", "onnxruntime"} | ({"tvm"} if not plugins.missing_runtime("tvm") else set())
    assert cases[0].backend == "litert" and {case.backend for case in cases} >= expected
    assert {1, len(os.sched_getaffinity(0))} <= {case.threads for case in cases}
    assert {case.options["xnnpack"] for case in cases if case.backend == "litert"} == {True, False}
    fixed = space(["model=mlp", "backend=onnxruntime", "threads=1", "backend.spinning=false"]).plan.cases
    assert [(case.options["optimization"], case.options["spinning"]) for case in fixed] == [
        (level, False) for level in ("all", "extended", "basic")
    ]
    assert len(space(["model=mlp", "threads=1,2"]).plan.cases) == 2
    assert {case.threads for case in space(["model=mlp", "target=ssh://nowhere.invalid"]).plan.cases} == {1, 2, 4, -1}


def test_a_limit_on_quality_or_a_score_as_the_objective_keeps_the_float_model(inferlap, models):
    files = [models / f"tiny_resnet8_{each}.tflite" for each in ("fp32", "int8")]
    for word, winner in (
        ("budget.at_least.sqnr_db=200", 0),
        ("tune.objective=cosine", 0),
    ):
        found = inferlap.json("tune", *files, "threads=1", word, *SHORT)
        assert [row["model"] for row in found["best"]] == [files[winner].name]


def test_a_winners_sweep_file_keeps_the_reference_of_its_quality(models, tmp_path):
    sweep = space([*(models / f"tiny_resnet8_{each}.tflite" for each in ("fp32", "int8")), "threads=1", "quality=true"])
    (tmp_path / "best.yaml").write_text(sweep.alone(sweep.plan.cases[1].case_id, ()))
    (case,) = api.plan(tmp_path / "best.yaml").cases
    assert (case.model.name, case.quality.reference.model.name) == (
        "tiny_resnet8_int8.tflite",
        "tiny_resnet8_fp32.tflite",
    )
