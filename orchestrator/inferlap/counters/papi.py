"""Counts through the system's libpapi, version 6 or 7, which knows the presets and each CPU's native events."""

import ctypes
import errno
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache

from inferlap.counters import causes, names
from inferlap.counters.causes import Uncountable
from inferlap.counters.perf_event import PerfEvent
from inferlap.counters.provider import CounterProvider

# From papi.h.
_OK, _EINVAL, _ECNFLCT, _ECOUNT = 0, -1, -8, -23
_LIB_VERSION, _INHERIT, _INHERIT_ALL = 21, 28, 1
_NATIVE_MASK, _ENUM_NEXT, _ENUM_FIRST = 0x40000000, 0, 1
_NO_SET, _CPU_COMPONENT, _NAME_BYTES = -1, 0, 1024

_CLOCK = "perf::TASK-CLOCK"
_LEAST_COUNTED_SHARE = 0.99
"""How much of the independent clock's time the group's clock must show. They part a little at each context switch."""


class _ComponentInfo(ctypes.Structure):
    """The start of PAPI_component_info_t."""

    _fields_ = (("name", ctypes.c_char * 128), ("about", ctypes.c_char * 384), ("disabled_reason", ctypes.c_char * 128))


class _InheritOption(ctypes.Structure):
    """PAPI_option_t, as it is filled in to make an event set follow new threads."""

    _fields_ = (("event_set", ctypes.c_int), ("inherit", ctypes.c_int), ("rest_of_union", ctypes.c_char * 1024))


class _EvictionWatch:
    """Notices that the kernel has taken PAPI's group off the PMU, which PAPI does not report when it follows threads.

    PAPI pins its group, so an evicted thread's copy stops for good. PAPI then ignores the failed read, or never sees
    one, and gives the old counts as valid. A task clock in the group needs no hardware counter and stops with the
    group, so it falls behind one that is outside it.
    """

    def __init__(self, group_clock_ns: Callable[[], int]) -> None:
        self._group_clock_ns = group_clock_ns
        self._independent = PerfEvent([_CLOCK])
        self._start()

    def _start(self) -> None:
        # The group's clock is read first here and last in `evicted`, so that reading never puts it behind.
        self._group_from_ns = self._group_clock_ns()
        (self._independent_from_ns,) = self._independent.read()

    def evicted(self) -> bool:
        """Whether the group has stopped, or has missed some of the threads' time since the last call."""
        earlier_ns = self._group_clock_ns()
        ran_ns = self._independent.read()[0] - self._independent_from_ns
        latest_ns = self._group_clock_ns()
        counted_ns = latest_ns - self._group_from_ns
        self._start()
        return latest_ns == earlier_ns or counted_ns < _LEAST_COUNTED_SHARE * ran_ns

    def close(self) -> None:
        self._independent.close()


class Papi(CounterProvider):
    """The provider that counts with one of PAPI's event sets."""

    name = "papi"

    def __init__(self, events: Sequence[str]) -> None:
        self._papi = _library()
        self._event_count = len(events)
        self._values = (ctypes.c_longlong * (len(events) + 1))()  # The last is for the watch's clock.
        self._failure = _OK
        self._watch: _EvictionWatch | None = None
        codes = [_code(event) for event in events]
        # The order matters: an event that is added before `inherit` is set does not follow threads.
        self._set = ctypes.c_int(_NO_SET)
        _must(self._papi.PAPI_create_eventset(ctypes.byref(self._set)))
        try:
            _must(self._papi.PAPI_assign_eventset_component(self._set, _CPU_COMPONENT))
            option = _InheritOption(self._set.value, _INHERIT_ALL)
            self.follows_threads = self._papi.PAPI_set_opt(_INHERIT, ctypes.byref(option)) == _OK
            for event, code in zip(events, codes, strict=True):
                self._add(event, code)
            watched = self.follows_threads and not all(map(names.is_software, events))
            if watched and _CLOCK not in events:
                self._add(_CLOCK, _code(_CLOCK))
            _must(self._papi.PAPI_start(self._set))
            if watched:
                place = [*events, _CLOCK].index(_CLOCK)
                self._watch = _EvictionWatch(lambda: self._read_all()[place])
        except Uncountable:
            self.close()
            raise

    def _add(self, event: str, code: int) -> None:
        ctypes.set_errno(0)
        status = self._papi.PAPI_add_event(self._set, code)
        cause = ctypes.get_errno()
        if status == _OK:
            return
        several = self._event_count > 1 or event in names.PRESETS  # A preset can stand for several native events.
        if status in (_ECNFLCT, _ECOUNT) or (status == _EINVAL and several):
            raise Uncountable(causes.too_many())
        raise Uncountable(causes.refused(cause or errno.ENOENT, kernel=names.levels(event)[1]))

    def read(self) -> Sequence[int]:
        return self._read_all()[: self._event_count]

    def _read_all(self) -> Sequence[int]:
        if status := self._papi.PAPI_read(self._set, self._values):
            self._failure = status
        return self._values[:]

    def verify(self) -> None:
        self.read()
        if self._failure or (self._watch and self._watch.evicted()):
            raise Uncountable(causes.too_many())

    def close(self) -> None:
        if self._watch:
            self._watch.close()
        self._papi.PAPI_stop(self._set, self._values)
        self._papi.PAPI_cleanup_eventset(self._set)
        self._papi.PAPI_destroy_eventset(ctypes.byref(self._set))


