"""Finding examples and labels, and the arithmetic of the scores."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import stats

import inferlap
from inferlap.analysis import shares
from inferlap.errors import ConfigError
from inferlap.examples.arranging import InputArranger
from inferlap.examples.decoding import Picture
from inferlap.examples.streaming import stream
from inferlap.graph import InputRequest, InputSpec
from inferlap.job import Preprocessing
from inferlap.passes.quality.scoring import Scores


@pytest.fixture
def planned(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("dog/a.npy", "dog/b.npy", "cat/c.npy", "cat/.hidden.npy"):
        (tmp_path / "pets" / name).parent.mkdir(parents=True, exist_ok=True)
        np.save(tmp_path / "pets" / name, np.ones(3))
    (tmp_path / "pets/README.txt").write_text("pets")
    np.savez(tmp_path / "uneven.npz", x=np.ones((3, 2)), labels=np.ones(2))
    (tmp_path / "strangers.csv").write_text("x.png,1\n")
    (tmp_path / "twice.csv").write_text("a.npy,1\ndog/a.npy,2\n")
    (tmp_path / "classes.txt").write_text("bird\ndog\ncat\n")
    return lambda *words: inferlap.plan("model=mlp", *words).cases[0]


def labels_of(case):
    return {each.name: each.label for each in stream(case.quality.data)}


def test_labels_come_from_folders_a_list_of_classes_or_a_table(planned, tmp_path):
    assert labels_of(planned("quality.data=pets")) == {"cat/c.npy": 0, "dog/a.npy": 1, "dog/b.npy": 1}
    assert list(labels_of(planned("quality.data=pets/*", "quality.classes=classes.txt")).values()) == [2, 1, 1]
    (tmp_path / "labels.csv").write_text("id,class\npets\\dog\\a.npy,7\n\nc,3\ngone.npy,1\n")
    assert list(labels_of(planned("quality.data=pets", "quality.labels=labels.csv")).values()) == [3, 7, None]


@pytest.mark.parametrize("order", ["C", "F"])
def test_stacked_examples_are_read_row_by_row_and_spread_evenly(planned, order):
    rows = np.arange(60.0).reshape(10, 2, 3)
    np.savez("rows.npz", x=np.asarray(rows, order=order), labels=np.eye(10))
    taken = list(stream(planned("quality.data=rows.npz", "quality.examples=5").quality.data))
    assert [each.label for each in taken] == [0, 2, 4, 6, 8]
    assert np.array_equal([each.content["x"] for each in taken], rows[::2])


def test_a_broken_link_is_an_unreadable_example(planned, tmp_path):
    (tmp_path / "pets/dog/lost.npy").symlink_to("nowhere")
    assert [each.name for each in stream(planned("quality.data=pets").quality.data) if each.error] == ["dog/lost.npy"]


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("quality.data=none", "no file or folder"),
        ("quality.data=pets/*.png", "holds no example"),
        ("quality.data=uneven.npz", "3 in x, 2 in labels"),
        ("quality.data=pets quality.labels=strangers.csv", "names none of the examples"),
        ("quality.data=pets quality.labels=twice.csv", "two labels"),
        ("quality.data=pets quality.labels=none.csv", "cannot be read"),
        ("quality.data=pets quality.preprocess.std=0", "none of them 0"),
        ("quality.data=pets quality.preprocess.resize=8", "only for pictures"),
        ("quality.data=pets quality.preprocess.function=prep", "FILE.py:NAME"),
        ("quality.labels=twice.csv", "nothing without quality.data"),
        ("quality.reference=none.onnx", "no model"),
        ("quality.examples=0", "1 or more"),
    ],
)
def test_a_mistake_is_refused_before_anything_runs(planned, words, said):
    with pytest.raises(ConfigError, match=said):
        planned(*words.split())


def test_the_keys_change_no_id_and_a_users_own_quality_stays_theirs(planned):
    plain, scored = planned(), planned("quality.data=pets")
    assert (plain.case_id, plain.settings) == (scored.case_id, scored.settings) and plain.quality is None
    assert planned("quality.data=pets", "quality=false").quality is None
    assert scored.passes != planned("quality.data=pets", "quality.preprocess.mean=[1,2,3]").passes
    (own,) = inferlap.plan({"model": "mlp", "quality": "high", "tags": {"q": "${quality}"}}).cases
    assert (own.quality, own.tags) == (None, {"q": "high"})


def test_a_picture_is_resized_cropped_and_normalised_in_that_order():
    picture = Image.fromarray(np.random.default_rng(0).integers(0, 256, (30, 60, 3), "u1"))
    steps = Preprocessing(resize=10, crop=8, mean=(1, 2, 3), std=2)
    got = InputArranger(InputSpec("x", "float32", (1, 3, 8, 8)), InputRequest(), steps).real(Picture(picture))
    expected = (np.array(picture.resize((20, 10), Image.BILINEAR))[1:9, 6:14] - np.array([1, 2, 3])) / 2
    assert np.array_equal(got[0], expected.transpose(2, 0, 1))


@given(st.integers(1, 5000).flatmap(lambda count: st.tuples(st.integers(0, count), st.just(count))))
def test_a_shares_interval_is_wilsons(counts):
    assert shares.share(*counts)[1:] == pytest.approx(stats.binomtest(*counts).proportion_ci(method="wilson"), abs=1e-9)


@pytest.mark.parametrize(("gain", "loss", "count"), [(0.02, 0.05, 200), (0.1, 0.1, 30), (0.001, 0.01, 1000)])
def test_the_paired_interval_holds_the_true_difference(gain, loss, count):
    draws = np.random.default_rng(0).multinomial(count, [gain, loss, 1 - gain - loss], 2000)
    found = [shares.paired_difference(gained, lost, count) for gained, lost, _ in draws.tolist()]
    assert 0.93 < np.mean([each.low <= gain - loss <= each.high for each in found]) < 0.99


def scored(got, expected, label=None, class_count=None):
    scores = Scores(variants=True, classifies=True, class_count=class_count)
    scores.add("a", label, {"y": np.array(got)}, {"y": np.array(expected)})
    return scores.figures(), " ".join(scores.doubts())


def test_outputs_that_are_no_numbers_are_never_right():
    figures, _ = scored([np.nan, 0.0], [1.0, 0.0], label=0)
    assert [figures[name] for name in ("cosine", "sqnr_db", "top1_agreement", "accuracy")] == [0, -math.inf, 0, 0]
    assert scored([-np.inf, 2.0], [-np.inf, 1.0])[0]["cosine"] == scored([0.0, 0.0], [0.0, 0.0])[0]["cosine"] == 1


@pytest.mark.parametrize(
    ("outputs", "label", "class_count", "said"),
    [([1.0, 0.0], 2, None, "from 0 to 1"), ([1.0, 0.0, 0.0], 0, 2, "quality.classes"), ([0.7], 0, None, "no output")],
)
def test_labels_that_do_not_fit_the_outputs_give_no_accuracy(outputs, label, class_count, said):
    figures, doubts = scored(outputs, outputs, label, class_count)
    assert "accuracy" not in figures and said in doubts


@pytest.mark.parametrize("count", [499, 500, 1203])
def test_every_example_counts_however_its_row_was_packed(count):
    scores = Scores(variants=True, classifies=True, class_count=None)
    for number in range(count):
        scores.add(str(number), int(number % 4 > 0), {"y": np.array([0.0, 1.0])}, {"y": np.array([0.0, 2.0])})
    scores.skip("last", None, "It is torn.")
    assert list(scores.rows.values("example")) == [*map(str, range(count)), "last"]
    assert (scores.figures()["example_count"], scores.figures()["accuracy"]) == (count, count * 3 // 4 / count)
    assert f"1 of {count + 1:,} examples: last" in scores.unreadable()
