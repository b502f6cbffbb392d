"""The backend llamacpp, on a real libllama."""

import ctypes
import os
import re
import shutil
import statistics
from pathlib import Path

import pytest

import inferlap as api
from inferlap import conformance
from inferlap.backend import ModelError, Unsupported
from inferlap.graph import InputRequest
from inferlap.target.local import LocalTarget
from inferlap_backends.llamacpp import GGUF, internals
from inferlap_backends.llamacpp.finding import find_library
from support import missing, warning

BLOCK_MACS = 2 * 64 * 64 + 2 * 32 * 64
FEED_FORWARD_MACS, HEAD_MACS = 3 * 128 * 64, 96 * 64


@pytest.mark.parametrize(
    "options", [{}, {"flash_attention": True}, {"batch_size": 8, "ubatch_size": 4, "cache_type_k": "f32"}]
)
def test_it_decodes_as_one_pass_does(agrees, llama, options):
    agrees("llamacpp", llama, 21, tolerance=5e-3, options=options)


def test_a_recurrent_state_is_restored(agrees, llama, gguf_file):
    agrees("llamacpp", gguf_file(architecture="mamba"), 5, tolerance=1e-4)


def test_the_cache_has_the_type_that_was_asked_for(loaded, llama):
    for kind, value_bytes in (("f32", 4), ("q8_0", 34 / 32)):
        options = {"cache_type_k": kind, "cache_type_v": kind, "flash_attention": True}
        (cache,) = loaded("llamacpp", llama, "decode", 99, options=options).session.metrics()
        # The rest says which token is where.
        assert 0 <= cache.value - 100 * 3 * 64 * value_bytes < 2000


def test_the_work_is_counted_from_the_header(gguf_file):
    def macs(path, phase):
        return GGUF.read(path, InputRequest(phase=phase, tokens=10)).macs

    decode = 3 * (BLOCK_MACS + 11 * 128 + FEED_FORWARD_MACS) + HEAD_MACS
    assert macs(gguf_file(), "decode") == macs(gguf_file(split_max_tensors=12), "decode") == decode
    assert macs(gguf_file(), "prefill") == 30 * (BLOCK_MACS + 10 * 128) + 21 * FEED_FORWARD_MACS + HEAD_MACS
    assert macs(gguf_file(experts=8), "decode") == decode + 3 * (FEED_FORWARD_MACS + 8 * 64)


def test_a_file_that_is_cut_anywhere_is_called_damaged(gguf_file):
    content = (path := gguf_file()).read_bytes()
    for length in (*range(4, 600, 37), 20_000, 42_000, len(content) - 100):
        path.write_bytes(content[:length])
        with pytest.raises(ModelError, match="cut short"):
            GGUF.read(path, InputRequest())


def test_a_layout_that_is_not_understood_is_refused(llama, monkeypatch, tmp_path):
    library = find_library(None)
    assert find_library(library.parent) == find_library(library.parent.parent) == library
    with pytest.raises(Unsupported, match="no libllama"):
        find_library(tmp_path)
    with pytest.raises(Unsupported, match="it lacks ggml_"):
        internals.LlamaLibrary(Path("libm.so.6"))
    # Seen from here, a build with one field less is the same as expecting one more.
    longer = [[*fields[:13], ("added", ctypes.c_int64, 0), *fields[13:]] for fields in internals._CONTEXT_LAYOUTS]
    monkeypatch.setattr(internals, "_CONTEXT_LAYOUTS", longer)
    with pytest.raises(Unsupported, match="llama_context_params has another layout"):
        internals.LlamaLibrary(library)


def test_options_that_cannot_work_are_refused(loaded, llama):
    for options, message in (
        ({"ubatch_size": 0}, "is no count"),
        ({"gpu_layers": 2}, "for device=gpu"),
        ({"cache_type_v": "q8_0"}, "needs backend.flash_attention"),
    ):
        with pytest.raises((ModelError, Unsupported), match=message):
            loaded("llamacpp", llama, "decode", options=options)