def version() -> str | None:
    """The version of libpapi, or None where it is not installed."""
    papi = _load()
    return ".".join(map(str, papi.PAPI_get_opt(_LIB_VERSION, None).to_bytes(4, "big")[:3])) if papi else None


@cache
def _load() -> ctypes.CDLL | None:
    # The plain name is tried first because only the loader heeds LD_LIBRARY_PATH and a conda environment.
    with suppress(OSError):
        return ctypes.CDLL("libpapi.so", use_errno=True)
    from ctypes.util import find_library

    with suppress(OSError):
        if found := find_library("papi"):
            return ctypes.CDLL(found, use_errno=True)
    return None


@cache
def _started() -> ctypes.CDLL | str:
    """Initialises libpapi once, and returns it, or else the reason why it cannot count."""
    papi = _load()
    if papi is None:
        return causes.and_no_pmu(causes.NO_LIBPAPI)
    papi.PAPI_strerror.restype = ctypes.c_char_p
    papi.PAPI_get_component_info.restype = ctypes.POINTER(_ComponentInfo)
    wanted = papi.PAPI_get_opt(_LIB_VERSION, None) & ~0xFFFF
    if (status := papi.PAPI_library_init(wanted)) != wanted:
        return _fault(papi, status)
    disabled = papi.PAPI_get_component_info(_CPU_COMPONENT).contents.disabled_reason.decode(errors="replace")
    return _why_disabled(disabled) if disabled else papi


def _library() -> ctypes.CDLL:
    if isinstance(papi := _started(), str):
        raise Uncountable(papi)
    return papi


def _why_disabled(papi_says: str) -> str:
    if "paranoid" in papi_says:
        return causes.PARANOID
    try:
        PerfEvent([_CLOCK]).close()
    except Uncountable as barred:
        return str(barred)
    return causes.and_no_pmu(causes.unknown_cpu(papi_says))


def _fault(papi: ctypes.CDLL, status: int) -> str:
    return f"libpapi failed ({(papi.PAPI_strerror(status) or b'').decode()}). Check it with `papi_component_avail`."


def _must(status: int) -> None:
    if status != _OK:
        raise Uncountable(_fault(_library(), status))


def _code(event: str) -> int:
    """PAPI's number for an event of the CPU's cores."""
    papi, code = _library(), ctypes.c_int()
    if papi.PAPI_event_name_to_code(names.for_papi(event).encode(), ctypes.byref(code)) != _OK:
        raise Uncountable(causes.misspelt(_hint(event)))
    if event in names.PRESETS and papi.PAPI_query_event(code) != _OK:
        raise Uncountable(causes.and_no_pmu(causes.NO_PRESET))
    if (component := papi.PAPI_get_event_component(code)) > _CPU_COMPONENT:
        owner = papi.PAPI_get_component_info(component).contents.name.decode()
        raise Uncountable(f"It belongs to PAPI's {owner} component. Name an event of the CPU's cores instead.")
    return code.value


def _hint(event: str) -> str:
    known = [*_native_events(), *names.PRESETS]
    name = event.rpartition("::")[2].partition(":")[0]
    if name.upper() in (each.rpartition("::")[2].upper() for each in known):
        return f"{name} exists, but needs other qualifiers, which `papi_native_avail` lists."
    return names.suggestion(name, known)


def _native_events() -> Iterator[str]:
    papi, code, name = _library(), ctypes.c_int(_NATIVE_MASK), ctypes.create_string_buffer(_NAME_BYTES)
    step = _ENUM_FIRST
    while papi.PAPI_enum_cmp_event(ctypes.byref(code), step, _CPU_COMPONENT) == _OK:
        if papi.PAPI_event_code_to_name(code, name) == _OK:
            yield name.value.decode()
        step = _ENUM_NEXT
