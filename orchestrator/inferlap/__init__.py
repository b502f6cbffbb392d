"""Declarative benchmarks of ML inference: how fast, how sure, and why.

The names here load on first use, because every trial process imports this package too.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from inferlap.comparison import compare, compare_history
    from inferlap.driver import run
    from inferlap.errors import ConfigError, InferlapError
    from inferlap.store.reading import load
    from inferlap.sweep.planning import plan

__version__ = "0.3.0"
__all__ = ["ConfigError", "InferlapError", "compare", "compare_history", "load", "plan", "run"]

_HOMES = {
    "ConfigError": "errors",
    "InferlapError": "errors",
    "compare": "comparison",
    "compare_history": "comparison",
    "load": "store.reading",
    "plan": "sweep.planning",
    "run": "driver",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
