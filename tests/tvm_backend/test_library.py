"""Libraries that the user compiled."""

import subprocess

import numpy as np
import pytest

from inferlap.backend import ModelError, Unsupported
from inferlap.graph import InputSetting
from inferlap_backends.decoders.tokens import TokenInput

pytestmark = pytest.mark.slow

COUNTER = """
@I.ir_module
class Module:
    @T.prim_func(s_tir=True)
    def add(total: T.Buffer((4,), "float32"), step: T.Buffer((4,), "float32")):
        for i in range(4):
            total[i] = total[i] + step[i]

    @R.function
    def count(total: R.Tensor((4,), "float32"), step: R.Tensor((4,), "float32")):
        R.func_attr({"num_input": 1})
        cls = Module
        result = R.call_tir_inplace(cls.add, (total, step), [0], R.Tensor((4,), "float32"))
        return result
"""


@pytest.fixture(scope="module")
def counter(tvm, tmp_path_factory):
    """It adds a weight, whose type the library does not record, to its input in place."""
    path = tmp_path_factory.mktemp("counter") / "counter.so"
    tvm.compile(tvm.script.from_source(COUNTER), "llvm").export_library(str(path))
    return path


@pytest.fixture(scope="module")
def paged_decoder(tvm, tmp_path_factory):
    """One attention layer, with the functions and the cache that MLC's models have."""
    from tvm.relax.frontend import nn
    from tvm.relax.frontend.nn.llm import kv_cache

    target = tvm.target.Target("llvm")
    sizes = "max_batch_size", "max_total_seq_len", "prefill_chunk_size", "page_size", "support_sliding_window"

    class Decoder(nn.Module):
        def __init__(self):
            self.qkv = nn.Linear(16, 48, bias=False)

        def prefill(self, embedded, cache):
            heads = nn.reshape(self.qkv(embedded), (1, embedded.shape[1], 3, 16))
            return cache.attention_with_fused_qkv(0, heads, 1, 0.25), cache

        decode = prefill

        def create_tir_paged_kv_cache(
            self, max_batch_size, max_total_seq_len, prefill_chunk_size, page_size, support_sliding_window
        ):
            limits = max_batch_size, max_total_seq_len, prefill_chunk_size, page_size, support_sliding_window
            layers_and_heads = tvm.relax.ShapeExpr([0, 1]), 1, 1, 1, 16, 16, 0, 0
            rope = kv_cache.RopeMode.NORMAL, 1, 10_000, {}, tvm.relax.prim_value(0), 16
            return kv_cache.TIRPagedKVCache("mha", *limits, *layers_and_heads, *rope, False, "float32", target)

    def stage_of(length):
        embedded, cache = nn.spec.Tensor([1, length, 16], "float32"), nn.spec.Object(kv_cache.PagedKVCache)
        return {"embedded": embedded, "cache": cache, "$": {"param_mode": "packed", "effect_mode": "none"}}

    maker = {**dict.fromkeys(sizes, int), "$": {"param_mode": "none", "effect_mode": "none"}}
    module, _ = Decoder().export_tvm(
        {"prefill": stage_of("seq_len"), "decode": stage_of(1), "create_tir_paged_kv_cache": maker}
    )
    path = tmp_path_factory.mktemp("paged") / "paged.so"
    tvm.compile(module, target).export_library(str(path))
    return path


def stage(opened, decoder, signature, ids, total):
    session = opened(decoder, signature=signature, inputs={"total": InputSetting(value=total)})
    random = np.random.default_rng(0)
    weights = [spec for spec in session.inputs() if spec.name.startswith("packed_params")]
    arrays = {spec.name: random.uniform(-1, 1, spec.shape).astype(spec.dtype) for spec in weights}
    session.feed({**arrays, "ids": np.array(ids, np.int32), "total": np.array([total])})
    return session


def after_reset(session):
    session.reset()
    session.run()
    return session.outputs()["output0"]


def test_the_parameters_are_read_from_the_library(opened, decoder):
    specs = opened(decoder, signature="prefill").inputs()
    assert [(spec.name, spec.dtype, spec.shape) for spec in specs[:3]] == [
        ("ids", "int32", ("n",)),
        ("total", "int64", (1,)),
        ("packed_params.0", "float32", (32, 16)),
    ]


@pytest.mark.parametrize(
    ("annotation", "kind", "dtype", "dims"),
    [
        ('R.Tensor((T.int64(2), n * 2), dtype="float16")', "tensor", "float16", (2, "n * 2")),
        ('R.Tensor((), dtype="bool")', "tensor", "bool", ()),
        ('R.Tensor(dtype="int8", ndim=3)', "tensor", "int8", None),
        ("R.Shape([total, 4])", "shape", "int64", ("total", 4)),
        ("T.int64", "number", "int64", ()),
        ("R.Any", "unknown", None, None),
    ],
)
def test_annotations(tvm, annotation, kind, dtype, dims):
    from inferlap_backends.tvm.sessions import parameters

    assert parameters.parse("x", annotation) == parameters.FunctionParameter("x", kind, dtype, dims)