@pytest.mark.slow
def test_a_sweep_times_and_counts_every_operator_and_contacts_nothing(inferlap, llama):
    if not shutil.which("strace"):
        missing("strace")
    trace = inferlap.folder / "trace"
    prefix = (
        "env",
        "-u",
        "CI",
        "strace",
        "-f",
        "--seccomp-bpf",
        "-e",
        "trace=connect,sendto,sendmsg,execve",
        "-o",
        trace,
    )
    words = f"model={llama}", "model.tokens=12", "backend.ubatch_size=8", "profile=true", "counters=software"
    swept = inferlap.sweep(*words, prefix=prefix)
    assert "execve" in trace.read_text() and "AF_INET" not in trace.read_text()
    for row, tokens in zip(swept["summary"], (12, 1), strict=True):
        assert row["tokens_per_s"] == pytest.approx(tokens / row["latency_us"] * 1e6)
        ops = {op["op_index"]: op for op in swept["ops"] if op["case_id"] == row["case_id"]}
        assert all(op["time_us"] > 0 for op in ops.values())
        assert sum(op["macs"] or 0 for op in ops.values()) == row["macs"]
        clock_ns = {
            each["op_index"]: each["value"]
            for each in swept["counters"]
            if (each["case_id"], each["event"]) == (row["case_id"], "perf::TASK-CLOCK")
        }
        # Some of these operators take less time than a reading varies by, so a single one may count nothing.
        products_ns = [clock_ns[index] for index, op in ops.items() if op["macs"]]
        assert None not in products_ns and statistics.median(products_ns) > 0
    assert re.search(r"MUL_MAT +×3 .* blk\.\*\.ffn_up\.weight", inferlap("show", swept.out, "--ops", "--top=0").stdout)
    assert re.search(r"MUL_MAT +×3 +24\.6 k", inferlap("inspect", llama, "model.phase=decode").stdout)


@pytest.mark.slow
def test_it_keeps_the_contract(llama):
    conformance.check("llamacpp", llama, "model.phase=decode")


@pytest.mark.slow
def test_without_the_library_or_a_gpu_a_case_is_unsupported(inferlap, llama):
    words = f"model={llama}", "model.phase=decode"
    assert "backend.library" in inferlap.sweep(*words, env={"PATH": "/nowhere"}, status=1).row["error"]
    row = inferlap.sweep(
        *words, "device=gpu", env={"GGML_DISABLE_VULKAN": "1", "CUDA_VISIBLE_DEVICES": ""}, status=1
    ).row
    assert row["status"] == "unsupported" and "no GPU" in row["error"]


@pytest.mark.slow
def test_layers_run_on_a_gpu(inferlap, llama):
    if not (driver := os.environ.get("INFERLAP_LAVAPIPE_ICD")):
        missing("a software Vulkan driver: set INFERLAP_LAVAPIPE_ICD")
    env = {"VK_ICD_FILENAMES": driver, "GGML_VK_VISIBLE_DEVICES": "0"}
    row = inferlap.sweep(
        f"model={llama}",
        "model.phase=decode",
        "model.tokens=1",
        "device=gpu",
        "backend.gpu_layers=2",
        "protocol.rounds=1",
        env=env,
    ).row
    assert row["delegated_share"] == 0.5 and warning(row, "software_gpu")


@pytest.mark.slow
@pytest.mark.parametrize(("free_mib", "cohorts"), [(480, 1), (200, 3)])
def test_trials_share_mapped_weights_and_are_split_if_they_still_do_not_fit(
    llama, gguf_file, monkeypatch, tmp_path, free_mib, cohorts
):
    path = gguf_file(vocabulary=600_000)
    monkeypatch.setattr(LocalTarget, "free_memory_bytes", lambda _: free_mib * 2**20)
    words = "model.phase=decode", "seed=1,2,3", "protocol.rounds=1", "protocol.turns=1", "profile=false"
    rows = api.run({"matrix": {"model": [str(path)]}}, *words, f"out={tmp_path / 'out'}")["summary"].to_pylist()
    assert sum(row["peak_rss_bytes"] for row in rows) > free_mib * 2**20
    assert len({row["cohort_id"] for row in rows}) == cohorts
