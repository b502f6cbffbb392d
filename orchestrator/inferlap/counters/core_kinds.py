"""Sends an event to the right PMU on a CPU with several kinds of core, such as big.LITTLE or Intel's hybrids.

Each kind has a PMU of its own. An event that names none goes to the first kind's, and never counts on the others.
"""

import os
from dataclasses import replace
from pathlib import Path

from inferlap.counters import causes, names, system
from inferlap.counters.causes import Uncountable
from inferlap.counters.names import PerfEncoding

_PMU_TYPE_SHIFT = 32
"""Where a generic event's config names its PMU. Arm's driver refuses that before Linux 6.6."""

# What Arm's driver counts for each generic event, by the names that its PMUs list in sysfs. The first listed is taken.
_ARM_NAMES = {
    "CYCLES": "cpu_cycles",
    "INSTRUCTIONS": "inst_retired",
    "CACHE-REFERENCES": "l1d_cache",
    "CACHE-MISSES": "l1d_cache_refill",
    "BRANCHES": "br_retired pc_write_retired",
    "BRANCH-MISSES": "br_mis_pred",
    "BUS-CYCLES": "bus_cycles",
    "STALLED-CYCLES-FRONTEND": "stall_frontend",
    "STALLED-CYCLES-BACKEND": "stall_backend",
    "L1-DCACHE-LOADS": "l1d_cache",
    "L1-DCACHE-LOAD-MISSES": "l1d_cache_refill",
    "L1-ICACHE-LOADS": "l1i_cache",
    "L1-ICACHE-LOAD-MISSES": "l1i_cache_refill",
    "DTLB-LOADS": "l1d_tlb",
    "DTLB-LOAD-MISSES": "l1d_tlb_refill",
    "ITLB-LOADS": "l1i_tlb",
    "ITLB-LOAD-MISSES": "l1i_tlb_refill",
    "LLC-LOADS": "ll_cache_rd",
    "LLC-LOAD-MISSES": "ll_cache_miss_rd",
    "BRANCH-LOADS": "br_pred",
    "BRANCH-LOAD-MISSES": "br_mis_pred",
}
_ARM_NAMES_BY_CODE = {names.GENERIC[f"perf::{event}"]: listed.split() for event, listed in _ARM_NAMES.items()}


def own_pmu() -> Path | None:
    """The PMU of this thread's cores, or None where there is no choice. Raises `Uncountable` if they have several."""
    if len(system.core_pmus()) < 2:
        return None
    try:
        pmus = system.pmus_of(os.sched_getaffinity(0))
    except OSError as error:
        raise Uncountable(causes.unreadable(error)) from error
    if len(pmus) > 1:
        raise Uncountable(causes.MIXED_CORES)
    return pmus[0] if pmus else None


def on_own_pmu(encoding: PerfEncoding) -> PerfEncoding:
    """The same event, addressed to the PMU of this thread's cores."""
    if encoding.type == names.SOFTWARE or (pmu := own_pmu()) is None:
        return encoding
    try:
        # With a PMU's own type, the config is a raw event number.
        own_type = int(system.text(pmu / "type"))
        if encoding.type == names.RAW:
            return replace(encoding, type=own_type)
        for name in _ARM_NAMES_BY_CODE.get((encoding.type, encoding.config), ()):
            for listed in system.entries(pmu / "events", name):
                return replace(encoding, type=own_type, config=system.event_config(pmu, system.text(listed)))
    except OSError as error:
        raise Uncountable(causes.unreadable(error)) from error
    return replace(encoding, config=encoding.config | own_type << _PMU_TYPE_SHIFT)
