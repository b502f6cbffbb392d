"""Loads a model into an interpreter, with its external delegate if the case has one."""

import ctypes
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from copy import copy
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from numpy.typing import NDArray

from inferlap.backend import ModelError, Setup, Unsupported, nearest
from inferlap.graph import InputSpec
from inferlap_backends.common import requested_outputs
from inferlap_backends.litert.internals import (
    ContextProbe,
    EntrySubgraph,
    PlanEntry,
    SubgraphContext,
    destroy_delegate,
    destroy_interpreter,
)

Arrays = Mapping[str, NDArray[Any]]


@dataclass(frozen=True)
class InterpreterPackage:
    """One of the Python packages that hold the interpreter."""

    title: str
    version: str
    module: ModuleType


class LoadedModel:
    """A model in an interpreter, with its inputs and outputs by name. Its methods raise what the runtime raises."""

    def __init__(self, runtime: InterpreterPackage, setup: Setup, **experimental: bool) -> None:
        with ExitStack() as self._cleanup:
            self._load(runtime, setup, experimental)
            self._cleanup = self._cleanup.pop_all()

    def close(self) -> None:
        """Destroys the interpreter and then its external delegate, if it has one. Nothing else outlives the process."""
        self._cleanup.close()

    def _load(self, runtime: InterpreterPackage, setup: Setup, experimental: Mapping[str, bool]) -> None:
        resolvers, probe = runtime.module.OpResolverType, ContextProbe()
        # It is made in two steps so that it can be destroyed if the delegate refuses the model in the second.
        self.interpreter = object.__new__(runtime.module.Interpreter)
        if delegate := _load_delegate(runtime, setup) if setup.options["delegate"] else None:
            self._cleanup.callback(destroy_delegate, delegate)
            self._cleanup.callback(destroy_interpreter, self.interpreter)
        self.interpreter.__init__(
            model_path=str(setup.path),
            num_threads=setup.threads,
            experimental_delegates=[probe, delegate] if delegate else [probe],
            experimental_op_resolver_type=(
                resolvers.AUTO if setup.options["xnnpack"] else resolvers.BUILTIN_WITHOUT_DEFAULT_DELEGATES
            ),
            **experimental,
        )
        signatures = self.interpreter.get_signature_list()
        signature = setup.request.signature_among(signatures)
        if signature and signature not in signatures:
            raise ModelError(f"{setup.path.name} has no signature {signature}. {nearest(signature, signatures)}")
        self._entry = partial(EntrySubgraph, self.interpreter, probe=probe, external_delegate=delegate)
        self._enter(signature)
        self.outputs = self._outputs(setup)

    def _enter(self, signature: str | None) -> None:
        self.function = self._entry(signature)
        self.inputs = {tensor: self._spec(tensor, name) for name, tensor in self._named(self.function.inputs).items()}

    def sibling(self, signature: str | None) -> "LoadedModel":
        """Returns a view of another signature in the same interpreter. It can be fed and run."""
        other = copy(self)
        other._enter(signature)
        other.outputs = other._named(other.function.outputs)
        return other

    @property
    def subgraph(self) -> SubgraphContext:
        """The subgraph that is run."""
        return self.function.subgraphs[self.function.index]

    def plan(self) -> list[PlanEntry]:
        return self.subgraph.plan()

    def _named(self, tensors: Sequence[int]) -> dict[str, int]:
        """Returns the tensors by unique names. Tools that shrink a model strip the names, or give all the same."""
        names = [self.function.details(tensor)["name"] for tensor in tensors]
        uses = Counter(names)
        return {
            name if name and uses[name] == 1 else f"tensor_{tensor}": tensor
            for name, tensor in zip(names, tensors, strict=True)
        }

    def _spec(self, tensor: int, name: str) -> InputSpec:
        details, alias = self.function.details(tensor), self.function.input_aliases.get(tensor)
        return InputSpec(
            name,
            details["dtype"],
            tuple(None if size < 0 else int(size) for size in details["shape_signature"]),
            tuple(map(int, details["shape"])),
            (alias,) if alias else (),
        )

    def _outputs(self, setup: Setup) -> dict[str, int]:
        named = self._named(self.function.outputs)
        known = {alias: tensor for tensor, alias in self.function.output_aliases.items()} | named
        return {name: known[name] for name in requested_outputs(setup, known)} or named

    def resized(self, arrays: Arrays) -> dict[int, InputSpec]:
        """Returns the inputs whose shape is not the one in the file."""
        return {tensor: spec for tensor, spec in self.inputs.items() if arrays[spec.name].shape != spec.default_shape}

    def feed(self, arrays: Arrays) -> None:
        """Allocates the tensors and writes the inputs. The arena never reuses an input's place, so the values last."""
        for tensor, spec in self.resized(arrays).items():
            self.function.resize(tensor, arrays[spec.name].shape)
        self.function.allocate()
        for tensor, spec in self.inputs.items():
            self.function.write(tensor, arrays[spec.name])

    def signature_warnings(self, setup: Setup) -> dict[str, str]:
        if setup.request.signature_among(self.function.entries) or len(self.function.entries) < 2:
            return {}
        return {
            "signature": f"The model has the signatures {', '.join(self.function.entries)}, and "
            f"{self.function.signature or 'its first subgraph'} ran. Choose one with `signature:` in the model's entry."
        }


def _load_delegate(runtime: InterpreterPackage, setup: Setup) -> Any:
    library = str(setup.options["delegate"])
    if Path(library).exists():
        library = str(Path(library).resolve())  # The loader looks for a bare name anywhere but in the current folder.
    try:
        ctypes.CDLL(library).tflite_plugin_create_delegate  # noqa: B018
    except OSError as error:
        raise Unsupported(
            f"The delegate does not load: {error}. Give its path in backend.delegate, or its folder in "
            "env.LD_LIBRARY_PATH."
        ) from None
    except AttributeError:
        raise Unsupported(f"{library} is no external delegate: it lacks tflite_plugin_create_delegate.") from None
    # Delegates parse their options in C++, where a flag is spelt in lower case.
    options = {k: str(v).lower() if isinstance(v, bool) else v for k, v in setup.options["delegate_options"].items()}
    try:
        return runtime.module.load_delegate(library, options)
    except ValueError as error:
        reason = str(error).partition("\n")[2] or "it gave no reason"
        raise Unsupported(
            f"The delegate {Path(library).name} did not start: {reason}. Check its device and backend.delegate_options."
        ) from None
