"""Live sets, levels, traffic and the roofline, on graphs small enough to work out by hand."""

import os
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from inferlap.analysis.operators import live_bytes, static_rows
from inferlap.analysis.roofline import Roof, place
from inferlap.graph import Graph, Operator, Tensor
from inferlap.job import MemoryLevel
from inferlap.target.machine import roof

LEVELS = [MemoryLevel("L2", 1_000), MemoryLevel("SRAM", 5_000), MemoryLevel("DDR", None)]


def graph_of(sizes, *operators):
    """Tensors are named by letters: capitals are weights, `x` is the input, and the last one written is the output."""
    names = list(sizes)
    tensors = tuple(Tensor(name, "float32", None, size, constant=name.isupper()) for name, size in sizes.items())
    built = tuple(
        Operator(out, "Op", tuple(map(names.index, reads)), (names.index(out),), **{"macs": 0, "flops": 0, **fields})
        for reads, out, fields in operators
    )
    return Graph((), tensors, built, (names.index("x"),), built[-1].outputs)


def timed(graph, *times_us, roof):
    rows = static_rows(graph, ())
    rows = [
        replace(row, time_us=time, fused_into=None if time else 0) for row, time in zip(rows, times_us, strict=True)
    ]
    return [(row.roof_share and pytest.approx(row.roof_share), row.bound) for row in place(rows, graph, roof)]


def test_a_skip_connection_and_state_stay_alive():
    sizes = {"x": 1, "a": 10, "b": 100, "c": 1_000, "d": 10_000, "s": 100_000, "W": 7}
    graph = graph_of(sizes, ("xW", "a", {}), ("as", "b", {}), ("b", "c", {}), ("ac", "d", {}))

    assert live_bytes(graph) == [100_011, 100_110, 101_110, 111_010]


@given(st.data())
def test_the_live_set_is_what_was_written_and_is_still_needed(data):
    names = "xabcdefg"[: data.draw(st.integers(2, 8))]
    sizes = {name: 2**place for place, name in enumerate(names)}
    reads = [data.draw(st.text(names[:place], min_size=1, max_size=3)) for place in range(1, len(names))]
    graph = graph_of(sizes, *((read, out, {}) for read, out in zip(reads, names[1:], strict=True)))

    needed = [set(names[: step + 1]) & set("".join(reads[step:])) | {names[step + 1]} for step in range(len(reads))]
    assert live_bytes(graph) == [sum(sizes[name] for name in each) for each in needed]


def test_levels_and_traffic():
    sizes = {"x": 100, "W": 200, "a": 700, "b": 4_000, "c": 6_000, "d": 10}
    graph = graph_of(sizes, ("xW", "a", {}), ("aW", "b", {}), ("b", "c", {}), ("c", "d", {}))

    rows = static_rows(graph, LEVELS)

    assert [row.memory_level for row in rows] == ["L2", "SRAM", "DDR", "DDR"]
    # The input and the weight come once, a sixth of `c` goes out and back, and the output goes out.
    assert [row.dram_bytes for row in rows] == [300, 0, 1_000, 1_010]


def test_a_lookup_moves_only_its_rows_and_a_reshape_nothing():
    sizes = {"x": 8, "a": 8, "T": 1_000_000, "b": 400}
    graph = graph_of(sizes, ("x", "a", {"access": "none"}), ("Ta", "b", {"access": "part"}))

    rows = static_rows(graph, LEVELS)

    assert [(row.weight_bytes, row.memory_level, row.dram_bytes) for row in rows] == [(0, None, 0), (10**6, "L2", 808)]


def test_an_unknown_size_is_null_only_while_it_matters():
    graph = graph_of({"x": 1, "a": None, "b": 2, "c": 4}, ("x", "a", {}), ("a", "b", {}), ("b", "c", {}))

    rows = static_rows(graph, LEVELS)

    assert [(row.live_bytes, row.dram_bytes) for row in rows] == [(None, None), (None, None), (6, 4)]


ROOF = Roof(flops_per_s=1e9, bytes_per_s=1e8)


@pytest.mark.parametrize(
    ("fields", "time_us", "expected"),
    [
        ({"flops": 50_000}, 100, (0.5, "compute")),
        ({"flops": 1_000}, 40, (0.25, "memory")),
        ({"flops": 50_000}, 25, (2.0, None)),
        ({"flops": 50_000, "integer": True}, 100, (None, "compute")),
        ({"flops": 30_000, "integer": True}, 100, (None, "memory")),
        ({"flops": 500_000, "integer": True}, 50, (None, "compute")),
        ({"flops": 500_000, "integer": True}, 5, (None, None)),
        ({"flops": None}, 100, (None, None)),
    ],
)
def test_the_share_of_the_roof_and_the_bound(fields, time_us, expected):
    assert timed(graph_of({"x": 500, "a": 500}, ("x", "a", fields)), time_us, roof=ROOF) == [expected]


def test_fused_operators_add_their_work_but_not_the_tensor_between_them():
    graph = graph_of({"x": 500, "a": 10**6, "b": 500}, ("x", "a", {"flops": 30_000}), ("a", "b", {"flops": 20_000}))

    assert timed(graph, 100, None, roof=ROOF) == [(0.5, "compute"), (None, None)]


def test_a_layer_is_judged_by_the_cache_that_holds_it_unless_the_weights_outgrow_it():
    caches = replace(ROOF, cached=((100, 1e9), (10_000, 1e8)))
    layers = ("xW", "a", {}), ("aV", "b", {})
    small, large = (graph_of({"x": 50, "W": 900, "a": 50, "V": size, "b": 1}, *layers) for size in (10, 20_000))

    assert timed(small, 10, 10, roof=caches)[0] == (0.1, "memory")
    assert timed(large, 10, 10, roof=caches)[0] == (0.9, "memory")


@pytest.mark.slow
def test_the_roof_is_measured_once_for_each_core_set(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    allowed = os.sched_getaffinity(0)
    cpus = [min(allowed)]

    first = roof.measure(cpus)
    assert 1e7 < first.flops_per_s < 1e13
    assert 1e7 < first.bytes_per_s <= first.bandwidth(1) < 1e13
    assert roof.measure(cpus) == first
    assert os.sched_getaffinity(0) == allowed

    (kept,) = tmp_path.glob("inferlap/roof/*")
    kept.write_text('{"flops_per_s": 1, "bytes_per_s": 1, "cached": []}')
    assert roof.measure(cpus) == Roof(1, 1)
    os.utime(kept, (0, 0))
    assert roof.measure(cpus).flops_per_s > 1e7

    kept.write_text('{"flops_per_s": ')
    assert roof.measure(cpus) != first
