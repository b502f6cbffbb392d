"""Counts through the kernel's system call perf_event_open, which needs no library and no table of CPUs."""

import ctypes
import errno
import fcntl
import os
import struct
from collections.abc import Sequence

from inferlap.counters import causes, core_kinds, names
from inferlap.counters.causes import Uncountable
from inferlap.counters.names import PerfEncoding
from inferlap.counters.provider import CounterProvider

_SYSCALLS = {"x86_64": 298, "i686": 336, "aarch64": 241, "riscv64": 241, "armv7l": 364, "armv8l": 364, "ppc64le": 319}
_SYSCALLS_32_BIT = {"x86_64": 336, "aarch64": 364}

# From linux/perf_event.h. The first version of perf_event_attr, 64 bytes, has all that counting needs.
_ATTR = struct.Struct("IIQQQQQ16x")
_DISABLED, _INHERIT, _EXCLUDE_USER, _EXCLUDE_KERNEL, _EXCLUDE_HYPERVISOR = 1, 1 << 1, 1 << 4, 1 << 5, 1 << 6
_TIMES_AND_GROUP = 1 | 2 | 8
_ENABLE, _CLOSE_ON_EXEC = 0x2400, 8

_LEAST_RUNNING_SHARE = 0.999
"""The share of its enabled time that a group must spend on the PMU. The kernel takes the two times a moment apart."""


class EventGroup:
    """A group of events that the kernel puts on the PMU all at once or not at all, and that one call reads.

    With a `cpu`, they count the whole system there. Otherwise they count this thread and those that it starts later.
    """

    def __init__(self, encodings: Sequence[PerfEncoding], cpu: int | None = None) -> None:
        self._descriptors: list[int] = []
        self._layout = struct.Struct(f"{3 + len(encodings)}Q")
        self._last = (0,) * (3 + len(encodings))
        self._failure: OSError | None = None
        for encoding in encodings:
            try:
                self._descriptors.append(self._open(encoding, cpu))
            except OSError as error:
                crowded = bool(self._descriptors) and error.errno == errno.EINVAL
                self.close()
                reason = causes.refused(error.errno or 0, kernel=encoding.kernel, system_wide=cpu is not None)
                raise Uncountable(causes.too_many() if crowded else reason) from error
        # A sibling that joins a running leader counts too little.
        fcntl.ioctl(self._descriptors[0], _ENABLE)

    def _open(self, encoding: PerfEncoding, cpu: int | None) -> int:
        leader = self._descriptors[0] if self._descriptors else -1
        flags = _DISABLED if leader == -1 else 0
        if cpu is None:  # A memory controller's PMU refuses every one of these.
            flags |= _INHERIT | (0 if encoding.user else _EXCLUDE_USER)
            flags |= 0 if encoding.kernel else _EXCLUDE_KERNEL | _EXCLUDE_HYPERVISOR
        attr = _ATTR.pack(encoding.type, _ATTR.size, encoding.config, 0, 0, _TIMES_AND_GROUP, flags)
        pid, core = (0, -1) if cpu is None else (-1, cpu)
        descriptor: int = ctypes.CDLL(None, use_errno=True).syscall(
            ctypes.c_long(_syscall_number()),
            ctypes.create_string_buffer(attr),
            *map(ctypes.c_long, (pid, core, leader, _CLOSE_ON_EXEC)),
        )
        if descriptor < 0:
            raise OSError(ctypes.get_errno(), "perf_event_open")
        return descriptor

    def read(self) -> Sequence[int]:
        try:
            self._last = self._layout.unpack(os.read(self._descriptors[0], self._layout.size))
        except OSError as error:
            if error.errno == errno.ECHILD:  # A thread is ending, and its copy of the group is half taken apart.
                os.sched_yield()
                return self.read()
            self._failure = error
        return self._last[3:]

    def verify(self) -> None:
        self.read()
        if self._failure:
            raise Uncountable(f"Reading the counters failed: {self._failure.strerror}. Run the sweep again.")
        _, enabled_ns, running_ns = self._last[:3]
        if running_ns < _LEAST_RUNNING_SHARE * enabled_ns:
            raise Uncountable(causes.too_many())

    def close(self) -> None:
        while self._descriptors:
            os.close(self._descriptors.pop())


class PerfEvent(EventGroup, CounterProvider):
    """The provider that counts generic events and raw codes as one of the kernel's groups."""

    name = "perf_event"

    def __init__(self, events: Sequence[str]) -> None:
        super().__init__([_encoded(event) for event in events])


def _syscall_number() -> int:
    # Raspberry Pi OS, for one, runs 32-bit programs on a 64-bit kernel.
    numbers = _SYSCALLS | _SYSCALLS_32_BIT if struct.calcsize("P") == 4 else _SYSCALLS
    if (machine := os.uname().machine) not in numbers:
        raise Uncountable(f"inferlap cannot call perf_event_open on {machine}. Install libpapi, which can.")
    return numbers[machine]


def _encoded(event: str) -> PerfEncoding:
    encoding = names.encode(event)
    if encoding is None:
        raise Uncountable(f"Only PAPI knows {event}.")
    return core_kinds.on_own_pmu(encoding)
