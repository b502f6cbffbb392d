"""The event names that mean the same on every Linux machine: PAPI's presets and the kernel's generic events.

Any other name is taken for a CPU's native event, which only the node that counts it can judge.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass
from difflib import get_close_matches

from inferlap.errors import ConfigError, nearest

HARDWARE, SOFTWARE, CACHE, RAW = 0, 1, 3, 4
"""The kinds of event, as the `type` of perf_event_attr numbers them."""

# A name's place is its number in linux/perf_event.h. The words of one place are libpfm's spellings of it.
_HARDWARE = (
    "CYCLES CPU-CYCLES PERF_COUNT_HW_CPU_CYCLES",
    "INSTRUCTIONS PERF_COUNT_HW_INSTRUCTIONS",
    "CACHE-REFERENCES PERF_COUNT_HW_CACHE_REFERENCES",
    "CACHE-MISSES PERF_COUNT_HW_CACHE_MISSES",
    "BRANCHES BRANCH-INSTRUCTIONS PERF_COUNT_HW_BRANCH_INSTRUCTIONS",
    "BRANCH-MISSES PERF_COUNT_HW_BRANCH_MISSES",
    "BUS-CYCLES PERF_COUNT_HW_BUS_CYCLES",
    "STALLED-CYCLES-FRONTEND IDLE-CYCLES-FRONTEND PERF_COUNT_HW_STALLED_CYCLES_FRONTEND",
    "STALLED-CYCLES-BACKEND IDLE-CYCLES-BACKEND PERF_COUNT_HW_STALLED_CYCLES_BACKEND",
    "REF-CYCLES PERF_COUNT_HW_REF_CPU_CYCLES",
)
_SOFTWARE = {
    0: "CPU-CLOCK PERF_COUNT_SW_CPU_CLOCK",
    1: "TASK-CLOCK PERF_COUNT_SW_TASK_CLOCK",
    2: "PAGE-FAULTS FAULTS PERF_COUNT_SW_PAGE_FAULTS",
    3: "CONTEXT-SWITCHES CS PERF_COUNT_SW_CONTEXT_SWITCHES",
    4: "CPU-MIGRATIONS MIGRATIONS PERF_COUNT_SW_CPU_MIGRATIONS",
    5: "MINOR-FAULTS PERF_COUNT_SW_PAGE_FAULTS_MIN",
    6: "MAJOR-FAULTS PERF_COUNT_SW_PAGE_FAULTS_MAJ",
    11: "CGROUP-SWITCHES PERF_COUNT_SW_CGROUP_SWITCHES",
}
_CLOCKS, _SCHEDULER_EVENTS = (0, 1), (3, 4, 11)
_CACHES = ("L1-DCACHE L1D", "L1-ICACHE L1I", "LLC LL", "DTLB DTLB", "ITLB ITLB", "BRANCH BPU", "NODE NODE")
_ACCESSES = ("LOAD LOADS READ", "STORE STORES WRITE", "PREFETCH PREFETCHES PREFETCH")

_PRESETS = """
    L1_DCM L1_ICM L2_DCM L2_ICM L3_DCM L3_ICM L1_TCM L2_TCM L3_TCM CA_SNP CA_SHR CA_CLN CA_INV CA_ITV L3_LDM L3_STM
    BRU_IDL FXU_IDL FPU_IDL LSU_IDL TLB_DM TLB_IM TLB_TL L1_LDM L1_STM L2_LDM L2_STM BTAC_M PRF_DM L3_DCH TLB_SD
    CSR_FAL CSR_SUC CSR_TOT MEM_SCY MEM_RCY MEM_WCY STL_ICY FUL_ICY STL_CCY FUL_CCY HW_INT BR_UCN BR_CN BR_TKN BR_NTK
    BR_MSP BR_PRC FMA_INS TOT_IIS TOT_INS INT_INS FP_INS LD_INS SR_INS BR_INS VEC_INS RES_STL FP_STAL TOT_CYC LST_INS
    SYC_INS L1_DCH L2_DCH L1_DCA L2_DCA L3_DCA L1_DCR L2_DCR L3_DCR L1_DCW L2_DCW L3_DCW L1_ICH L2_ICH L3_ICH L1_ICA
    L2_ICA L3_ICA L1_ICR L2_ICR L3_ICR L1_ICW L2_ICW L3_ICW L1_TCH L2_TCH L3_TCH L1_TCA L2_TCA L3_TCA L1_TCR L2_TCR
    L3_TCR L1_TCW L2_TCW L3_TCW FML_INS FAD_INS FDV_INS FSQ_INS FNV_INS FP_OPS SP_OPS DP_OPS VEC_SP VEC_DP REF_CYC
