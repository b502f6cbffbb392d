"""Draws a fair sample of each case's measured times. The table is streamed, since it can be larger than memory."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from inferlap.report.reading.cases import StoredCase
from inferlap.report.reading.rows import CaseKey
from inferlap.store import attempts

if TYPE_CHECKING:
    from inferlap.store.reading import Results

_TURN = ("cohort_id", "case_id", "trial_id", "turn")


@dataclass
class SampleTimeline:
    """Some of one case's measured samples: when each was taken, its time, and whether its turn was quiet."""

    stride: int
    """One sample in this many is kept, on average."""
    at_s: list[float] = field(default_factory=list)
    """When each sample was taken, since the cohort began. The samples of a turn are spread evenly over it."""
    time_us: list[float] = field(default_factory=list)
    quiet: list[bool | None] = field(default_factory=list)


def read_timelines(results: "Results", cases: Sequence[StoredCase], points: int) -> dict[CaseKey, SampleTimeline]:
    """Returns about `points` samples of each case, from the cohort that its summary row is from."""
    lines = {case.key: SampleTimeline(math.ceil((case.row.count or 1) / points)) for case in cases}
    by_attempt = {(case.row.cohort_id, case.row.case_id): lines[case.key] for case in cases}
    strides = {f"{cohort} {case}": line.stride for (cohort, case), line in by_attempt.items()}
    kept = defaultdict(list)
    rng = np.random.default_rng(0)
    wanted = [*attempts.COLUMNS, *_TURN, "phase", "time_ns"]
    for samples in results.groups("samples", wanted):
        measured = samples.filter(pc.field("phase") == "measured")
        for *turn, time_ns in _tuples(_thinned(measured, strides, rng), [*_TURN, "time_ns"]):
            kept[tuple(turn)].append(time_ns / 1000)

    columns = [*_TURN, "start_ns", "wall_ns", "quiet"]
    for *turn, start_ns, wall_ns, quiet in _tuples(results.read("turns", columns), columns):
        if (times_us := kept.get(tuple(turn))) and start_ns is not None:
            line, step_ns = by_attempt[turn[0], turn[1]], (wall_ns or 0) / len(times_us)
            line.at_s += ((start_ns + place * step_ns) / 1e9 for place in range(len(times_us)))
            line.time_us += times_us
            line.quiet += [quiet] * len(times_us)
    return lines


def _thinned(samples: pa.Table, strides: dict[str, int], rng: np.random.Generator) -> pa.Table:
    """Thins the samples by lot. A fixed step would fall in with the turns, and could pick the slow first of each."""
    names = pc.binary_join_element_wise(samples["cohort_id"], samples["case_id"], " ").combine_chunks()
    coded = names.dictionary_encode(null_encoding="encode")
    stride = np.array([strides.get(each, 0) for each in coded.dictionary.to_pylist()], int)[np.asarray(coded.indices)]
    return samples.filter((stride > 0) & (rng.random(samples.num_rows) * stride < 1))


def _tuples(table: pa.Table, columns: Sequence[str]) -> Iterator[tuple[Any, ...]]:
    return zip(*(table[name].to_pylist() for name in columns), strict=True)
