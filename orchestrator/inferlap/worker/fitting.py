"""Whether a case fits this node, and how. This imports no numpy, so that the fork servers can start first."""

import shutil
from collections.abc import Sequence
from dataclasses import replace

from inferlap import plugins
from inferlap.backend import Backend, Setup
from inferlap.errors import Unsupported
from inferlap.job import Case
from inferlap.worker import topology
from inferlap.worker.topology import Core


def fit(case: Case, cores: Sequence[Core]) -> tuple[Setup, tuple[int, ...]]:
    """The case as its backend sees it, and its cores. Raises `Unsupported` for what the node is known to lack."""
    backend = plugins.backend(case.backend)
    if case.device not in backend.devices:
        raise Unsupported(_no_device(case, backend))
    if case.python is None and (missing := plugins.missing_runtime(case.backend)):
        raise Unsupported(missing)
    if case.python is not None and not shutil.which(case.python):
        raise Unsupported(f"backend.python={case.python} is not an interpreter on this node.")
    cpus, threads = topology.choose(cores, case.cores, case.threads)
    settings = {
        name: replace(setting, file=case.input_files[name].path) if name in case.input_files else setting
        for name, setting in case.request.inputs.items()
    }
    request = replace(case.request, inputs=settings)
    return Setup(case.model.bundle.path, case.model.format, case.device, threads, case.options, request), cpus


def _no_device(case: Case, backend: Backend) -> str:
    others = [
        name
        for name, other in plugins.backends().items()
        if case.device in other.devices and case.model.format in (each.name for each in other.formats)
    ]
    way_out = f"Use backend={others[0]}." if others else f"It has: {', '.join(backend.devices)}."
    return f"The backend {case.backend} has no {case.device} device. {way_out}"
