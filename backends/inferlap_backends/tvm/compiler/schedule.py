"""Loop schedules by rule, with no search. TVM's default for a CPU is serial, scalar code."""

import math
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from tvm import ir, s_tir, tirx
from tvm.s_tir import dlight
from tvm.target import codegen

# Below this many loop iterations, waking the pool costs more than sharing the work saves.
_PARALLEL_ITERATIONS = 32_768
_SPATIAL, _REDUCING = tirx.IterVar.DataPar, tirx.IterVar.CommReduce


@dataclass(frozen=True)
class _Registers:
    """The vector registers that a tile of results may fill, leaving the rest for its operands."""

    lanes: int
    count: int
    per_row: int


def apply(module: Any, target: Any) -> Any:
    if target.kind.name != "llvm":
        gpu = dlight.gpu
        rules = gpu.Matmul(), gpu.GEMV(), gpu.Reduction(), gpu.GeneralReduction(), gpu.Fallback()
        return dlight.ApplyDefaultSchedule(*rules)(module)
    registers = _registers(target)
    for name, function in list(module.functions_items()):
        if isinstance(function, tirx.PrimFunc) and isinstance(function.body, s_tir.SBlockRealize):
            # A function that the rules do not fit is still right without them.
            with suppress(s_tir.ScheduleError):
                module[name] = _scheduled(function, registers)
    return module


def _registers(target: Any) -> _Registers:
    if not target.attrs["mtriple"].startswith("x86"):
        return _Registers(lanes=4, count=16, per_row=4)
    if codegen.llvm_cpu_has_features("avx512f", target):
        return _Registers(lanes=16, count=24, per_row=4)
    return _Registers(lanes=8 if codegen.llvm_cpu_has_features("avx", target) else 4, count=12, per_row=2)


def _scheduled(function: Any, registers: _Registers) -> Any:
    schedule = s_tir.Schedule(function, error_render_level="none")
    for block in _blocks(schedule):
        if _worth_inlining(schedule, block):
            with suppress(s_tir.ScheduleError):
                schedule.compute_inline(block)
    for block in [block for block in _blocks(schedule) if _loops(schedule, block, _REDUCING)]:
        _tile(schedule, block, registers)
    # LLVM vectorises the innermost loop of what is left.
    for block in _blocks(schedule):
        outer = _loops(schedule, block, _SPATIAL)[:-1]
        if outer and _iterations(schedule, block) >= _PARALLEL_ITERATIONS:
            with suppress(s_tir.ScheduleError):
                schedule.parallel(schedule.fuse(*outer))
    return schedule.mod["main"].without_attr("global_symbol")


def _blocks(schedule: Any) -> list[Any]:
    """Those that are still a plain nest of fixed loops, one for each axis."""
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


def _worth_inlining(schedule: Any, block: Any) -> bool:
    """A plain copy is; so is a value that is used once. Padding is not, since its test would run for every product."""
    consumers = schedule.get_consumers(block)
    if not consumers or _loops(schedule, block, _REDUCING):
        return False
    if isinstance(getattr(schedule.get(block).body, "value", None), ir.TensorLoad):
        return True
    only = consumers[0] if len(consumers) == 1 and _is_plain(schedule, consumers[0]) else None
    return only is not None and _iterations(schedule, only) <= _iterations(schedule, block)


def _tile(schedule: Any, block: Any, registers: _Registers) -> None:
    """Keeps a tile of sums in vector registers across the whole reduction, and finishes it while it is there."""
    spatial, reducing = _loops(schedule, block, _SPATIAL), _loops(schedule, block, _REDUCING)
    wide = [loop for loop in spatial if _extent(schedule, loop) > 1]
    if not wide or len(schedule.get(block).writes) > 1:
        return
    parallel = _iterations(schedule, block) >= _PARALLEL_ITERATIONS
    tiled = wide[-2:]
    sizes = _tile_sizes([_extent(schedule, loop) for loop in tiled], registers)
    finish = _write_through_registers(schedule, block)
    halves = [schedule.split(loop, [None, size]) for loop, size in zip(tiled, sizes, strict=True)]
    # Columns go outside rows, so that a panel of the weights stays in the cache while every row uses it.
    outer = [loop for loop in spatial if loop not in tiled] + [pair[0] for pair in reversed(halves)]
    *rows, columns = (pair[1] for pair in halves)
    schedule.reorder(*outer, *reducing, *rows, columns)
    schedule.reverse_compute_at(finish, outer[-1], preserve_unit_loops=False)
    if sizes[-1] > 1:
        schedule.vectorize(schedule.get_loops(finish)[-1])
    if parallel:
        schedule.parallel(schedule.fuse(*outer))
    for loop in rows:
        schedule.unroll(loop)
    schedule.vectorize(columns)
    schedule.decompose_reduction(block, reducing[0])


def _tile_sizes(extents: list[int], registers: _Registers) -> list[int]:
    """For the columns alone, or for rows and columns. Each divides its loop, so that no tile needs a test."""
    if len(extents) == 1:
        return [_divisor(extents[0], registers.lanes * 8)]
    columns = _divisor(extents[1], registers.lanes * registers.per_row)
    return [_divisor(extents[0], min(12, registers.count // math.ceil(columns / registers.lanes))), columns]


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
