"""The reasons that are stored where an event has no count. Each gives the cause, and then what fixes it."""

import errno
import os

from inferlap.counters import system
from inferlap.errors import Unsupported


class Uncountable(Unsupported):
    """An event cannot be counted here. The message is stored as the `reason` of its row."""


NO_PMU = (
    "This machine exposes no PMU, as is usual in a virtual machine. Measure on bare metal or turn on the hypervisor's "
    "virtual PMU; counters=software needs none."
)
NOT_ON_PMU = "This CPU's PMU lacks the event. `perf list` and `papi_native_avail` name the events that it has."
NO_PERF_EVENTS = "This kernel or sandbox has no perf_event_open. Use a Linux kernel built with CONFIG_PERF_EVENTS."
NO_LIBPAPI = (
    "libpapi is not installed, and only PAPI knows this event. Install it (`sudo apt install libpapi-dev`, or "
    "conda-forge's papi), or use the perf:: events."
)
NO_PRESET = (
    "PAPI defines no such preset for this CPU. `papi_avail -a` lists those that it does; a newer PAPI may have it, "
    "or name a native event from `papi_native_avail`."
)
KERNEL_COUNTING = (
    "It counts inside the kernel, which this user may not watch. Allow that with "
    "`sudo sysctl kernel.perf_event_paranoid=1`, or run as root."
)
SYSTEM_WIDE = (
    "The memory controller is counted for the whole system, which this user may not do. Allow that with "
    "`sudo sysctl kernel.perf_event_paranoid=0`, or run as root."
)
PARANOID = (
    "kernel.perf_event_paranoid is above 2, which bars counting for all but root, and PAPI for root too. Lower it with "
    "`sudo sysctl kernel.perf_event_paranoid=2`."
)
SECCOMP = (
    "A seccomp filter blocks perf_event_open, as containers do by default. Start the container with "
    "`--cap-add PERFMON` or `--security-opt seccomp=unconfined`."
)
DEAD = (
    "The event is accepted, but read 0 on a known workload, so this CPU or hypervisor may not count it. "
    "Try another from `papi_native_avail`."
)
THREADS = (
    "The runtime uses several threads, which PAPI cannot follow on this machine, and only PAPI knows this event. "
    "Use a perf:: event, or a backend that stays on one thread at threads=1."
)
EARLY_THREADS = (
    "The process had threads before its counters were opened, and those would be missed. "
    "The modules in the backend's `preload` must start none after a fork."
)
REMOTE = "The model runs on a remote board, whose counters this node cannot read. Run inferlap on the board itself."
MIXED_CORES = "The case's cores are of several kinds, each with its own PMU. Use cores=big or cores=little."


def too_many() -> str:
    """The reason where the events did not fit the PMU, or were pushed off it while they counted."""
    watchdog = system.setting("nmi_watchdog")
    return "The PMU has too few free counters, and a multiplexed count would be an estimate. Stop other profilers" + (
        ", and free the NMI watchdog's counter with `sudo sysctl kernel.nmi_watchdog=0`." if watchdog else "."
    )


def unknown_cpu(papi_says: str) -> str:
    """The reason where PAPI has disabled itself for want of a table of this CPU's events."""
    return (
        f"PAPI does not know this CPU ({papi_says}). Install a newer PAPI and libpfm4, or use the perf:: events or "
        "a raw code such as r11, which need neither."
    )


def unreadable(error: OSError) -> str:
    """The reason where a file that describes a PMU cannot be read."""
    return f"{error.filename} cannot be read ({error.strerror}). Check its permissions, and that its cores are online."


def misspelt(hint: str) -> str:
    """The reason where PAPI cannot resolve a name."""
    return f"PAPI knows no such event on this CPU. {hint}"


def and_no_pmu(reason: str) -> str:
    """Adds to a reason that the machine has no PMU, if so, lest the user follow the first advice in vain."""
    return reason if system.core_pmus() else f"{reason} {NO_PMU}"


def refused(code: int, *, kernel: bool = False, system_wide: bool = False) -> str:
    """The reason where perf_event_open refused a single event with this errno."""
    if code == errno.ENOSYS:
        return NO_PERF_EVENTS
    if code == errno.EPERM and system.under_seccomp():
        return SECCOMP
    if code in (errno.EACCES, errno.EPERM):
        return _denied(kernel, system_wide)
    if code in (errno.ENOENT, errno.ENODEV, errno.EOPNOTSUPP, errno.EINVAL) and not system_wide:
        return NOT_ON_PMU if system.core_pmus() else NO_PMU
    if code in (errno.ENOSPC, errno.EBUSY):
        return too_many()
    return f"perf_event_open failed: {os.strerror(code)}. `inferlap doctor` shows what counts here."


def _denied(kernel: bool, system_wide: bool) -> str:
    if system_wide:
        return SYSTEM_WIDE
    if kernel:
        return KERNEL_COUNTING
    if (system.setting("perf_event_paranoid") or 0) > 2:
        return PARANOID
    return "A security policy denies perf_event_open. Allow it in SELinux or AppArmor, or grant CAP_PERFMON."
