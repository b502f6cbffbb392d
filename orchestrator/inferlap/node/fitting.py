"""Whether a case fits a target, and how: its interpreter, its environment and its cores."""

from collections.abc import Sequence
from dataclasses import replace

from inferlap import plugins
from inferlap.backend import Backend, Setup
from inferlap.errors import Unsupported
from inferlap.job import Case
from inferlap.target.base import Target
from inferlap.target.machine import topology
from inferlap.target.machine.topology import Core
from inferlap.target.rounds import Launch
from inferlap.target.trial.program import TrialSetup


def as_run(case: Case, target: Target, cores: Sequence[Core]) -> Case:
    """The case as the target runs it: with its backend's fallback, if only that fits and the user chose neither."""
    fallback = plugins.backend(case.backend).fallback if case.backend_is_auto and target.is_remote else None
    if fallback and why_not(case, target, cores):
        options = {
            name: case.options.get(name, each.default) for name, each in plugins.backend(fallback).options.items()
        }
        if not why_not(other := replace(case, backend=fallback, options=options), target, cores):
            return other
    return case


def why_not(case: Case, target: Target, cores: Sequence[Core]) -> str | None:
    """What the target lacks for the case, as far as it can tell without loading the runtime."""
    try:
        fit(case, target, cores)
    except Unsupported as error:
        return str(error)
    return None


def packages(case: Case) -> tuple[str, ...]:
    """The packages that hold the case's backend, its loop and its passes."""
    of_passes = (type(plugins.named_pass(name.partition(":")[0])).__module__ for name in case.passes)
    return tuple(dict.fromkeys(module.partition(".")[0] for module in ("inferlap", *_modules(case), *of_passes)))


def fit(case: Case, target: Target, cores: Sequence[Core]) -> tuple[Launch, TrialSetup]:
    """How the case's trials are started, and what they are told. Raises `Unsupported` for what the target lacks."""
    backend = plugins.backend(case.backend)
    if case.device not in backend.devices:
        raise Unsupported(_no_device(case, backend))
    sessions = plugins.loop(case.protocol.loop).sessions(case.protocol)
    (cpus, *further), threads = topology.share_out(cores, case.cores, case.threads, sessions)
    setup = Setup(case.model.bundle.path, case.model.format, case.device, threads, case.options, case.located_request)
    launch = Launch(
        backend=case.backend,
        python=case.python,
        packages=packages(case),
        plugins=_modules(case),
        preload=backend.preload,
        install_hint=backend.install_hint,
        env={**backend.environment(setup), **case.env},
        device=case.device,
    )
    if missing := target.lacks(launch):
        raise Unsupported(missing)
    return launch, TrialSetup(type(backend), setup, case.protocol, cpus, case.seed, further_cpus=tuple(further))


def _modules(case: Case) -> tuple[str, ...]:
    return tuple(type(each).__module__ for each in (plugins.backend(case.backend), plugins.loop(case.protocol.loop)))


def _no_device(case: Case, backend: Backend) -> str:
    others = [
        name
        for name, other in plugins.backends().items()
        if case.device in other.devices and case.model.format in (each.name for each in other.formats)
    ]
    way_out = f"Use backend={others[0]}." if others else f"It has: {', '.join(backend.devices)}."
    return f"The backend {case.backend} has no {case.device} device. {way_out}"
