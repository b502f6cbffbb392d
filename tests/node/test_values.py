"""What a model is fed, and how its outputs are judged."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from inferlap.errors import ModelError
from inferlap.graph import Graph, InputRequest, InputSetting, InputSpec, Quantisation, Use
from inferlap.passes.timing.output_check import FirstInference, difference, why_incomparable
from inferlap.target.trial import inputs, reals
from inferlap.target.trial.outputs import FirstOutputs


def made(dtype, shape=(4, 50), use=None, seed=0, **setting):
    request = InputRequest({"x": InputSetting(**setting)})
    return inputs.make([InputSpec("x", dtype, shape, use=use)], request, seed)["x"]


@pytest.mark.parametrize(
    "dtype", ["float32", "float16", "float64", "int8", "uint8", "int32", "int64", "bool", "string"]
)
def test_values_are_seeded_and_of_the_declared_type(dtype):
    assert made(dtype).dtype == (object if dtype == "string" else dtype)
    assert np.array_equal(made(dtype), made(dtype))
    assert not np.array_equal(made(dtype), made(dtype, seed=1))
    assert made(dtype, shape=()).shape == ()


def test_the_user_outranks_the_graphs_hint():
    index = Use("index", range=(0, 9))
    assert set(made("int32", use=index).ravel()) == set(range(10))
    assert set(made("int32", use=index, range=(20, 21)).ravel()) == {20, 21}
    assert set(made("int32", use=Use("mask", value=1), value=7).ravel()) == {7}
    assert -3 <= made("float32", range=(-3, -2)).min() < made("float32", range=(-3, -2)).max() <= -2


def test_files(tmp_path):
    values = np.arange(6, dtype=np.float32).reshape(2, 3)
    np.save(tmp_path / "x.npy", values.astype(np.float64))
    values.tofile(tmp_path / "x.bin")
    assert np.array_equal(made("float32", (None, 3), file=tmp_path / "x.npy"), values)
    assert np.array_equal(made("float32", (2, 3), file=tmp_path / "x.bin"), values)
    assert made("string", (), file=tmp_path / "x.bin").item() == values.tobytes()
    with pytest.raises(ModelError, match=r"x\.bin has 24 bytes, but input x, float32\[2, 4\], takes 32"):
        made("float32", (2, 4), file=tmp_path / "x.bin")


@pytest.mark.parametrize(
    ("setting", "said"),
    [
        ({"value": 300}, "cannot hold"),
        ({"value": 1.5}, "cannot hold"),
        ({"value": [1, 2, 3]}, "does not fit"),
        ({"range": (0, 999)}, "does not fit"),
        ({"shape": (10**6, 10**6)}, "limit is 4 GiB"),
    ],
)
def test_values_that_do_not_fit_are_refused(setting, said):
    request = InputRequest({"x": InputSetting(**setting)})
    with pytest.raises(ModelError, match=said):
        inputs.make([InputSpec("x", "int8", (2, 2))], request, 0)


@pytest.mark.parametrize(
    ("dtype", "expected", "got", "coarse", "matches"),
    [
        ("float32", [100, 0], [100.01, 0.01], False, True),
        ("float32", [100, 0], [101, 0], False, False),
        ("float32", [100, 0], [101, 0], True, True),
        ("float32", [1e-9, 0], [0, 0], False, True),
        ("float32", [1, 2], [1, np.nan], True, False),
        ("float32", [1, np.nan], [1, np.nan], False, True),
        ("float32", [1, 2], [1, 2, 3], False, False),
        ("int8", [127, -128], [125, -126], False, True),
        ("int8", [127, -128], [-128, 127], True, False),
        ("int64", [1000], [1001], True, False),
        ("object", [b"a"], [b"b"], False, False),
    ],
)
def test_the_tolerance_fits_the_type(dtype, expected, got, coarse, matches):
    a, b = (first(**{name: np.array(values, dtype)}) for name, values in (("y", expected), ("out", got)))
    assert difference(a, b, coarse=coarse).matches is matches


def first(spec=None, seed=0, **outputs):
    specs = (spec or InputSpec("x", "float32", (1, 2)),)
    return FirstInference(
        FirstOutputs.of(inputs.make(specs, InputRequest(), seed), outputs or {"y": np.ones(1)}),
        Graph(specs, (), (), (), ()),
    )


def test_only_cases_that_got_the_same_values_are_compared():
    def fed(*shape, seed=0):
        return first(InputSpec("x", "int64", shape), seed)

    assert why_incomparable(fed(2, 64), fed(2, 64)) is None
    assert "value" in why_incomparable(fed(2, 64), fed(2, 64, seed=1))
    assert "shape" in why_incomparable(fed(2, 64), fed(4, 32))
    assert "shape" in why_incomparable(fed(1, 64), fed(64, 1))


def test_a_model_whose_graph_is_opaque_is_compared_with_its_twin():
    known = first(InputSpec("image", "float32", (1, 3, 8, 8), channels_first=True))
    opaque = first(InputSpec("input_0", "float32", (1, 3, 8, 8)))
    assert why_incomparable(known, FirstInference(opaque.first)) is None


@given(st.lists(st.integers(1, 40), min_size=3, max_size=4), st.sampled_from(["int8", "uint8", "int16", "float16"]))
def test_twins_get_the_same_real_values(shape, dtype):
    scale = {"int8": Quantisation(1 / 255, -128), "uint8": Quantisation(1 / 128, 128), "int16": Quantisation(1e-4)}
    plain = InputSpec("x", "float32", tuple(shape), channels_first=True)
    twin = InputSpec("in", dtype, (shape[0], *shape[2:], shape[1]), quantisation=scale.get(dtype), channels_first=False)
    (x,), (y,) = (inputs.make([each], InputRequest(), 0).values() for each in (plain, twin))
    assert np.abs(np.moveaxis(x, 1, -1) - reals.dequantised(y, twin.quantisation)).max() <= 1 / 128
    assert why_incomparable(first(plain), first(twin)) is None


def test_an_input_that_is_too_coarse_for_the_twins_values_gets_its_whole_range_and_says_so():
    coarse = InputSpec("x", "int8", (1, 5000), quantisation=Quantisation(1.0, -128))
    assert len(np.unique(inputs.make([coarse], InputRequest(), 0)["x"])) == 256
    assert "quantised" in why_incomparable(first(InputSpec("x", "float32", (1, 5000))), first(coarse))


@pytest.mark.parametrize("shape", [(1, 8, 8, 8), (1, 3, 5, 7), (1, 16, 300, 200)])
def test_a_variants_outputs_may_be_transposed_and_reordered(shape):
    y, z = np.random.default_rng(0).normal(size=(2, *shape)).astype("f4")
    ours, theirs = first(y=y, z=z), first(b=np.moveaxis(z, 1, -1), a=np.moveaxis(y, 1, -1))
    assert difference(ours, theirs, coarse=False, variants=True).largest == 0
    assert not difference(ours, theirs, coarse=False).matches
    assert not difference(ours, first(b=np.moveaxis(z, 1, -1), a=-y), coarse=True, variants=True).matches


def test_a_quantised_input_takes_whole_numbers_as_they_are_and_quantises_others(tmp_path):
    def fed(values):
        np.save(tmp_path / "x.npy", np.array(values))
        spec = InputSpec("x", "int8", (2,), quantisation=Quantisation(0.25, 1))
        return inputs.make([spec], InputRequest({"x": InputSetting(file=tmp_path / "x.npy")}), 0)["x"].tolist()

    assert (fed([1.0, -2.0]), fed([0.5, 99.0])) == ([1, -2], [3, 127])
