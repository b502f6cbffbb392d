"""Tiny language models with seeded weights, and a way to run one phase of them inside the test's process."""

import shutil
from importlib.util import find_spec

import numpy as np
import pytest

from inferlap import plugins
from inferlap.backend import Setup
from inferlap.graph import InputRequest, InputSetting
from inferlap.job import Protocol
from inferlap.target.trial.model import ModelProgram
from inferlap.target.trial.program import TrialSetup
from inferlap_backends.decoders.tokens import TokenInput
from support import missing

VOCABULARY, WIDTH, SLOTS = 96, 64, 24


def seeded(*shapes):
    random = np.random.default_rng(0)
    return [random.normal(0, 0.3, shape).astype(np.float32) for shape in shapes]


@pytest.fixture
def loaded(monkeypatch):
    """Loads a phase as a trial does, and returns the trial's program. `ids` are the values of the input `name`."""
    monkeypatch.setattr("os.sched_setaffinity", lambda *_: None)

    def load(backend, path, phase, tokens=None, ids=None, name="input_ids", options=(), **request):
        described = plugins.backend(backend)
        inputs = {} if ids is None else {name: InputSetting(value=ids)}
        asked = InputRequest(inputs, phase=phase, tokens=tokens, **request)
        given = {key: option.default for key, option in described.options.items()} | dict(options)
        setup = Setup(path, path.suffix[1:], options=given, request=asked)
        specs = described.graph(setup).input_specs
        program = ModelProgram(TrialSetup(type(described), setup, Protocol("default"), (0,), 0, specs=specs))
        program.loaded = program.load()
        return program

    return load


@pytest.fixture
def agrees(loaded):
    """Checks that decoding after `context` tokens gives the logits of one pass over them all, on every run."""

    def check(backend, path, context, tolerance=1e-4, logits="logits", **more):
        last = np.array([[77]])
        ids = np.concatenate([TokenInput("ids", last).earlier(context, range(context)), last], axis=1)
        assert len(set(ids.ravel())) > 2

        def of_prefill(ids):
            found = loaded(backend, path, "prefill", context + 1, ids, **more).session.outputs()[logits]
            return found.reshape(-1, found.shape[-1])[-1]

        whole = of_prefill(ids)
        scale = np.abs(whole).max()
        # The comparison would be idle if the earlier tokens did not matter.
        assert np.abs(of_prefill(np.full_like(ids, 77)) - whole).max() > 5 * tolerance * scale
        decode = loaded(backend, path, "decode", context, last, **more)
        for _ in range(4):
            np.testing.assert_allclose(decode.session.outputs()[logits].ravel(), whole, atol=tolerance * scale)
            decode.measure(decode.session.run)
        return decode

    return check


@pytest.fixture(scope="session")
def gguf_file(tmp_path_factory):
    """Writes a Llama of three blocks, whose head is its embedding. It may have experts, or be a recurrent Mamba."""
    if not find_spec("gguf"):
        missing("the extra llamacpp")
    import gguf

    def write(name="tiny.gguf", architecture="llama", experts=0, vocabulary=VOCABULARY, **splitting):
        path = tmp_path_factory.mktemp("gguf") / name
        writer = gguf.GGUFWriter(path, architecture, **splitting)
        sizes = {"block_count": 3, "context_length": 256, "embedding_length": WIDTH, "vocab_size": vocabulary}
        many = (experts,) if experts else ()
        block = {"attn_norm.weight": (WIDTH,)}
        if architecture == "mamba":
            sizes |= {"ssm.conv_kernel": 4, "ssm.inner_size": 128, "ssm.state_size": 16, "ssm.time_step_rank": 4}
            sizes |= {"attention.head_count": 0, "feed_forward_length": 0}
            block |= {"ssm_in.weight": (256, WIDTH), "ssm_conv1d.weight": (128, 4), "ssm_conv1d.bias": (128,)}
            block |= {"ssm_x.weight": (36, 128), "ssm_dt.weight": (128, 4), "ssm_dt.bias": (128,), "ssm_d": (128,)}
            block |= {"ssm_a": (128, 16), "ssm_out.weight": (WIDTH, 128)}
        else:
            sizes |= {"attention.head_count": 2, "attention.head_count_kv": 1, "feed_forward_length": 128}
            rows = {"attn_q": WIDTH, "attn_k": 32, "attn_v": 32, "attn_output": WIDTH}
            block |= {f"{each}.weight": (count, WIDTH) for each, count in rows.items()} | {"ffn_norm.weight": (WIDTH,)}
            shapes = {"gate": (128, WIDTH), "up": (128, WIDTH), "down": (WIDTH, 128)}
            block |= {f"ffn_{each}{'_exps' * len(many)}.weight": (*many, *shape) for each, shape in shapes.items()}
        if experts:
            sizes |= {"expert_count": experts, "expert_used_count": 2}
            block["ffn_gate_inp.weight"] = (experts, WIDTH)
        for key, size in sizes.items():
            writer.add_uint32(f"{architecture}.{key}", size)
        writer.add_layer_norm_rms_eps(1e-5)
        writer.add_tokenizer_model("none")
        writer.add_array("test.words", [f"word {number}" for number in range(2000)])
        writer.add_array("test.scores", [0.5] * 2000)
        weights = {"token_embd.weight": (vocabulary, WIDTH), "output_norm.weight": (WIDTH,)}
        weights |= {f"blk.{number}.{each}": shape for number in range(3) for each, shape in block.items()}
        for each, values in zip(weights, seeded(*weights.values()), strict=True):
            writer.add_tensor(each, -np.abs(values) if each.endswith("ssm_a") else values)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        return min(path.parent.iterdir())

    return write


