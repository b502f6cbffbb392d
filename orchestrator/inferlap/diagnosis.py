"""What this machine can measure, and what would give it the rest. Nothing here changes a setting."""

import json
import os
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from statistics import fmean, median

from inferlap import plugins
from inferlap.counters import causes, dram, system
from inferlap.counters.causes import Uncountable
from inferlap.counters.probe import probe
from inferlap.counters.splitting import EventSupport
from inferlap.job import DEVICES
from inferlap.measuring import witness
from inferlap.node.node import Node
from inferlap.store.tables import HostRow
from inferlap.sweep.checking.settings import Setting
from inferlap.sweep.composing.catalog import Catalog
from inferlap.sweep.expanding.passes import counter_sets
from inferlap.sweep.syntax.documents import SHIPPED, Origin
from inferlap.target.machine import sensors, topology
from inferlap.target.machine.locks import cores_held
from inferlap.target.machine.reference import Reference
from inferlap.target.rounds import TurnTaken
from inferlap.target.trial.threads import UsageWatch

_SCHEDULER_EVENTS = (("perf::CONTEXT-SWITCHES",), ("perf::CPU-MIGRATIONS",))
_WATCHED_CORES = 2
_TURNS, _TURN_SECS = 60, 0.01
_ENOUGH_QUIET = 0.5


@dataclass(frozen=True)
class Finding:
    """One line of `doctor`'s report."""

    name: str
    ok: bool
    detail: str = ""
    advice: str | None = None
    """What is wrong, and what to do about it."""
    value: float | None = None


def diagnose(waiting: Callable[[], object]) -> dict[str, list[Finding]]:
    """The findings by topic. `waiting` is called if a sweep holds the cores, which this would disturb."""
    with Node() as node:
        host, floors = node.host, node.preparer.floors()
    cpus, _ = topology.choose(node.facts.cores, "auto", _WATCHED_CORES)
    with cores_held(cpus, waiting):
        return {
            "machine": list(_machine(host, cpus)),
            "noise": [_noise(floors.witness((cpu,), None), cpu) for cpu in cpus],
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
    climate = sensors.climate(cpus)
    if (sign := sensors.throttling([climate])) or climate.temperature_c is not None:
        heat = "no sensor" if climate.temperature_c is None else f"{climate.temperature_c:.0f} °C"
        advice = sign and f"{sign} Improve the cooling or the power supply."
        yield _finding("temperature", heat, advice, climate.temperature_c)
    if quota := host.cpu_quota:
        paused = f"A case on more than {quota:g} cores is paused again and again. Give fewer threads, or raise it."
        yield _finding("CPU quota", f"{quota:g} cores", paused if quota < len(host.cpus or ()) else None, quota)
    nice = os.nice(0)
    yielding = "Any other process takes the core from a trial. Start inferlap without `nice`."
    yield _finding("priority", f"nice {nice}", yielding if nice > 0 else None, nice)


def _noise(judge: witness.Witness, cpu: int) -> Finding:
    """Takes turns of plain work on the core, and judges them as a sweep's turns are judged."""
    with closing(Reference()) as reference, ThreadPoolExecutor(1, "", os.sched_setaffinity, (0, {cpu})) as pinned:
        turns = [
            TurnTaken(0, before=reference.read([cpu]), value=pinned.submit(_work).result(), after=reference.read([cpu]))
            for _ in range(_TURNS)
        ]
    for turn in turns:
        judge.observe(turn)
    testimonies = [judge.judge(turn, turn.value) for turn in turns]
    quiet, preempted = (fmean(each.cause == cause for each in testimonies) for cause in (None, "preemption"))
    slower = median(each.slowdown for each in testimonies) - 1
    advice = f"Sweeps will take more rounds and give wider intervals. {witness.advice(testimonies)}"
    detail = f"{quiet:.0%} of turns quiet, {preempted:.0%} preempted; typically {slower:.0%} slower than at its best"
    return _finding(f"core {cpu}", detail, advice if quiet < _ENOUGH_QUIET else None, quiet)


def _work() -> float:
    """Keeps the core busy for a turn, and returns the share of it that other programs took."""
    watch, deadline = UsageWatch(1), time.monotonic() + _TURN_SECS
    while time.monotonic() < deadline:
        pass
    return watch.stop().preempted_share


def _runtimes(host: HostRow) -> Iterator[Finding]:
    versions = json.loads(host.versions or "{}")
    for name in plugins.backend_names():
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
    for name, backend in plugins.backends().items():
        yield from (Finding(each, True, f"offered by {name}") for each in backend.devices if each not in DEVICES)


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


def _event(event: str, support: EventSupport, sets: Sequence[str]) -> Finding:
    advice = causes.DEAD if support.silent else support.reason
    state = "does not count" if advice else f"counts through {support.providers[0]}"
    return _finding(event, f"{state} ({', '.join(sets)})" if sets else state, advice)
