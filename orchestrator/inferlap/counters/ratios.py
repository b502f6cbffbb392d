"""The ratios of two events that reports show, such as IPC. Both are counted in one trial if the PMU has room."""

from collections.abc import Iterable
from dataclasses import dataclass

from inferlap.counters.names import encode

_CYCLES = ("perf::CYCLES", "PAPI_TOT_CYC")
_INSTRUCTIONS = ("perf::INSTRUCTIONS", "PAPI_TOT_INS")

# A name, the events that can be its numerator and its denominator, and a scale. Where the PMU cannot keep every
# ratio's events together, the earlier ratios win.
_RATIOS = (
    ("IPC", _INSTRUCTIONS, _CYCLES, 1),
    ("miss rate %", ("perf::CACHE-MISSES",), ("perf::CACHE-REFERENCES",), 100),
    ("L1 miss rate %", ("perf::L1-DCACHE-LOAD-MISSES",), ("perf::L1-DCACHE-LOADS",), 100),
    ("L1 miss rate %", ("PAPI_L1_DCM",), ("PAPI_L1_DCA",), 100),
    ("L2 miss rate %", ("PAPI_L2_DCM",), ("PAPI_L2_DCA",), 100),
    ("LLC miss rate %", ("perf::LLC-LOAD-MISSES",), ("perf::LLC-LOADS",), 100),
    ("LLC miss rate %", ("PAPI_L3_TCM",), ("PAPI_L3_TCA",), 100),
    ("branch miss rate %", ("perf::BRANCH-MISSES", "PAPI_BR_MSP"), ("perf::BRANCHES", "PAPI_BR_INS"), 100),
    ("backend stall %", ("perf::STALLED-CYCLES-BACKEND", "PAPI_RES_STL"), _CYCLES, 100),
    ("frontend stall %", ("perf::STALLED-CYCLES-FRONTEND",), _CYCLES, 100),
    ("misses per 1000 instr.", ("perf::CACHE-MISSES",), _INSTRUCTIONS, 1000),
)


@dataclass(frozen=True)
class EventRatio:
    """A figure that is one event's count over another's, times `scale`."""

    name: str
    numerator: str
    denominator: str
    scale: int


def ratios_among(events: Iterable[str]) -> list[EventRatio]:
    """Returns the ratios that can be formed from these events, however they are spelt."""
    spelt = {encode(event) or event: event for event in events}

    def find(names: tuple[str, ...]) -> str | None:
        return next((spelt[key] for name in names if (key := encode(name) or name) in spelt), None)

    return [
        EventRatio(name, numerator, denominator, scale)
        for name, above, below, scale in _RATIOS
        if (numerator := find(above)) and (denominator := find(below))
    ]
