"""What a model is fed, and how its outputs are judged."""

import numpy as np
import pytest

from inferlap.errors import ModelError
from inferlap.graph import InputRequest, InputSetting, InputSpec, Use
from inferlap.target.trial import inputs, outputs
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
    a, b = (FirstOutputs.of(1, {name: np.array(values, dtype)}) for name, values in (("y", expected), ("out", got)))
    assert outputs.difference(a, b, coarse=coarse).matches is matches


def test_other_inputs_are_not_compared():
    assert (
        outputs.difference(FirstOutputs.of(1, {"y": np.ones(1)}), FirstOutputs.of(2, {"y": np.zeros(1)}), coarse=False)
        is None
    )
