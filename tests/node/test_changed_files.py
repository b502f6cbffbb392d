"""A file that changes during a sweep is never measured under its old hash."""

import os

import pytest

import inferlap as package
from inferlap.target.local import LocalTarget
from node.replay import measure

pytestmark = pytest.mark.slow


@pytest.fixture
def model(tmp_path):
    built_in = package.plan("model=mlp", "backend=litert").cases[0].model.bundle.path
    (path := tmp_path / "m.tflite").write_bytes(built_in.read_bytes())
    (tmp_path / "x.bin").write_bytes(bytes(4 * 784))
    return path


def overwrite(path):
    """In place, with the same size and date. One weight or one input value changes."""
    before, content = path.stat(), bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def swept(model, when, change, *words):
    short = "protocol.rounds=3", "protocol.turns=2", f"model.inputs.input.file={model.with_name('x.bin')}"
    (cohort,) = package.plan(f"model={model}", *short, *words).cohorts
    if when is None:
        change()
    return measure(cohort, LocalTarget(), lambda event: getattr(event, "doing", "") == when and change(), True)


@pytest.mark.parametrize("when", [None, "round 3"])
@pytest.mark.parametrize("name", ["m.tflite", "x.bin"])
def test_the_case_fails_and_names_the_file(model, when, name):
    (row,) = swept(model, when, lambda: overwrite(model.with_name(name)))["summary"]
    assert (row["status"], row["latency_us"]) == ("failed", None) and f"{name} has changed" in row["error"]


def test_so_does_one_whose_model_is_deleted(model):
    (row,) = swept(model, "round 2", model.unlink)["summary"]
    assert "m.tflite has become unreadable" in row["error"]


def test_a_change_after_the_timing_costs_only_the_later_pass(model):
    tables = swept(model, "ops of m.tflite", lambda: overwrite(model))
    assert tables["summary"][0]["latency_us"] and all("has changed" in row["reason"] for row in tables["ops"])


def test_the_same_content_written_again_is_no_change(model):
    (row,) = swept(model, "round 2", lambda: model.write_bytes(model.read_bytes()), "profile=false")["summary"]
    assert row["status"] == "ok"


def test_a_build_of_a_file_that_was_swapped_and_put_back_is_not_kept(affine, inferlap):
    swap = inferlap.folder / "swap"
    swap.touch()
    words = "backend=affine-compiled", f"env.SWAP_WHILE_BUILDING={swap}"
    assert "has been written to" in affine(*words, status=1).row["error"]
    swap.unlink()
    assert affine(*words).row["status"] == "ok"
