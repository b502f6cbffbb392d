"""Measures what the profiler adds to each node's time, on a model whose nodes do next to nothing."""

from pathlib import Path
from statistics import fmean
from timeit import repeat

import numpy as np

from inferlap.backend import Setup
from inferlap.graph.onnx.wire import GraphField, ModelField, NodeField
from inferlap_backends.onnxruntime.events import Overhead, inferences
from inferlap_backends.onnxruntime.loading import bind, load, session_options
from inferlap_backends.onnxruntime.providers import CPU, Providers

_NODES, _RUNS = 16, 24
_FEW_INPUTS, _MANY_INPUTS = 2, 8


def measure_overhead(setup: Setup, folder: Path) -> Overhead:
    """Nothing here looks at the user's model, so the sum of its operators remains a check against its plain time."""
    (few_us, least_us), (many_us, _) = (_measure(setup, folder, inputs) for inputs in (_FEW_INPUTS, _MANY_INPUTS))
    tensor_us = min(max(many_us - few_us, 0.0) / (_MANY_INPUTS - _FEW_INPUTS), few_us / (_FEW_INPUTS + 1))
    return Overhead(few_us - tensor_us * (_FEW_INPUTS + 1), tensor_us, least_us)


def _measure(setup: Setup, folder: Path, inputs: int) -> tuple[float, float]:
    """The time that profiling adds to a node, and the node's plain time: each from the least disturbed inference."""
    sessions = []
    for profiled in (False, True):
        options = session_options(setup)
        # The case's threads matter, because the profiler describes the pool in each span; spinning would disturb.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        options.enable_profiling, options.profile_file_prefix = profiled, str(folder / f"overhead{inputs}")
        sessions.append(load(_chain(inputs), options, Providers([CPU], [{}])))
    arrays = {"0": np.zeros((1, 1, 1, 1), np.float32)}
    plain, traced = (bind(session, arrays, [str(_NODES)]).run for session in sessions)
    plain_us = min(repeat(plain, number=1, repeat=_RUNS)) * 1e6 / _NODES
    for _ in range(_RUNS):
        traced()
    with Path(sessions[1].end_profiling()).open(encoding="utf-8") as lines:
        traced_us = min(fmean(node.duration_us for node in nodes) for nodes in inferences(lines))
    return max(traced_us - plain_us, 0.0), plain_us


def _chain(inputs: int) -> bytes:
    """Sums of single numbers, one after another, encoded here because a trial does not import `onnx`."""
    nodes = [
        _field(NodeField.INPUTS, b"%d" % place) * inputs
        + _field(NodeField.OUTPUTS, b"%d" % (place + 1))
        + _field(NodeField.OP_TYPE, b"Sum")
        for place in range(_NODES)
    ]
    float_tensor = _field(2, _field(1, _field(1, 1)))  # ValueInfoProto.type.tensor_type.elem_type
    graph = (
        b"".join(_field(GraphField.NODES, node) for node in nodes)
        + _field(GraphField.INPUTS, _field(1, b"0") + float_tensor)
        + _field(GraphField.OUTPUTS, _field(1, b"%d" % _NODES) + float_tensor)
    )
    return _field(ModelField.IR_VERSION, 7) + _field(ModelField.OPSETS, _field(2, 13)) + _field(ModelField.GRAPH, graph)


def _field(number: int, value: int | bytes) -> bytes:
    if isinstance(value, int):
        return _varint(number << 3) + _varint(value)
    return _varint(number << 3 | 2) + _varint(len(value)) + value


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)
