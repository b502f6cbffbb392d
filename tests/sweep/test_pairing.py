"""Which cases `compare` sets against each other."""

import pytest

from inferlap import ConfigError
from inferlap.comparison.operators import changes
from inferlap.job import Gate
from inferlap.store.tables import OpRow
from inferlap.sweep.pairing import pair

pytestmark = pytest.mark.usefixtures("write")


def pairs(*words):
    return [tuple(" ".join(case.axes.values()) for case in (p.baseline, p.candidate)) for p in pair(words).pairs]


def test_the_first_value_is_the_baseline_of_each_other_combination():
    words = ("model=a.tflite,b.tflite", "threads=2,1")
    assert pairs(*words, "compare.by=threads") == [("a.tflite 2", "a.tflite 1"), ("b.tflite 2", "b.tflite 1")]
    assert pairs(*words, "compare.by=model") == [("a.tflite 2", "b.tflite 2"), ("a.tflite 1", "b.tflite 1")]


def test_an_axis_that_only_follows_another_needs_no_choice():
    assert pairs("model=a.tflite,c.onnx", "backend=litert,onnxruntime") == [("a.tflite litert", "c.onnx onnxruntime")]
    assert pairs("model=a.tflite", "threads=1,2", "env.N=${threads}") == [("1", "2")]


def test_an_option_of_one_backend_does_not_stop_the_backends_from_pairing():
    words = ("model=mlp", "backend=onnxruntime,litert", "backend.xnnpack=true,false")
    assert pairs(*words, "compare.by=backend") == [("onnxruntime", "litert true"), ("onnxruntime", "litert false")]
    by_option = pair([*words, "compare.by=backend.xnnpack"])
    assert [case.backend for case in by_option.unmatched] == ["onnxruntime"]


def test_two_folders_pair_by_name_even_where_the_files_are_identical(write):
    for name in ("old/x.tflite", "old/y.tflite", "old/gone.onnx", "new/y.onnx", "new/x.tflite", "new/z.onnx"):
        write(name)
    assert pairs("old", "new") == [("old/x.tflite", "new/x.tflite"), ("y.tflite", "y.onnx")]
    found = pair(["model=old/*,new/*"])
    assert [case.model.name for case in found.unmatched] == ["gone.onnx", "z.onnx"]
    assert len({case.case_id for case in found.plan.cases}) == 4
    assert len(pairs("model=old,new", "threads=1,2", "compare.by=model")) == 4
    assert len(pairs("model=old,new", "threads=1,2", "compare.by=threads")) == 6


def test_a_file_can_be_compared_with_itself_or_with_a_folder(write):
    assert pairs("model=a.tflite,a.tflite") == [("a.tflite", "a.tflite (2)")]
    write("tries/x.tflite")
    write("tries/y.tflite")
    assert pairs("a.tflite", "tries") == [("a.tflite", "x.tflite"), ("a.tflite", "y.tflite")]


def test_a_large_group_repeats_its_baseline_and_all_verdicts_share_one_error_rate():
    first, second = pair(["model=a.tflite", "seed=range(10)", "compare.margin=5%", "compare.max_secs=9"]).plan.cohorts
    assert first.gate == second.gate == Gate(margin=0.05, max_secs=9, comparisons=9)
    assert ([case.seed for case in second.cases], first.stored) == ([0, 8, 9], frozenset())
    assert second.stored == {(first.cases[0].case_id, "timing"), (first.cases[0].case_id, "ops")}


def test_cases_that_take_no_turns_run_alone():
    found = pair(["model=a.tflite,b.tflite", "protocol=sustained"])
    assert [(len(cohort.cases), cohort.gate) for cohort in found.plan.cohorts] == [(1, None), (1, None)]
    assert "sustained" in found.pairs[0].why_unpaired


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("model=a.tflite", "Nothing to compare"),
        ("model=a.tflite backend=litert,onnxruntime", "onnxruntime reads .onnx"),
        ("model=a.tflite,b.tflite threads=1,2", "compare.by=model"),
        ("model=a.tflite threads=1,2 compare.by=thread", "Did you mean threads?"),
        ("model=a*,b*", "pair by their models' names"),
    ],
)
def test_what_cannot_be_compared(words, said):
    with pytest.raises(ConfigError) as caught:
        pair(words.split())
    assert said in str(caught.value)


def profile(scale, **times_us):
    return [OpRow(name=name, op_type=name.rstrip("0123456789"), time_us=scale * us) for name, us in times_us.items()]


def test_a_profile_taken_at_a_noisy_moment_blames_only_the_operator_that_changed():
    before, after = profile(1, conv1=50, conv2=30, add1=20), profile(1.7, conv1=50, conv2=50, add1=20)
    (change,) = changes(before, after, baseline_us=200, ratio=1.2)
    assert (change.name, change.change_us) == ("conv2", pytest.approx(40))


@pytest.mark.parametrize(("old", "new", "ratio"), [("dense", "gemm", 1.5), ("gemm", "dense", 1 / 1.5)])
def test_an_operator_that_replaces_another_is_shown_with_it(old, new, ratio):
    times_us = {"dense": 90, "gemm": 140}
    before, after = (profile(1, softmax=10, **{name: times_us[name]}) for name in (old, new))
    found = changes(before, after, baseline_us=10 + times_us[old], ratio=ratio)
    assert [each.op_type for each in found] == ["gemm", "dense"]
    assert sum(each.change_us for each in found) == pytest.approx(times_us[new] - times_us[old])


def test_unlike_graphs_are_compared_by_type():
    (change,) = changes(profile(1, conv1=40, conv2=40, add1=20), profile(1, conv7=30, add7=20), 100, ratio=0.5)
    assert (change.name, change.op_type, change.change_us) == (None, "conv", pytest.approx(-50))