@pytest.fixture(scope="session")
def llama(gguf_file):
    if not shutil.which("llama-cli"):
        missing("llama.cpp, with llama-cli on the PATH")
    return gguf_file()


_PLAIN = """
    embedded = Gather (table, input_ids)
    placed = Gather (places, position_ids)
    x = Add (embedded, placed)
    keys = Concat <axis = 1> (PAST, x)
    turned = Transpose <perm = [0, 2, 1]> (keys)
    scores = MatMul (x, turned)
    seen = Cast <to = 1> (attention_mask)
    penalty = Log (seen)
    second = Constant <value_ints = [1]> ()
    spread = Unsqueeze (penalty, second)
    masked = Add (scores, spread)
    shares = Softmax (masked)
    mixed = MatMul (shares, keys)
    result = MatMul (mixed, head)
"""
_PORTS = """decoder (int64[batch_size, sequence_length] input_ids, int64[batch_size, total] attention_mask, {})
    => (float[batch_size, sequence_length, 96] logits, {})"""
_POSITIONS = "int64[batch_size, sequence_length] position_ids"
_CACHED = f'{_POSITIONS}, float[batch_size, past_sequence_length, 64] "past_key_values.0.key"'
_PRESENT = 'float[batch_size, total, 64] "present.0.key"'
_GROUPED = 'float[batch_size, 1, {1}, kv_cache_dim] "{0}.0.key", float[batch_size, 1, {1}, kv_cache_dim] "{0}.0.value"'
_GROUPED_PORTS = _GROUPED.format("past_key_values", "past_length"), _GROUPED.format("present", "total")
_RETURN = 'logits = Identity (result) "present.0.key" = Identity (keys)'
_WITH_PAST = _PLAIN.replace("PAST", '"past_key_values.0.key"')
_BRANCH = "() => (float[b, s, 96] result, float[b, t, 64] keys)"
_ONNX = {
    "plain": f"{_PORTS.format(_CACHED, _PRESENT)} {{ {_WITH_PAST} {_RETURN} }}",
    "stepwise": f"{_PORTS.format(_CACHED, _PRESENT).replace(', sequence_length', ', 1')} {{ {_WITH_PAST} {_RETURN} }}",
    "cacheless": f"""{_PORTS.format(_POSITIONS, _PRESENT)} {{
        {_PLAIN.replace("PAST, ", "")} {_RETURN} }}""",
    "merged": f"""{_PORTS.format(_CACHED + ", bool[1] use_cache_branch", _PRESENT)} {{
        logits, "present.0.key" = If (use_cache_branch) <
            then_branch = cached {_BRANCH} {{ {_WITH_PAST} }},
            else_branch = fresh {_BRANCH} {{ {_PLAIN.replace("PAST, ", "")} }}
        > }}""",
    "grouped": f"""{_PORTS.format(*_GROUPED_PORTS)} {{
        x = Gather (table, input_ids)
        kv = MatMul (x, narrow)
        one = Constant <value_ints = [1]> ()
        lengths = ReduceSum <keepdims = 0> (attention_mask, one)
        lasts = Sub (lengths, one)
        last = Cast <to = 6> (lasts)
        sizes = Shape (attention_mask)
        size = Gather (sizes, one)
        total = Cast <to = 6> (size)
        mixed, "present.0.key", "present.0.value" = com.microsoft.GroupQueryAttention
            <num_heads = 2, kv_num_heads = 1>
            (x, kv, kv, "past_key_values.0.key", "past_key_values.0.value", last, total)
        logits = MatMul (mixed, head) }}""",
}


