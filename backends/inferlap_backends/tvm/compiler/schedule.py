"""Schedules the fused functions' loops by rule, with no search. TVM's default for a CPU is serial, scalar code."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from tvm import ir, s_tir, tirx
from tvm.s_tir import dlight
from tvm.target import codegen

# Below this many loop iterations, waking the pool costs more than sharing the work saves.
_PARALLEL_ITERATIONS = 32_768
# Enough independent sums to hide the latency of a multiply-add.
_MOST_UNROLLED = 8
# A window of 7 by 7.
_SHORT_SUM_TERMS = 49
_SPATIAL, _REDUCING = tirx.IterVar.DataPar, tirx.IterVar.CommReduce


@dataclass(frozen=True)
class _VectorRegisters:
    """The vector registers that a tile of results may fill, leaving the rest for its operands."""

    lanes: int
    count: int
    per_row: int


def apply(module: Any, target: Any) -> Any:
    """Returns the module with each function scheduled for the target."""
    if target.kind.name == "llvm":
        return _for_each_function(module, partial(_for_cpu, registers=_registers(target)))
    gpu = dlight.gpu
    rules = gpu.GEMV(), gpu.Matmul(), gpu.Reduction(), gpu.GeneralReduction(), gpu.Fallback()
    module = _for_each_function(module, partial(_for_short_sums, work_items=int(target.attrs["max_num_threads"])))
    return dlight.ApplyDefaultSchedule(*rules)(module)


def _for_each_function(module: Any, rule: Callable[[Any], bool]) -> Any:
    for name, function in list(module.functions_items()):
        if isinstance(function, tirx.PrimFunc) and isinstance(function.body, s_tir.SBlockRealize):
            schedule = s_tir.Schedule(function, error_render_level="none")
            # A function that a rule does not fit is left as it was.
            with suppress(s_tir.ScheduleError):
                if rule(schedule):
                    scheduled = schedule.mod["main"].without_attr("global_symbol")
                    module[name] = scheduled.with_attr("tirx.is_scheduled", True)
    return module


def _for_short_sums(schedule: Any, work_items: int) -> bool:
    """Gives each result a work item, in a function whose sums are short. Returns whether it did.

    TVM's GPU rules give a whole work group to each sum of a depthwise convolution. And they take a sum of one term for
    no sum, and apply its bias twice.
    """
    sums = filter(None, (_loops(schedule, block, _REDUCING) for block in _blocks(schedule)))
    terms = [math.prod(_extent(schedule, loop) for loop in loops) for loops in sums]
    if not terms or (min(terms) > 1 and max(terms) > _SHORT_SUM_TERMS):
        return False
    _inline(schedule)
    for block in _blocks(schedule):
        spatial = _loops(schedule, block, _SPATIAL) or [schedule.add_unit_loop(schedule.get_loops(block)[0])]
        groups, items = schedule.split(schedule.fuse(*spatial), [None, work_items])
        schedule.bind(groups, "blockIdx.x")
        schedule.bind(items, "threadIdx.x")
    return True


def _registers(target: Any) -> _VectorRegisters:
    if not target.attrs["mtriple"].startswith("x86"):
        return _VectorRegisters(lanes=4, count=16, per_row=4)
    if codegen.llvm_cpu_has_features("avx512f", target):
        return _VectorRegisters(lanes=16, count=24, per_row=4)
    return _VectorRegisters(lanes=8 if codegen.llvm_cpu_has_features("avx", target) else 4, count=12, per_row=2)


def _for_cpu(schedule: Any, registers: _VectorRegisters) -> bool:
    _inline(schedule)
    for block in [block for block in _blocks(schedule) if _loops(schedule, block, _REDUCING)]:
        _tile(schedule, block, registers)
    # LLVM vectorises the innermost loop of what is left.
    for block in _blocks(schedule):
        outer = _loops(schedule, block, _SPATIAL)[:-1]
        if outer and _iterations(schedule, block) >= _PARALLEL_ITERATIONS:
            with suppress(s_tir.ScheduleError):
                schedule.parallel(schedule.fuse(*outer))
    return True


def _blocks(schedule: Any) -> list[Any]:
    """Returns the blocks that are still a plain nest of fixed loops, one for each axis."""
    return [block for block in schedule.get_child_blocks(schedule.get_sblock("root")) if _is_plain(schedule, block)]


def _is_plain(schedule: Any, block: Any) -> bool:
    loops = [schedule.get(loop) for loop in schedule.get_loops(block)]
    axes = schedule.get(block).iter_vars
    return 0 < len(loops) == len(axes) and all(
        loop.kind == tirx.ForKind.SERIAL
        and axis.iter_type in (_SPATIAL, _REDUCING)
        and isinstance(loop.extent, tirx.IntImm)
        and isinstance(axis.dom.extent, tirx.IntImm)
        and 0 < int(loop.extent) == int(axis.dom.extent)
        for loop, axis in zip(loops, axes, strict=True)
    )


def _loops(schedule: Any, block: Any, kind: int) -> list[Any]:
    axes = schedule.get(block).iter_vars
    return [loop for loop, axis in zip(schedule.get_loops(block), axes, strict=True) if axis.iter_type == kind]


def _extent(schedule: Any, loop: Any) -> int:
    return int(schedule.get(loop).extent)


def _iterations(schedule: Any, block: Any) -> int:
    return math.prod(_extent(schedule, loop) for loop in schedule.get_loops(block))


def _inline(schedule: Any) -> None:
    for block in _blocks(schedule):
        if _worth_inlining(schedule, block):
            with suppress(s_tir.ScheduleError):
                schedule.compute_inline(block)


def _worth_inlining(schedule: Any, block: Any) -> bool:
    """Whether the block is a plain copy, or its values are used once. Inlined padding would test every product."""
    consumers = schedule.get_consumers(block)
    if not consumers or _loops(schedule, block, _REDUCING):
        return False
    if isinstance(getattr(schedule.get(block).body, "value", None), ir.TensorLoad):
        return True
    only = consumers[0] if len(consumers) == 1 and _is_plain(schedule, consumers[0]) else None
    return only is not None and _iterations(schedule, only) <= _iterations(schedule, block)


def _tile(schedule: Any, block: Any, registers: _VectorRegisters) -> None:
    """Keeps a tile of sums in vector registers across the whole reduction, and finishes it while it is there."""
    spatial, reducing = _loops(schedule, block, _SPATIAL), _loops(schedule, block, _REDUCING)
    wide = [loop for loop in spatial if _extent(schedule, loop) > 1]
    if not wide or len(schedule.get(block).writes) > 1:
        return
    parallel = _iterations(schedule, block) >= _PARALLEL_ITERATIONS
    *row_loop, column_loop = wide[-2:]
    rows, vectors, lanes = _tile_shape([_extent(schedule, loop) for loop in wide[-2:]], registers)
    finish = _write_through_registers(schedule, block)
    panel, *unrolled, vector = schedule.split(column_loop, [None, vectors, lanes])
    # Columns go outside rows, so that a panel of the weights stays in the cache while every row uses it.
    outer = [loop for loop in spatial if loop not in wide[-2:]] + [panel]
    if row_loop:
        band, row = schedule.split(row_loop[0], [None, rows])
        outer, unrolled = [*outer, band], [row, *unrolled]
    schedule.reorder(*outer, *reducing, *unrolled, vector)
    schedule.reverse_compute_at(finish, outer[-1])
    if lanes > 1:
        schedule.vectorize(schedule.split(schedule.get_loops(finish)[-1], [None, lanes])[1])
    if parallel:
        schedule.parallel(schedule.fuse(*outer))
    for loop in unrolled:
        schedule.unroll(loop)
    schedule.vectorize(vector)
    schedule.decompose_reduction(block, reducing[0])


def _tile_shape(extents: list[int], registers: _VectorRegisters) -> tuple[int, int, int]:
    """Returns a tile's rows, vectors in a row, and lanes in a vector. Each divides its loop, so none needs a test."""
    *height, width = extents
    # LLVM falls back to scalars for a vector whose length is not a power of two.
    lanes = math.gcd(width, registers.lanes)
    vectors = _divisor(width // lanes, registers.per_row if height else _MOST_UNROLLED)
    rows = _divisor(height[0], min(_MOST_UNROLLED, registers.count // vectors)) if height else 1
    return rows, vectors, lanes


def _divisor(number: int, most: int) -> int:
    return max(each for each in range(1, most + 1) if number % each == 0)


def _write_through_registers(schedule: Any, block: Any) -> Any:
    """Returns the block that stores the sums, with the bias and activation folded into it where they can be."""
    consumers = schedule.get_consumers(block)
    finish = schedule.cache_write(block, 0, "local")
    if len(consumers) == 1 and _is_plain(schedule, consumers[0]):
        sums = [int(size) for size in schedule.get(block).writes[0].source.shape]
        if sums == [_extent(schedule, loop) for loop in schedule.get_loops(consumers[0])]:
            with suppress(s_tir.ScheduleError):
                schedule.reverse_compute_inline(consumers[0])
    return finish
