"""The peak arithmetic and bandwidth of some cores, measured in a process of its own and then kept on disk."""

import hashlib
import json
import os
import platform
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from inferlap.analysis.roofline import Roof
from inferlap.cache import cache_folder, remember
from inferlap.errors import Unsupported

_MATRIX_SIDES = (96, 384)
"""On some processors BLAS is fastest with small matrices, which it does not repack; on others with large ones."""
_CACHED_BYTES = tuple(2**power for power in range(14, 25, 2))
"""Each core's working sets: 16 KiB to 16 MiB."""
_MAIN_BYTES = 2**27
"""The least that all cores together stream from main memory."""
_REPEAT_BYTES, _REPEAT_FLOPS = 2**24, 2**26
_PASSES = 5
_PATIENCE_SECS = 4
"""A slow board takes no further pass after this long."""
_TIMEOUT_SECS = 120
_FRESH_SECS, _DOUBTED_SECS = 24 * 3600, 30
"""After this it is measured again and the better one is kept, so that a busy moment does not spoil it for good."""
_ONE_THREAD = dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"), "1")

Floats = NDArray[np.float32]
_Work = tuple[Callable[[], object], int]
"""A call that releases the GIL, and the FLOPs or bytes that it gets through."""


def measure(cpus: Sequence[int], doubted: bool = False) -> Roof:
    """The roof of these cores, which the caller has reserved. Raises `Unsupported` if it cannot be measured.

    A roof is `doubted` once an operator has passed it.
    """
    cpus = sorted(set(cpus))
    name, kept = f"{_machine_key(cpus)}.json", []
    with suppress(OSError, ValueError, TypeError, KeyError):
        path = cache_folder("roof") / name
        kept.append(_parsed(path.read_text()))
        if time.time() - path.stat().st_mtime < (_DOUBTED_SECS if doubted else _FRESH_SECS):
            return kept[0]
    best = max([*kept, _measure_apart(cpus)], key=lambda each: each.flops_per_s)
    remember("roof", name, json.dumps(asdict(best)))
    return best


def caveat() -> str | None:
    """A note on why the roof may be low. The variable stays as it is: some machines need it for BLAS to work at all."""
    if kernels := os.environ.get("OPENBLAS_CORETYPE"):
        return f"OPENBLAS_CORETYPE={kernels} picks the kernels that measure the roof, so it may be below the real peak."
    return None


def _measure_apart(cpus: Sequence[int]) -> Roof:
    """Measures in a fresh process, whose BLAS has no pool, and which imports nothing from the working folder."""
    command = [sys.executable, "-m", __name__, *map(str, cpus)]
    try:
        done = subprocess.run(
            command,
            cwd="/",
            env=os.environ | _ONE_THREAD,
            capture_output=True,
            text=True,
            timeout=_TIMEOUT_SECS,
            check=True,
        )
    except subprocess.SubprocessError as error:
        raise Unsupported(f"The roof of cores {cpus} could not be measured: {error}") from None
    return _parsed(done.stdout)


def _machine_key(cpus: Sequence[int]) -> str:
    """A name for this machine's roof. Nodes may share a home folder, and a VM may move to another processor."""
    described = Path("/proc/cpuinfo").read_text().splitlines()
    models = sorted({line for line in described if line.startswith(("model name", "CPU part"))})
    return hashlib.sha256(repr((platform.node(), models, cpus, caveat())).encode()).hexdigest()[:16]


def _parsed(text: str) -> Roof:
    fields = json.loads(text)
    cached = tuple((int(size), float(rate)) for size, rate in fields["cached"])
    return Roof(float(fields["flops_per_s"]), float(fields["bytes_per_s"]), cached)


def _repeated(array: Floats, repeats: int) -> Floats:
    """The same memory many times over, so that one call lasts long enough for Python's overhead not to show."""
    return np.lib.stride_tricks.as_strided(array, (max(repeats, 1), *array.shape), (0, *array.strides))


def _product(side: int) -> _Work:
    flops = 2 * side**3
    left, right, out = (_repeated(each, _REPEAT_FLOPS // flops) for each in np.ones((3, side, side), np.float32))
    return partial(np.matmul, left, right, out=out), len(out) * flops


def _streams(memory: Floats) -> list[_Work]:
    """A read of this memory, and a copy of one half to the other."""
    one, other = (_repeated(half, _REPEAT_BYTES // memory.nbytes) for half in np.split(memory, 2))
    read, copy = partial(np.matmul, one[:, None, :], other[:, :, None]), partial(np.copyto, one, other)
    return [(read, len(one) * memory.nbytes), (copy, len(one) * memory.nbytes)]


def _on_core(
    cpu: int, main_bytes: int, barrier: threading.Barrier, late: threading.Event
) -> list[list[tuple[float, float, int]]]:
    """For each kernel and repeat: the start, the end and the work. All cores run the same kernel at once."""
    try:
        os.sched_setaffinity(0, {cpu})
        memory = np.ones(main_bytes // 4, np.float32)
        groups = [[_product(side) for side in _MATRIX_SIDES] * 4]
        groups += [_streams(memory[: size // 4]) for size in (*_CACHED_BYTES, main_bytes)]
        runs: list[list[tuple[float, float, int]]] = [[] for _ in groups]
        # The passes spread each kernel's repeats in time, so that a noisy moment cannot spoil them all.
        for _ in range(_PASSES):
            for group, timed in zip(groups, runs, strict=True):
                for kernel, work in group:
                    barrier.wait()
                    start = time.perf_counter()
                    kernel()
                    timed.append((start, time.perf_counter(), work))
            if late.is_set():
                break
    except Exception:
        barrier.abort()
        raise
    return runs


def _measure_here(cpus: Sequence[int]) -> Roof:
    main_bytes = max(_MAIN_BYTES // len(cpus) // 8 * 8, 2 * _CACHED_BYTES[-1])
    deadline, late = time.monotonic() + _PATIENCE_SECS, threading.Event()
    # The time is looked at only while all cores wait, so that they all stop after the same pass.
    barrier = threading.Barrier(len(cpus), lambda: late.set() if time.monotonic() > deadline else None)
    with ThreadPoolExecutor(len(cpus)) as pool:
        cores = list(pool.map(partial(_on_core, main_bytes=main_bytes, barrier=barrier, late=late), cpus))
    flops_per_s, *rates = (max(map(_joint_rate, zip(*kernel, strict=True))) for kernel in zip(*cores, strict=True))
    sizes = (size * len(cpus) for size in (*_CACHED_BYTES, main_bytes))
    return Roof(flops_per_s, rates[-1], tuple(zip(sizes, rates, strict=True)))


def _joint_rate(runs: Sequence[tuple[float, float, int]]) -> float:
    """The cores' rates add up, so that a slow core does not hold back a fast one."""
    return sum(work / (end - start) for start, end, work in runs)


if __name__ == "__main__":
    json.dump(asdict(_measure_here([int(word) for word in sys.argv[1:]])), sys.stdout)
