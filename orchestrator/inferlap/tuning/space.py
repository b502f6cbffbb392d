"""Builds the cases to race where a sweep names only its models."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from inferlap import plugins
from inferlap.analysis.choosing.choice import SCORES
from inferlap.analysis.choosing.workloads import is_given
from inferlap.backend import Backend
from inferlap.errors import Unsupported
from inferlap.job import ALL_THREADS, Case, Plan
from inferlap.sweep.composing.words import Word
from inferlap.sweep.finding.models import BUILTINS
from inferlap.sweep.planning import ExpandedSweep, expand
from inferlap.target.machine import topology

_ELSEWHERE = "threads=1,2,4,all"
"""The cores of a board or a node are not known when the sweep is planned."""


def space(words: Sequence[Word]) -> ExpandedSweep:
    """Expands a sweep. If it sets out no race of its own, every setting that it leaves open becomes an axis."""
    sweep = expand(words)
    if (sweep.plan.objective or "").startswith(SCORES) and not any(case.quality for case in sweep.plan.cases):
        sweep = expand(words := [*words, "quality=true"])
    return sweep if _has_own_race(sweep) else expand([*words, *_open_axes(sweep)])


def _has_own_race(sweep: ExpandedSweep) -> bool:
    """Whether the user varies a setting, or names several models and fixes their settings."""
    cases = sweep.plan.cases
    varied = {key for case in cases for key in case.axes if not is_given(key)}
    # With models of two formats, `auto` alone makes the backend an axis.
    chosen = not all(case.backend_is_auto for case in cases)
    if varied - {"model", "batch", *([] if chosen else ["backend"])}:
        return True
    return bool(varied) and (chosen or any(key in ("threads", "cores") or "backend." in key for key in sweep.given))


def _open_axes(sweep: ExpandedSweep) -> Iterator[str]:
    """Yields the overrides that add the runtimes, their options, the threads and the cores."""
    plan = sweep.plan
    is_here = plan.executor.name == "local" and not any(each.is_remote for each in plan.targets)
    if all(case.backend_is_auto for case in plan.cases) and "backend.python" not in sweep.given:
        readers = (name for case in plan.cases for name in _readers(case, sweep.sources[case.case_id], is_here))
        # The first backend's outputs count as right, so it is the one that `auto` chose.
        names = dict.fromkeys([*(case.backend for case in plan.cases), *readers])
        yield f"backend=[{','.join(_written({'name': name, **_options(name, sweep)}) for name in names)}]"
    else:
        for name, values in _options(plan.cases[0].backend, sweep).items():
            yield f"backend.{name}={','.join(map(json.dumps, values))}"
    if "threads" not in sweep.given:
        yield f"threads={','.join(map(str, _thread_counts(plan)))}" if is_here else _ELSEWHERE
    if "cores" not in sweep.given and is_here and _has_little_cores():
        yield "cores=auto,little"


def _readers(case: Case, source: str, is_here: bool) -> Iterator[str]:
    """Yields the backends that can run the case's model on its device. A built-in model comes in any format."""

    def reads(backend: Backend) -> bool:
        if source in BUILTINS:
            return any(each.write_builtin for each in backend.formats)
        return any(each.name == case.model.format for each in backend.formats)

    for name, backend in plugins.backends().items():
        if reads(backend) and case.device in backend.devices and not (is_here and plugins.missing_runtime(name)):
            yield name


def _options(backend: str, sweep: ExpandedSweep) -> dict[str, list[Any]]:
    return {
        name: [option.default, *option.worth_trying]
        for name, option in plugins.backend(backend).options.items()
        if option.worth_trying and f"backend.{name}" not in sweep.given
    }


def _written(mapping: Mapping[str, Any]) -> str:
    return f"{{{','.join(f'{name}:{json.dumps(value)}' for name, value in mapping.items())}}}"


def _thread_counts(plan: Plan) -> list[int]:
    """The powers of two, and the counts at which the big cores, the physical ones and all of them are in use."""
    cores = topology.usable_cores()
    most = topology.choose(cores, plan.cases[0].cores, ALL_THREADS)[1]
    ends = topology.choose(cores, "big", ALL_THREADS)[1], len({core.physical for core in cores}), most
    return sorted({count for count in (*(2**power for power in range(most.bit_length())), *ends) if count <= most})


def _has_little_cores() -> bool:
    try:
        return bool(topology.choose(topology.usable_cores(), "little", 1))
    except Unsupported:
        return False
