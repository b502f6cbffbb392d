"""The installed backends."""

from functools import cache
from importlib.metadata import EntryPoint, entry_points
from importlib.util import find_spec

from inferlap.backend import Backend
from inferlap.errors import Unsupported, nearest


@cache
def _entry_points() -> dict[str, EntryPoint]:
    return {each.name: each for each in sorted(entry_points(group="inferlap.backends"), key=lambda each: each.name)}


@cache
def backend(name: str) -> Backend:
    if name not in _entry_points():
        raise Unsupported(f"No backend named {name} is installed. {nearest(name, _entry_points())}")
    try:
        found: Backend = _entry_points()[name].load()()
    except Exception as error:
        raise Unsupported(f"The backend {name} does not load: {type(error).__name__}: {error}") from error
    return found


def names() -> list[str]:
    return list(_entry_points())


@cache
def backends() -> dict[str, Backend]:
    """Those that load: one broken plugin does not stop the rest, and `backend` tells what is wrong with it."""
    loaded = {}
    for name in _entry_points():
        try:
            loaded[name] = backend(name)
        except Unsupported:
            continue
    return loaded


def missing_runtime(name: str) -> str | None:
    """Why this interpreter cannot run the backend, found without importing its runtime."""
    try:
        described = backend(name)
    except Unsupported as error:
        return str(error)
    for module in described.preload:
        if find_spec(package := module.partition(".")[0]) is None:
            return f"The package {package} is not installed. {described.install_hint}".strip()
    return None
