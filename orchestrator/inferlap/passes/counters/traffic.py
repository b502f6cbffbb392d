"""DRAM traffic for the set `memory`: from the memory controller, or else a lower bound from last-level misses."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from inferlap.counters import dram
from inferlap.errors import Unsupported
from inferlap.job import COUNTERS
from inferlap.measuring.cases import PreparedCase
from inferlap.passes.counters.programs import CountTraffic, open_controller
from inferlap.passes.rotations import calm_results
from inferlap.store.tables import MetricRow
from inferlap.target.faults import Fault

SET = "memory"

MISSES = {
    "read": ("perf::LLC-LOAD-MISSES", "PAPI_L3_LDM", "*FILLS_FROM_SYSTEM:*DRAM*", "*FILLS_FROM_SYSTEM:MEM_IO*"),
    "write": ("perf::LLC-STORE-MISSES", "PAPI_L3_STM"),
}
"""The events for which each count moves at least a line to or from main memory."""

_UNITS = {"bytes": "bytes", "bytes_per_s": "bytes/s", "peak_bytes_per_s": "bytes/s"}
_MEASURED = "From the memory controller, so it includes the rest of the system's traffic."


@dataclass(frozen=True)
class CountedTurn:
    """How much of one thing a turn counted."""

    inferences: int
    amount: float
    wall_ns: float


def measure(prepared: PreparedCase, counts: Mapping[str, Sequence[CountedTurn]]) -> list[MetricRow]:
    """The metrics of the traffic. `counts` holds the turns of each event that was counted."""
    try:
        prepared.target.ask(open_controller)  # Where it cannot be opened, no model is loaded for it.
        if fault := (trial := prepared.run(COUNTERS, CountTraffic, variant=SET)).fault:
            raise fault
    except (Unsupported, Fault) as error:
        line_bytes = prepared.host.cache_line_bytes
        return [metric for way in MISSES for metric in _lower_bound(way, counts, line_bytes, str(error))]
    turns = calm_results(trial, prepared.witness, CountTraffic.traffic)
    read = [CountedTurn(inferences, moved.read_bytes, moved.wall_ns) for inferences, moved in turns]
    written = [CountedTurn(inferences, moved.write_bytes, moved.wall_ns) for inferences, moved in turns]
    return [*_metrics("read", _figures(read), _MEASURED), *_metrics("write", _figures(written), _MEASURED)]


def _lower_bound(
    way: str, counts: Mapping[str, Sequence[CountedTurn]], line_bytes: int | None, why: str
) -> list[MetricRow]:
    event = next((event for event in counts if any(fnmatchcase(event, each) for each in MISSES[way])), None)
    if event is None:
        return _metrics(way, {}, f"{why} No last-level misses were counted either, which would give a lower bound.")
    if line_bytes is None:
        return _metrics(way, {}, f"{why} The kernel does not tell the cache's line size, which a lower bound needs.")
    figures = {name: value * line_bytes for name, value in _figures(counts[event]).items()}
    return _metrics(way, figures, f"{dram.LOWER_BOUND}: {event} times the line size of {line_bytes} B. {why}")


def _figures(turns: Sequence[CountedTurn]) -> dict[str, float]:
    amount = max(0.0, sum(turn.amount for turn in turns))
    return {
        "bytes": amount / sum(turn.inferences for turn in turns),
        "bytes_per_s": 1e9 * amount / sum(turn.wall_ns for turn in turns),
        "peak_bytes_per_s": max(0.0, *(1e9 * turn.amount / turn.wall_ns for turn in turns)),
    }


def _metrics(way: str, figures: Mapping[str, float], note: str) -> list[MetricRow]:
    return [
        MetricRow(name=f"dram_{way}_{name}", value=figures.get(name), unit=unit, note=note)
        for name, unit in _UNITS.items()
    ]
