"""Whether a case fits a target, and how: its interpreter, its environment and its cores."""

from collections.abc import Sequence

from inferlap import plugins
from inferlap.backend import Backend, Setup
from inferlap.errors import Unsupported
from inferlap.job import Case
from inferlap.target.base import Target
from inferlap.target.machine import topology
from inferlap.target.machine.topology import Core
from inferlap.target.rounds import Launch
from inferlap.target.trial.program import TrialSetup


def fit(case: Case, target: Target, cores: Sequence[Core]) -> tuple[Launch, TrialSetup]:
    """How the case's trials are started, and what they are told. Raises `Unsupported` for what the target lacks."""
    backend = plugins.backend(case.backend)
    if case.device not in backend.devices:
        raise Unsupported(_no_device(case, backend))
    cpus, threads = topology.choose(cores, case.cores, case.threads)
    setup = Setup(case.model.bundle.path, case.model.format, case.device, threads, case.options, case.located_request)
    modules = [type(each).__module__ for each in (backend, plugins.loop(case.protocol.loop))]
    of_passes = (type(plugins.named_pass(name.partition(":")[0])).__module__ for name in case.passes)
    launch = Launch(
        backend=case.backend,
        python=case.python,
        packages=tuple(dict.fromkeys(module.partition(".")[0] for module in ("inferlap", *modules, *of_passes))),
        plugins=tuple(modules),
        preload=backend.preload,
        install_hint=backend.install_hint,
        env={**backend.environment(setup), **case.env},
        device=case.device,
    )
    if missing := target.lacks(launch):
        raise Unsupported(missing)
    return launch, TrialSetup(type(backend), setup, case.protocol, cpus, case.seed)


def _no_device(case: Case, backend: Backend) -> str:
    others = [
        name
        for name, other in plugins.backends().items()
        if case.device in other.devices and case.model.format in (each.name for each in other.formats)
    ]
    way_out = f"Use backend={others[0]}." if others else f"It has: {', '.join(backend.devices)}."
    return f"The backend {case.backend} has no {case.device} device. {way_out}"
