"""Checks inferlap's counter code on an emulated PMU, through real PAPI and a real kernel. `make test-pmu` runs it.

It needs a Debian host with qemu-system-arm and cpio.
"""

import shutil
import sys

from machine import boot

from inferlap.counters import causes

LONG, SHORT = 20_000_000, 1_000_000
"""The instructions in guest.py's loops."""
OVERSIZED = 12


def near(count, expected):
    return abs(count - expected) <= 0.01 * expected


def loops(provider, found):
    for name, expected in (("one_thread", LONG), ("two_threads", 2 * LONG), ("short", SHORT)):
        count = found[name]
        yield near(count, expected), f"{provider}, {name}: {count:,.0f} of {expected:,} ({count / expected - 1:+.2%})"
    empty, reading = found["empty"], found["reading"]
    yield abs(empty) < 0.1 * reading, f"{provider}, an empty step: {empty:,.0f}, after a reading's {reading:,} came off"


def oversized(provider, parts):
    sizes = [len(part["counts"]) for part in parts]
    yield len(sizes) > 1 and sum(sizes) == OVERSIZED, f"{OVERSIZED} events were split into {sizes}"
    yield all(part["provider"] == provider for part in parts), f"each part was counted by {provider}"
    yield all(near(count, LONG) for part in parts for count in part["counts"].values()), "each event is within 1%"
    yield {"perf::INSTRUCTIONS", "perf::CYCLES"} <= parts[0]["counts"].keys(), "IPC's two events stayed together"


def explained(who, found, event, reason):
    given = found[event]["reason"] or ""
    return given.startswith(reason), f"{who}, {event}: {given}"


def known_cpu(found):
    yield from loops("papi", found["papi"])
    yield from loops("perf_event", found["perf_event"])
    yield from oversized("papi", found["oversized"])
    for where, evicted in found["evicted"].items():
        refused = (evicted["reason"] or "").startswith("The PMU has too few free counters")
        yield refused, f"{where}: an evicted count, {evicted['count']:,} of {2 * LONG:,}, is refused"
    for event, count in found["cluster"].items():
        yield near(count, LONG), f"{event}, through a cluster's own PMU type: {count:,.0f}"
    root, user = found["root"], found["user"]
    yield root["INST_RETIRED"]["providers"] == ["papi"], "a native event counts through PAPI"
    yield root["L1D_CACHE_REFILL"]["silent"], "an event that QEMU accepts and never counts is found out"
    yield user["perf::INSTRUCTIONS"]["providers"] == ["papi", "perf_event"], "both providers count for a plain user"
    yield explained("root", root, "PAPI_FP_OPS", causes.NO_PRESET)
    yield explained("root", root, "perf::NODE-LOADS", causes.NOT_ON_PMU)
    yield explained("user", user, "perf::INSTRUCTIONS:k", causes.KERNEL_COUNTING)
    yield explained("root at paranoid 3", found["paranoid_root"], "PAPI_TOT_INS", causes.PARANOID)
    yield (
        found["paranoid_root"]["perf::INSTRUCTIONS"]["providers"] == ["perf_event"],
        "perf_event still counts for root",
    )
    yield explained("user at paranoid 3", found["paranoid_user"], "perf::INSTRUCTIONS", causes.PARANOID)


def unknown_cpu(found):
    yield explained("root", found["root"], "PAPI_TOT_INS", "PAPI does not know this CPU")
    yield found["root"]["perf::INSTRUCTIONS"]["providers"] == ["perf_event"], "perf_event counts instead"
    yield from loops("perf_event", found["perf_event"])
    yield from oversized("perf_event", found["oversized"])


def main():
    if absent := [tool for tool in ("qemu-system-aarch64", "cpio", "apt-get") if not shutil.which(tool)]:
        sys.exit(f"This needs {', '.join(absent)}. On Debian: sudo apt install qemu-system-arm cpio")
    failures = 0
    # Pointer authentication is very slow to emulate.
    for cpu, scenario, checks in (("cortex-a57,pmu=on", "known", known_cpu), ("max,pauth=off", "unknown", unknown_cpu)):
        print(f"-cpu {cpu}", flush=True)
        for holds, finding in checks(boot(cpu, scenario)):
            print(f"  {'ok    ' if holds else 'FAILED'} {finding}")
            failures += not holds
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
