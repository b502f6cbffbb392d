"""What this machine can measure, and what would give it the rest. Nothing here changes a setting."""

import json
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from statistics import median

from inferlap import plugins
from inferlap.counters import causes, dram, system
from inferlap.counters.causes import Uncountable
from inferlap.counters.probe import probe
from inferlap.counters.splitting import Support
from inferlap.store.tables import HostRow
from inferlap.sweep.catalog import SHIPPED, Catalog
from inferlap.sweep.documents import Origin
from inferlap.sweep.passes import counter_sets
from inferlap.sweep.settings import Setting
from inferlap.worker import machine, reference, topology
from inferlap.worker.locks import cores_held
from inferlap.worker.trial.threads import Watch

_SCHEDULER_EVENTS = (("perf::CONTEXT-SWITCHES",), ("perf::CPU-MIGRATIONS",))
_WATCHED_CORES = 2
_TURNS, _TURN_SECS = 60, 0.01
_ENOUGH_QUIET = 0.5


@dataclass(frozen=True)
class Finding:
    name: str
    ok: bool
    detail: str = ""
    advice: str | None = None
    """What is wrong, and what to do about it."""
    value: float | None = None


def diagnose(waiting: Callable[[], object]) -> dict[str, list[Finding]]:
    """The findings by topic. `waiting` is called if a sweep holds the cores, which this would disturb."""
    host = machine.describe()
    cpus, _ = topology.choose(topology.usable_cores(), "auto", _WATCHED_CORES)
    with cores_held(cpus, waiting):
        return {
            "machine": list(_machine(host, cpus)),
            "noise": [_noise(host, cpu) for cpu in cpus],
            "runtimes": list(_runtimes(host)),
            "devices": list(_devices(host)),
            "counters": list(_counters(cpus[:1])),
        }


def _finding(name: str, detail: str, advice: str | None, value: float | None = None) -> Finding:
    return Finding(name, advice is None, detail, advice, value)


def _machine(host: HostRow, cpus: Sequence[int]) -> Iterator[Finding]:
    yield Finding("host", True, f"{host.host}: {host.host_kind}, Linux {host.kernel}")
    shared = "Other guests may share these cores. Trust paired ratios over absolute times, or measure on bare metal."
    yield _finding("virtualisation", host.virtualisation or "", shared if "VM" in (host.virtualisation or "") else None)
    varying = "The clock follows the load. Fix it with `sudo cpupower frequency-set -g performance`."
    governor = host.governor or "none; this kernel does not control the clock"
    yield _finding("governor", governor, None if host.governor in (None, "performance") else varying)
    climate = machine.climate(cpus)
    if climate.temperature_c is not None:
        hot = machine.throttling([climate])
        advice = hot and f"{hot} Let the machine cool, or cool it better."
        yield _finding("temperature", f"{climate.temperature_c:.0f} °C", advice, climate.temperature_c)
    nice = os.nice(0)
    yielding = "Any other process takes the core from a trial. Start inferlap without `nice`."
    yield _finding("priority", f"nice {nice}", yielding if nice > 0 else None, nice)


def _noise(host: HostRow, cpu: int) -> Finding:
    """Turns of the reference kernel alone, under the quiet test that a sweep's turns get."""
    floor = reference.Floor(host.cpu_model, [cpu])
    turns = []
    for _ in range(_TURNS):
        watch, readings_ns = Watch(1), [reference.read([cpu])]
        deadline = time.monotonic() + _TURN_SECS
        while time.monotonic() < deadline:
            readings_ns.append(reference.read([cpu]))
        turns.append((median(readings_ns), watch.stop().preempted_share))
        floor.add(turns[-1][0])
    quiet = sum(reference.is_quiet(time_ns, floor.ns, preempted) for time_ns, preempted in turns) / _TURNS
    preempted = sum(share > reference.PREEMPTED_SHARE for _, share in turns) / _TURNS
    slower = median(time_ns for time_ns, _ in turns) / floor.ns - 1
    advice = None
    if quiet < _ENOUGH_QUIET:
        cause = "Stop other programs, or choose idle cores with `cores=`" if preempted >= (1 - quiet) / 2 else None
        cause = cause or "The core's own speed varies: fix its clock, and keep its sibling thread idle"
        advice = f"Sweeps will take more rounds and give wider intervals. {cause}."
    detail = f"{quiet:.0%} of turns quiet, {preempted:.0%} preempted; typically {slower:.0%} slower than at its best"
    return _finding(f"core {cpu}", detail, advice, quiet)


def _runtimes(host: HostRow) -> Iterator[Finding]:
    versions = json.loads(host.versions or "{}")
    for name in plugins.names():
        if problem := plugins.missing_runtime(name):
            yield _finding(name, "not usable", problem)
            continue
        backend = plugins.backend(name)
        package = (backend.runtime or "").replace("_", "-")
        found = ", ".join(f"{each} {version}" for each, version in versions.items() if package and package in each)
        yield Finding(name, True, f"{found or 'installed'}; reads {', '.join(each.name for each in backend.formats)}")


def _devices(host: HostRow) -> Iterator[Finding]:
    yield Finding("cpu", True, f"usable cores: {len(host.cpus or ())}")
    drivers = [each for each in host.devices or () if each.startswith("OpenCL")]
    gpus = [each for each in host.devices or () if each not in drivers]
    for device, found, advice in (
        (
            "gpu",
            gpus,
            "No NVIDIA driver is loaded. Install it, and a GPU build of the runtime, such as onnxruntime-gpu.",
        ),
        ("opencl", drivers, "Install the device's OpenCL driver, or pocl-opencl-icd to run OpenCL on the CPU."),
    ):
        able = [name for name, each in plugins.backends().items() if device in each.devices]
        usable = [name for name in able if not plugins.missing_runtime(name)]
        if not found:
            yield _finding(device, "none found", advice)
        elif not usable:
            yield _finding(device, ", ".join(found), f"Install a backend that can use it: {', '.join(able)}.")
        else:
            yield Finding(device, True, f"{', '.join(found)}; try it with {', '.join(usable)}")


def _counters(cpus: Sequence[int]) -> Iterator[Finding]:
    catalog = Catalog([])
    sets = counter_sets(Setting("counters", list(catalog.entries("counters")), Origin("", SHIPPED)), catalog)
    figures = dict.fromkeys([*(events for each in sets for events in each.events), *_SCHEDULER_EVENTS])
    probed = probe(list(figures), (), cpus, {})

    pmus = [pmu.name for pmu in system.core_pmus()]
    yield _finding("PMU", ", ".join(pmus) or "none", None if pmus else causes.NO_PMU)
    install = "Presets and native events need it: `sudo apt install libpapi-dev`, or conda-forge's papi."
    yield _finding("libpapi", probed.papi_version or "not usable", None if probed.papi_version else install)
    for event, support in probed.threaded.support.items():
        users = [each.name for each in sets if any(event in events for events in each.events)]
        yield _event(event, support, users)
    try:
        with closing(dram.Controller()) as controller:
            time.sleep(_TURN_SECS)
            controller.verify()
    except Uncountable as error:
        yield _finding("DRAM traffic", "not from the memory controller (memory)", str(error))
    else:
        yield Finding("DRAM traffic", True, "from the memory controller (memory)")


def _event(event: str, support: Support, sets: Sequence[str]) -> Finding:
    advice = causes.DEAD if support.silent else support.reason
    state = "does not count" if advice else f"counts through {support.providers[0]}"
    return _finding(event, f"{state} ({', '.join(sets)})" if sets else state, advice)