@pytest.fixture(scope="session")
def onnx_decoder(tmp_path_factory):
    """Writes one attention layer with the inputs of an exporter: one of Optimum's forms, or onnxruntime-genai's."""

    def write(kind):
        import onnx

        model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 17, "com.microsoft": 1]> {_ONNX[kind]}')
        shapes = {
            "table": (VOCABULARY, WIDTH),
            "places": (256, WIDTH),
            "head": (WIDTH, VOCABULARY),
            "narrow": (WIDTH, 32),
        }
        for name, values in zip(shapes, seeded(*shapes.values()), strict=True):
            if name in _ONNX[kind]:
                model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
        onnx.save(model, path := tmp_path_factory.mktemp("onnx") / f"{kind}.onnx")
        return path

    return write


@pytest.fixture(scope="session")
def tflite_decoder(tmp_path_factory):
    """One attention layer with the signatures of AI Edge Torch: prefills of 4 and 16 tokens, and a decode."""
    import flatbuffers
    from ai_edge_litert import schema_py_generated as schema

    def made(kind, **fields):
        vars(table := getattr(schema, f"{kind}T")()).update(fields)
        return table

    model = made("Model", version=3, buffers=[made("Buffer")], operatorCodes=[], subgraphs=[], signatureDefs=[])
    table, places, head = seeded((VOCABULARY, WIDTH), (SLOTS, WIDTH), (VOCABULARY, WIDTH))

    def add_signature(name, length):
        graph = made("SubGraph", tensors=[], operators=[])

        def tensor(shape, label="", is_integer=False, buffer=0):
            label = f"{name}_{label or len(graph.tensors)}:0"
            graph.tensors.append(made("Tensor", name=label, shape=list(shape), type=2 * is_integer, buffer=buffer))
            return len(graph.tensors) - 1

        def stored(values):
            model.buffers.append(made("Buffer", data=values.view(np.uint8).ravel()))
            return tensor(values.shape, is_integer=values.dtype.kind == "i", buffer=len(model.buffers) - 1)

        def run(op_type, inputs, output, options=None, **fields):
            code = getattr(schema.BuiltinOperator, op_type)
            model.operatorCodes.append(made("OperatorCode", builtinCode=code, deprecatedBuiltinCode=min(code, 127)))
            operator = made("Operator", opcodeIndex=len(model.operatorCodes) - 1, inputs=inputs, outputs=[output])
            if options:
                operator.builtinOptions = made(options, **fields)
                operator.builtinOptionsType = getattr(schema.BuiltinOptions, options)
            graph.operators.append(operator)
            return output

        rows, scores, slots = (1, length, WIDTH), (1, length, SLOTS), (1, SLOTS, WIDTH)
        ports = {"tokens": (1, length), "input_pos": (length,), "mask": scores, "kv_cache_k_0": slots}
        inputs = {port: tensor(shape, port, len(shape) < 3) for port, shape in ports.items()}
        tokens, positions, mask, past = graph.inputs = list(inputs.values())
        embedded = run("GATHER", [stored(table), tokens], tensor(rows), "GatherOptions")
        placed = run("GATHER", [stored(places), positions], tensor(rows[1:]), "GatherOptions")
        x = run("ADD", [embedded, placed], tensor(rows), "AddOptions")
        first = run("GATHER", [positions, stored(np.zeros(3, np.int32))], tensor([3], "", True), "GatherOptions")
        start = run("MUL", [first, stored(np.array([0, 1, 0], np.int32))], tensor([3], "", True), "MulOptions")
        keys = run("DYNAMIC_UPDATE_SLICE", [past, x, start], tensor(slots, "present"))
        raw = run("BATCH_MATMUL", [x, keys], tensor(scores), "BatchMatMulOptions", adjY=True)
        masked = run("ADD", [raw, mask], tensor(scores), "AddOptions")
        shares = run("SOFTMAX", [masked], tensor(scores), "SoftmaxOptions", beta=1.0)
        mixed = run("BATCH_MATMUL", [shares, keys], tensor(rows), "BatchMatMulOptions")
        logits = tensor((length, VOCABULARY), "logits")
        run("FULLY_CONNECTED", [mixed, stored(head), -1], logits, "FullyConnectedOptions")
        graph.outputs, outputs = [logits, keys], {"logits": logits, "kv_cache_k_0": keys}
        ends = (
            [made("TensorMap", name=port, tensorIndex=at) for port, at in each.items()] for each in (inputs, outputs)
        )
        signature = made("SignatureDef", signatureKey=name, subgraphIndex=len(model.subgraphs))
        signature.inputs, signature.outputs = ends
        model.signatureDefs.append(signature)
        model.subgraphs.append(graph)

    for name, length in (("prefill_4", 4), ("prefill_16", 16), ("decode", 1)):
        add_signature(name, length)
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    (path := tmp_path_factory.mktemp("tflite") / "decoder.tflite").write_bytes(builder.Output())
    return path
