"""Loads the timed model again, for a profile."""

from collections.abc import Callable
from dataclasses import dataclass
from inspect import signature

from inferlap.backend import Setup
from inferlap_backends.litert.failures import REFUSALS
from inferlap_backends.litert.internals import KernelTime
from inferlap_backends.litert.model import Arrays, InterpreterPackage, LoadedModel

_SPLIT = "experimental_disable_delegate_node_fusion"


@dataclass(frozen=True)
class Loader:
    runtime: InterpreterPackage
    setup: Setup
    arrays: Arrays

    def load(self, *, split: bool = False, listen: Callable[[KernelTime], object] | None = None) -> LoadedModel | None:
        """A copy that has run once, or None if the runtime cannot make one.

        `split` makes each operator an XNNPACK partition of its own. `listen` hears of each kernel that XNNPACK runs.
        """
        # An external delegate's device may not take a second copy.
        if self.setup.options["delegate"] or _SPLIT not in signature(self.runtime.module.Interpreter).parameters:
            return None
        try:
            model = LoadedModel(self.runtime, self.setup, **{_SPLIT: split})
            if listen and not model.subgraph.listen(listen, self.setup.threads):
                return None
            model.feed(self.arrays)
            model.function.invoke()
        except REFUSALS:
            return None
        return model
