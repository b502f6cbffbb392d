"""The ratios that reports show. Their two events are counted in one trial wherever the PMU has room."""

from collections.abc import Iterable
from dataclasses import dataclass

from inferlap.counters.names import encode

_CYCLES = ("perf::CYCLES", "PAPI_TOT_CYC")
_INSTRUCTIONS = ("perf::INSTRUCTIONS", "PAPI_TOT_INS")

# Where not all can stay together, the earlier ones do.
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
class Ratio:
    name: str
    numerator: str
    denominator: str
    scale: int


def ratios_among(events: Iterable[str]) -> list[Ratio]:
    """The ratios that these events form, under whichever of their spellings."""
    spelt = {encode(event) or event: event for event in events}

    def find(names: tuple[str, ...]) -> str | None:
        return next((spelt[key] for name in names if (key := encode(name) or name) in spelt), None)

    return [
        Ratio(name, numerator, denominator, scale)
        for name, above, below, scale in _RATIOS
        if (numerator := find(above)) and (denominator := find(below))
    ]
