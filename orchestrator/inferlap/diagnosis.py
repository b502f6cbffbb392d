"""What a machine can measure, and what would give it the rest. Nothing here changes a setting."""

import json
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean, median

from inferlap import plugins
from inferlap.counters import causes, dram, energy, system
from inferlap.counters.probe import probe
from inferlap.counters.splitting import EventSupport
from inferlap.errors import TargetLost, Unsupported
from inferlap.job import DEVICES, TargetSpec
from inferlap.measuring import witness
from inferlap.node.node import Node
from inferlap.remote.devices import device_at
from inferlap.store.tables import HostRow
from inferlap.sweep.checking.settings import Setting
from inferlap.sweep.composing.catalog import Catalog
from inferlap.sweep.expanding.passes import counter_sets
from inferlap.sweep.syntax.documents import SHIPPED, Origin
from inferlap.target.base import Target
from inferlap.target.machine import facts, noise, sensors, topology
from inferlap.target.rounds import Launch

CONNECTION = "connection"
_SCHEDULER_EVENTS = (("perf::CONTEXT-SWITCHES",), ("perf::CPU-MIGRATIONS",))
_WATCHED_CORES = 2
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
    """The finding as a number. For the noise, it is the share of quiet turns."""


def diagnose(spec: TargetSpec, waiting: Callable[[], object]) -> dict[str, list[Finding]]:
    """A target's findings by topic. `waiting` is called if a sweep holds the cores, which this would disturb."""
    if not spec.is_remote:
        with Node() as node:
            return _examine(node, waiting)
    try:
        with Node.on_device(spec, device_at(spec.address), ()) as node:
            return {CONNECTION: [Finding(spec.address, True, "reached")], **_examine(node, waiting)}
    except (TargetLost, Unsupported) as error:
        return {CONNECTION: [_finding(spec.address, "cannot be used", str(error))]}


def _examine(node: Node, waiting: Callable[[], object]) -> dict[str, list[Finding]]:
    target, host, floors = node.target, node.host, node.preparer.floors()
    cpus, _ = topology.choose(node.facts.cores, "auto", _WATCHED_CORES)
    topics = {
        "machine": _machine(target, host, cpus),
        "noise": (_noise(target, floors.witness((cpu,), None), cpu) for cpu in cpus),
        "runtimes": _runtimes(target, host),
        "devices": _devices(target, host),
        "counters": _counters(target, cpus[:1]),
    }
    with target.reserve(cpus, waiting):
        return {topic: list(_as_far_as_told(topic, findings)) for topic, findings in topics.items()}


def _as_far_as_told(topic: str, findings: Iterator[Finding]) -> Iterator[Finding]:
    try:
        yield from findings
    except Unsupported as error:
        yield _finding(topic, "not examined in full", str(error))


def _finding(name: str, detail: str, advice: str | None, value: float | None = None) -> Finding:
    return Finding(name, advice is None, detail, advice, value)


def _machine(target: Target, host: HostRow, cpus: Sequence[int]) -> Iterator[Finding]:
    yield Finding("host", True, f"{host.host}: {host.host_kind}, Linux {host.kernel}")
    shared = "Other guests may share these cores. Trust paired ratios over absolute times, or measure on bare metal."
    yield _finding("virtualisation", host.virtualisation or "", shared if "VM" in (host.virtualisation or "") else None)
    varying = "The clock follows the load. Fix it with `sudo cpupower frequency-set -g performance`."
    governor = host.governor or "none; this kernel does not control the clock"
    yield _finding("governor", governor, None if host.governor in (None, "performance") else varying)
    climate = target.climate(cpus)
    if (sign := sensors.throttling([climate])) or climate.temperature_c is not None:
        heat = "no sensor" if climate.temperature_c is None else f"{climate.temperature_c:.0f} °C"
        advice = sign and f"{sign} Improve the cooling or the power supply."
        yield _finding("temperature", heat, advice, climate.temperature_c)
    if climate.battery_percent is not None:
        charge = f"{climate.battery_percent:.0f}%{', charging' * bool(climate.charging)}"
        yield Finding("battery", True, charge, value=climate.battery_percent)
    if quota := host.cpu_quota:
        paused = f"A case on more than {quota:g} cores is paused again and again. Give fewer threads, or raise it."
        yield _finding("CPU quota", f"{quota:g} cores", paused if quota < len(host.cpus or ()) else None, quota)
    nice = target.ask(os.nice, 0)
    yielding = "Any other process takes the core from a trial. Start inferlap without `nice`."
    yield _finding("priority", f"nice {nice}", yielding if nice > 0 else None, nice)


def _noise(target: Target, judge: witness.Witness, cpu: int) -> Finding:
    """Takes turns of plain work on the core, and judges them as a sweep's turns are judged."""
    turns = target.ask(noise.plain_turns, cpu)
    for turn in turns:
        judge.observe(turn)
    testimonies = [judge.judge(turn, turn.value) for turn in turns]
    quiet, preempted = (fmean(each.cause == cause for each in testimonies) for cause in (None, "preemption"))
    slower = median(each.slowdown for each in testimonies) - 1
    advice = f"Sweeps will take more rounds and give wider intervals. {witness.advice(testimonies)}"
    detail = f"{quiet:.0%} of turns quiet, {preempted:.0%} preempted; typically {slower:.0%} slower than at its best"
    return _finding(f"core {cpu}", detail, advice if quiet < _ENOUGH_QUIET else None, quiet)


