"""Loads the timed model again, for a profile."""

from collections.abc import Callable
from inspect import signature
from typing import Protocol

from inferlap.backend import Setup
from inferlap_backends.litert.failures import REFUSALS
from inferlap_backends.litert.internals import KernelTime
from inferlap_backends.litert.model import Arrays, InterpreterPackage, LoadedModel

KernelListener = Callable[[KernelTime], object]

_SPLIT = "experimental_disable_delegate_node_fusion"


class CopyMaker(Protocol):
    """`load_copy` for one case."""

    def __call__(self, *, split: bool = False, listen: KernelListener | None = None) -> LoadedModel | None: ...


def can_copy(runtime: InterpreterPackage, setup: Setup) -> bool:
    """Whether `load_copy` may be called. An external delegate's device may not take a second copy."""
    return not setup.options["delegate"] and _SPLIT in signature(runtime.module.Interpreter).parameters


def load_copy(
    runtime: InterpreterPackage, setup: Setup, arrays: Arrays, split: bool, listen: KernelListener | None
) -> LoadedModel | None:
    """Returns a copy of the model that has run once, or None if the runtime cannot make one.

    `split` makes each operator an XNNPACK partition of its own. `listen` hears of each kernel that XNNPACK runs.
    """
    try:
        model = LoadedModel(runtime, setup, **{_SPLIT: split})
        if listen and not model.subgraph.listen(listen, setup.threads):
            return None
        model.feed(arrays)
        model.function.invoke()
    except REFUSALS:
        return None
    return model