"""
PRESETS = tuple(f"PAPI_{name}" for name in _PRESETS.split())


def _generic_codes() -> dict[str, tuple[int, int]]:
    codes = {name: (HARDWARE, config) for config, names in enumerate(_HARDWARE) for name in names.split()}
    codes |= {name: (SOFTWARE, config) for config, names in _SOFTWARE.items() for name in names.split()}
    for place, (cache, short) in enumerate(map(str.split, _CACHES)):
        for kind, (one, many, mask) in enumerate(map(str.split, _ACCESSES)):
            accesses, misses = (CACHE, place | kind << 8), (CACHE, place | kind << 8 | 1 << 16)
            codes[f"{cache}-{many}"] = codes[f"PERF_COUNT_HW_CACHE_{short}:{mask}:ACCESS"] = accesses
            codes[f"{cache}-{one}-MISSES"] = codes[f"PERF_COUNT_HW_CACHE_{short}:{mask}:MISS"] = misses
        codes[f"PERF_COUNT_HW_CACHE_{short}"] = (CACHE, place)
        codes[f"PERF_COUNT_HW_CACHE_{short}:MISS"] = (CACHE, place | 1 << 16)
        codes[f"PERF_COUNT_HW_CACHE_{short}:ACCESS"] = (CACHE, place)
    return {f"perf::{name}": code for name, code in codes.items()}


GENERIC = _generic_codes()
"""The type and config of each generic event, under each of its spellings."""

_MODIFIED = re.compile(r"(?P<name>.*?)(?P<modifiers>(?::[ukh](?![^:=])(?:=[^:]*)?|:\w+=[^:]*)*)", re.I | re.S)
_RAW = re.compile(r"(?:perf_raw::)?r(?P<code>[0-9a-f]{1,16})", re.I)
_LEVEL = re.compile(r"(?P<level>[uk])(?:=(?P<on>[01]))?")


@dataclass(frozen=True)
class PerfEncoding:
    """An event in the form that perf_event_open takes, with whether it counts in user code and in the kernel."""

    type: int
    config: int
    user: bool = True
    kernel: bool = False


def check(event: str) -> str:
    """Returns an event's usual spelling, given any letter case. Raises ConfigError if no machine can have it."""
    name, modifiers = _parts(event.strip())
    spelt = _spelling(name) + "".join(f":{each.lower()}" for each in modifiers)
    if in_scheduler(spelt) and not levels(spelt)[1]:
        raise ConfigError(f"{event} would always read 0, since it happens in the kernel. Use {_parts(spelt)[0]}.")
    return spelt


def encode(event: str) -> PerfEncoding | None:
    """Encodes a generic event or a raw code for perf_event_open. Returns None if only PAPI can encode the event."""
    name, modifiers = _parts(event)
    raw = _RAW.fullmatch(name)
    code = (RAW, int(raw["code"], 16)) if raw else GENERIC.get(name)
    if code is None or not all(map(_LEVEL.fullmatch, modifiers)):
        return None
    return PerfEncoding(*code, *levels(event))


def levels(event: str) -> tuple[bool, bool]:
    """Whether an event counts in user code, and whether in the kernel. As in perf, naming one leaves out the other."""
    given = {each["level"]: each["on"] != "0" for each in map(_LEVEL.fullmatch, _parts(event)[1]) if each}
    if not given:
        return True, in_scheduler(event)
    return given.get("u", not given.get("k")), given.get("k", not given.get("u"))


def for_papi(event: str) -> str:
    """Spells an event for PAPI, which overrides a bare `:k` and any level that is not written out.

    Both levels are therefore stated, unless they are PAPI's default.
    """
    name, modifiers = _parts(event)
    user, kernel = levels(event)
    stated = [] if user and not kernel else [f"u={user:d}", f"k={kernel:d}"]
    return ":".join([name, *(each for each in modifiers if not _LEVEL.fullmatch(each)), *stated])


def is_software(event: str) -> bool:
    """Whether the kernel counts the event itself, with no PMU."""
    return _software_number(event) is not None


def in_scheduler(event: str) -> bool:
    """Whether the event happens only inside the kernel, so that a counter of user code reads a false 0."""
    return _software_number(event) in _SCHEDULER_EVENTS


def may_be_zero(event: str) -> bool:
    """Whether a 0 can be believed of an event that was never seen to count: any software event but the clocks."""
    return is_software(event) and unit(event) != "ns"


def unit(event: str) -> str:
    """The unit of the event's counts."""
    return "ns" if _software_number(event) in _CLOCKS else "count"


def suggestion(event: str, known: Collection[str]) -> str:
    """A sentence that names the closest known event, or the four closest: all of them would be too many to print."""
    by_folded = {name.casefold(): name for name in known}
    return nearest(event, [by_folded[name] for name in get_close_matches(event.casefold(), by_folded, 4, cutoff=0)])


def _software_number(event: str) -> int | None:
    kind, config = GENERIC.get(_parts(event)[0], (None, None))
    return config if kind == SOFTWARE else None


def _parts(event: str) -> tuple[str, list[str]]:
    """Splits an event into its name and its modifiers, such as `u` or `k=1`."""
    match = _MODIFIED.fullmatch(event)
    assert match, "the pattern takes any text"
    return match["name"], match["modifiers"].split(":")[1:]


def _spelling(name: str) -> str:
    upper = name.upper()
    if upper in PRESETS:
        return upper
    if (generic := f"perf::{upper.removeprefix('PERF::')}") in GENERIC:
        return generic
    if raw := _RAW.fullmatch(name):
        return f"perf_raw::r{raw['code'].lower()}"
    if upper.startswith("PAPI"):
        raise ConfigError(f"PAPI has no preset named {name}. {suggestion(name, PRESETS)}")
    # No native event's name has a hyphen or a space, and none of their prefixes is this near to `perf`.
    prefix, separator, rest = upper.partition("::")
    native = re.fullmatch(r"(?:\w+::)?\w[\w.:=]*|\w+:::\S+", name, re.ASCII)
    if not native or upper.startswith("PERF:") or (separator and sorted(prefix) == sorted("PERF")):
        meant = f"perf::{rest if separator else upper.removeprefix('PERF:')}"
        raise ConfigError(f"There is no event named {name!r}. {suggestion(meant, GENERIC)}")
    return name
