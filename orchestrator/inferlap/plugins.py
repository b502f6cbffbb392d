"""The installed backends, loops and passes. The built-in ones are found like any other, by their entry points."""

from contextlib import suppress
from functools import cache
from importlib.metadata import EntryPoint, EntryPoints, entry_points
from typing import TYPE_CHECKING, Any, cast

from inferlap.backend import Backend
from inferlap.errors import Unsupported, nearest

if TYPE_CHECKING:
    from inferlap.measuring.loop import Loop
    from inferlap.measuring.passes import Pass

_GROUPS = {"backend": "inferlap.backends", "loop": "inferlap.loops", "pass": "inferlap.passes"}


def backend(name: str) -> Backend:
    """The backend of that name. Raises `Unsupported` if it is missing or does not load."""
    return cast(Backend, _load("backend", name))


def backend_names() -> list[str]:
    """The names of all installed backends, whether they load or not."""
    return list(_declared("backend"))


def backends() -> dict[str, Backend]:
    """The backends that load, by name."""
    return _loadable("backend")


def loop(name: str) -> "Loop":
    """The loop of that name. Raises `Unsupported` if it is missing or does not load."""
    return cast("Loop", _load("loop", name))


def loops() -> dict[str, "Loop"]:
    """The loops that load, by name."""
    return _loadable("loop")


def named_pass(name: str) -> "Pass":
    """The pass of that name. Raises `Unsupported` if it is missing or does not load."""
    return cast("Pass", _load("pass", name))


@cache
def passes() -> dict[str, "Pass"]:
    """The passes that load, by name, in the order in which they run."""
    return dict(sorted(_loadable("pass").items(), key=lambda item: item[1].rank))


def missing_runtime(name: str) -> str | None:
    """Why this interpreter cannot run the backend, found without importing its runtime."""
    from inferlap.target.machine.facts import missing_package

    try:
        described = backend(name)
    except Unsupported as error:
        return str(error)
    return missing_package(described.preload, described.install_hint)


@cache
def _all_entry_points() -> EntryPoints:
    """Finding them reads every installed package's metadata, so it is done once."""
    found: Any = entry_points()
    # Python 3.11 gives a mapping by group, and later versions a list. Both have `select`.
    return EntryPoints(each for group in _GROUPS.values() for each in found.select(group=group))


@cache
def _declared(kind: str) -> dict[str, EntryPoint]:
    return {each.name: each for each in sorted(_all_entry_points().select(group=_GROUPS[kind]), key=lambda e: e.name)}


@cache
def _load(kind: str, name: str) -> Any:
    if name not in _declared(kind):
        raise Unsupported(f"No {kind} named {name} is installed. {nearest(name, _declared(kind))}")
    try:
        return _declared(kind)[name].load()()
    except Exception as error:
        raise Unsupported(f"The {kind} {name} does not load: {type(error).__name__}: {error}") from error


@cache
def _loadable(kind: str) -> dict[str, Any]:
    """One broken plugin does not stop the rest. Asking for it by name tells what is wrong with it."""
    loaded = {}
    for name in _declared(kind):
        with suppress(Unsupported):
            loaded[name] = _load(kind, name)
    return loaded