def _lacking(target: Target, name: str) -> str | None:
    """Why the target cannot run that backend."""
    try:
        backend = plugins.backend(name)
        if not target.is_remote:
            backend.check_installed()
    except Unsupported as error:
        return str(error)
    return target.lacks(Launch(name, preload=backend.preload, install_hint=backend.install_hint))


def _runtimes(target: Target, host: HostRow) -> Iterator[Finding]:
    versions = json.loads(host.versions or "{}")
    for name in plugins.backend_names():
        if problem := _lacking(target, name):
            yield _finding(name, "not usable", problem)
            continue
        backend = plugins.backend(name)
        package = (backend.runtime or "").replace("_", "-")
        named = (each for each in versions if (package and package in each) or each.startswith(f"{name} in "))
        found = ", ".join(f"{each.removeprefix(f'{name} in ')} {versions[each]}" for each in named)
        formats = ", ".join(each.name for each in backend.formats)
        # Reading which distribution holds which package is slow, and only several with its name can clash.
        rivals = target.ask(facts.distributions_of, backend.runtime) if ", " in found else []
        clash = f"{' and '.join(rivals)} overwrite each other's files. Uninstall them all. {backend.install_hint}"
        yield _finding(name, f"{found or 'installed'}; reads {formats}", clash if len(rivals) > 1 else None)


def _devices(target: Target, host: HostRow) -> Iterator[Finding]:
    yield Finding("cpu", True, f"usable cores: {len(host.cpus or ())}")
    drivers = [each for each in host.devices or () if each.startswith("OpenCL")]
    gpus = [each for each in host.devices or () if each not in drivers]
    for device, found, advice in (
        (
            "gpu",
            gpus,
            "No NVIDIA driver is loaded. Install it, and a GPU build of the runtime, such as onnxruntime-gpu."
            + " On a phone, add the GPU delegate's .aar to `target.library` instead." * target.is_remote,
        ),
        ("opencl", drivers, "Install the device's OpenCL driver, or pocl-opencl-icd to run OpenCL on the CPU."),
    ):
        able = [name for name, each in plugins.backends().items() if device in each.devices]
        usable = [name for name in able if not _lacking(target, name)]
        if not found:
            yield _finding(device, "none found", advice)
        elif not usable:
            yield _finding(device, ", ".join(found), f"Install a backend that can use it: {', '.join(able)}.")
        else:
            yield Finding(device, True, f"{', '.join(found)}; try it with {', '.join(usable)}")
    for name, backend in plugins.backends().items():
        own = [each for each in backend.devices if each not in DEVICES and not _lacking(target, name)]
        yield from (Finding(each, True, f"offered by {name}; only a run shows whether there is one") for each in own)


def _counters(target: Target, cpus: Sequence[int]) -> Iterator[Finding]:
    catalog = Catalog([])
    sets = counter_sets(Setting("counters", list(catalog.entries("counters")), Origin("", SHIPPED)), catalog)
    of_cpu = (events for each in sets for events in each.events if energy.EVENT not in events)
    figures = dict.fromkeys([*of_cpu, *_SCHEDULER_EVENTS])
    probed = target.ask(probe, list(figures), (), cpus, {})

    pmus = [pmu.name for pmu in target.ask(system.core_pmus)]
    yield _finding("PMU", ", ".join(pmus) or "none", None if pmus else causes.NO_PMU)
    install = "Presets and native events need it: `sudo apt install libpapi-dev`, or conda-forge's papi."
    yield _finding("libpapi", probed.papi_version or "not usable", None if probed.papi_version else install)
    for event, support in probed.threaded.support.items():
        users = [each.name for each in sets if any(event in events for events in each.events)]
        yield _event(event, support, users)
    try:
        target.ask(dram.try_controller)
    except Unsupported as error:
        yield _finding("DRAM traffic", "not from the memory controller (memory)", str(error))
    else:
        yield Finding("DRAM traffic", True, "from the memory controller (memory)")
    yield from _energy(target.ask(energy.survey, True, {}))


def _energy(found: energy.SensorSurvey) -> Iterator[Finding]:
    obstacles = " ".join(found.obstacles)
    if not found.sensors:
        yield _finding(energy.EVENT, "cannot be measured", obstacles or energy.NO_SENSOR)
        return
    yield Finding(energy.EVENT, True, f"from {'; or '.join(map(str, found.sensors))}")
    if obstacles:
        yield _finding("other energy sensors", "cannot be used", obstacles)


def _event(event: str, support: EventSupport, sets: Sequence[str]) -> Finding:
    advice = causes.DEAD if support.silent else support.reason
    state = "does not count" if advice else f"counts through {support.providers[0]}"
    return _finding(event, f"{state} ({', '.join(sets)})" if sets else state, advice)