def test_decode_sees_the_cache_that_prefill_leaves_on_every_run(opened, decoder):
    earlier = TokenInput("ids", np.array([5])).earlier(8, range(8))
    whole = after_reset(stage(opened, decoder, "prefill", [*earlier, 5], 9))
    decode = stage(opened, decoder, "decode", [5], 9)
    for _ in range(3):
        np.testing.assert_allclose(after_reset(decode), whole[-1:], atol=1e-4)
    assert [(each.name, each.value) for each in decode.metrics()] == [("tokens", 1), ("context_tokens", 8)]


def test_a_paged_cache_holds_the_context_on_every_run(opened, paged_decoder):
    embeddings = np.random.default_rng(0).uniform(-1, 1, (1, 2, 16)).astype(np.float32)

    def run(signature, embedded, context=0):
        session = opened(paged_decoder, signature=signature, options={"context": context})
        weights = {spec.name: np.random.default_rng(1).normal(size=spec.shape) for spec in session.inputs()[1:]}
        session.feed({"embedded": embedded, **{name: values.astype(np.float32) for name, values in weights.items()}})
        return session, [after_reset(session) for _ in range(3)]

    # The context repeats the new tokens. It is longer than one chunk, and than one page.
    _, (whole, *_) = run("prefill", np.tile(embeddings, (1, 36, 1)))
    _, continued = run("prefill", embeddings, context=70)
    for result in continued:
        np.testing.assert_allclose(result, whole[:, -2:], atol=1e-3)
    _, (alone, *_) = run("prefill", embeddings)
    assert not np.allclose(alone, whole[:, -2:], atol=1e-3)
    decode, _ = run("decode", embeddings[:, :1], context=5)
    assert [(each.name, each.value) for each in decode.metrics()] == [("tokens", 1), ("context_tokens", 5)]
    assert any("attention" in step.name for step in decode.hooks(None).steps)


def test_a_cache_with_no_function_to_fill_it(opened, decoder):
    def renamed(*arguments, **request):
        return opened(*arguments, options={"prefill": "prefil"}, **request)

    with pytest.raises(ModelError, match=r"needs 8 tokens in its cache.*Did you mean prefill"):
        after_reset(stage(renamed, decoder, "decode", [5], 9))


def test_an_input_that_is_written_to_is_restored(opened, counter):
    session = opened(counter, inputs={"step": InputSetting(shape=(4,))})
    session.feed({"total": np.zeros(4, np.float32), "step": np.ones(4, np.float32)})
    assert [after_reset(session)[0] for _ in range(3)] == [1, 1, 1]


def test_a_weight_of_unknown_type_must_be_given(opened, counter):
    with pytest.raises(ModelError, match=r"step: \{file: values.npy\}"):
        opened(counter).inputs()


def test_the_function_must_be_named(opened, decoder):
    with pytest.raises(ModelError, match="Choose from: decode, prefill"):
        opened(decoder)


def test_another_kind_of_library(opened, tmp_path):
    path = tmp_path / "empty.so"
    subprocess.run(["g++", "-shared", "-x", "c", "/dev/null", "-o", path], check=True)
    with pytest.raises(ModelError, match="not a Relax library"):
        opened(path)
    (tmp_path / "text.so").write_text("no library")
    with pytest.raises(ModelError, match=r"TVM cannot load text\.so"):
        opened(tmp_path / "text.so")


def test_cpu_code_never_runs_under_the_name_of_opencl(opened, decoder):
    with pytest.raises(Unsupported):
        opened(decoder, "opencl", signature="prefill")


def test_a_library_compiled_for_opencl(tvm, opened, tmp_path):
    from tvm.relax.frontend import nn

    class Activation(nn.Module):
        def main(self, x):
            return nn.relu(x)

    module, _ = Activation().export_tvm({"main": {"x": nn.spec.Tensor([4], "float32")}})
    path = tmp_path / "kernels.so"
    tvm.compile(module, tvm.target.Target("opencl", host="llvm")).export_library(str(path))
    with pytest.raises(Unsupported, match="opencl"):
        opened(path)
    if tvm.runtime.enabled("opencl"):
        session = opened(path, "opencl")
        session.feed({"x": np.array([-1, 0, 1, 2], np.float32)})
        assert after_reset(session).tolist() == [0, 0, 1, 2]
        assert [step.op_type for step in session.hooks(None).steps] == ["relu"]
    else:
        with pytest.raises(Unsupported, match="has no OpenCL runtime"):
            opened(path, "opencl")
