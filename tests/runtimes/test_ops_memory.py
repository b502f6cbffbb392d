"""The ops pass of a large model stays near the timing's peak memory, or is skipped with a reason."""

import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import pytest

from graph.building import onnx_text
from inferlap.backend import Unsupported
from inferlap_backends import footprint
from support import missing, warning

sys.path.append(str(Path(__file__).parents[2] / "benchmarks"))
from ops_memory import peaks_bytes, write_models

pytestmark = pytest.mark.slow

LAYERS = 28
WORDS = ("profile=true", "protocol.rounds=1")


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """Models of 117 MB, by name."""
    return {path.name: path for path in write_models(tmp_path_factory.mktemp("large"), LAYERS, 1024)}


@pytest.mark.parametrize(("name", "threads"), [("embedded.onnx", 1), ("external.onnx", 2), ("dense.tflite", 1)])
def test_every_operator_is_timed_in_little_more_memory_than_the_timing_takes(inferlap, large, name, threads):
    swept = inferlap.sweep(f"model={large[name]}", f"threads={threads}", *WORDS)
    timing_bytes, ops_bytes = peaks_bytes(swept.out)
    assert ops_bytes <= 1.5 * timing_bytes
    assert [op["time_us"] > 0 for op in swept["ops"]] == [True] * LAYERS
    assert "latency_us" in warning(swept.row, "ops_one_copy")


def test_a_profile_that_needs_a_second_copy_is_skipped_with_the_reason(inferlap, large):
    swept = inferlap.sweep(f"model={large['external.onnx']}", "backend.inter_op_threads=2", *WORDS)
    assert swept.row["latency_us"] > 0
    assert "MB of memory, because it needs a second copy" in warning(swept.row, "ops")


def test_a_table_that_the_timing_hardly_reads_is_not_read_for_the_profile(inferlap):
    path = onnx_text(inferlap.folder, "g (int64[4] i) => (float[4, 1024] y) { e = Gather(table, i) y = Tanh(e) }")
    model = onnx.load(path)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((30_000, 1024), np.float32), "table"))
    onnx.save(model, path, save_as_external_data=True, location="table")
    swept = inferlap.sweep(f"model={path}", *WORDS)
    timing_bytes, ops_bytes = peaks_bytes(swept.out)
    assert ops_bytes - timing_bytes < 0.7 * (inferlap.folder / "table").stat().st_size
    assert [op["time_us"] > 0 for op in swept["ops"]] == [True, True]
    assert "too much memory" in warning(swept.row, "ops_estimated")


@pytest.mark.parametrize("name", ["external.onnx", "dense.tflite"])
def test_a_profile_that_does_not_fit_the_container_is_skipped(opened, large, tmp_path, monkeypatch, name):
    (limit := tmp_path / "memory.max").write_text("100000000\n")
    monkeypatch.setattr(footprint, "_CONTAINER_LIMITS", [limit])
    footprint.give_back_memory()
    session, graph = opened(large[name])
    with pytest.raises(Unsupported, match="may take 100 MB"):
        session.profiler(graph)


def test_large_temporary_files_stay_out_of_a_tmpfs(monkeypatch):
    if " /dev/shm tmpfs " not in Path("/proc/mounts").read_text():
        missing("a tmpfs on /dev/shm")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as usual:
        monkeypatch.setattr(tempfile, "tempdir", usual)
        chosen = Path(footprint.folder_on_disk())
    chosen.rmdir()
    assert chosen == Path("/var/tmp", Path(usual).name)
