"""The session that a trial times on PyTorch."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import torch
from numpy.typing import NDArray

from inferlap.backend import Hooks, ModelError, Ran, Reading, Session, Setup, Step
from inferlap.graph import Graph, InputSpec
from inferlap_backends.common import check_shape, requested_outputs
from inferlap_backends.pt2 import reader
from inferlap_backends.pt2.arrays import as_array
from inferlap_backends.pytorch.internals import pytree


class PyTorchSession(Session):
    """The program's `module()`, called in inference mode."""

    def __init__(self, setup: Setup) -> None:
        if setup.request.signature:
            raise ModelError(f"{setup.path.name} has only one function. Leave out model.signature.")
        torch.set_num_threads(setup.threads)
        self._program = reader.load(setup.path)
        self._module = self._program.module()
        self._output_names = [str(name) for name in self._program.graph_signature.user_outputs]
        self._wanted = requested_outputs(setup, self._output_names) or self._output_names
        self._modes = ExitStack()
        self._modes.enter_context(torch.inference_mode())

    def inputs(self) -> Sequence[InputSpec]:
        return reader.input_specs(self._program)

    def feed(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        specs = self.inputs()
        for spec in specs:
            check_shape(spec.name, spec.shape or (), arrays[spec.name].shape)
        tensors = [torch.tensor(arrays[spec.name]) for spec in specs]
        self._args, self._kwargs = pytree.tree_unflatten(tensors, self._program.call_spec.in_spec)

    def run(self) -> None:
        self._results = self._module(*self._args, **self._kwargs)

    def outputs(self) -> Mapping[str, NDArray[Any]]:
        found = dict(zip(self._output_names, pytree.tree_leaves(self._results), strict=True))
        return {name: as_array(found[name]) for name in self._wanted if found[name] is not None}

    def ran(self) -> Ran:
        return Ran(str(torch.__version__), f"CPU, eager, {torch.backends.cpu.get_cpu_capability()}")

    def hooks(self, graph: Graph | None) -> Hooks:
        # The graph lists core operators, and each of those knows the operator of the program that it came from.
        places: dict[str, list[int]] = {}
        with torch.inference_mode(False):
            for place, node in enumerate(reader.calls(self._program.run_decompositions()) if graph else ()):
                for origin in node.meta.get("from_node", ())[:1]:
                    places.setdefault(origin.name, []).append(place)
        return _NodeHooks(self._program, places, lambda module: module(*self._args, **self._kwargs))

    def close(self) -> None:
        self._modes.close()


class _NodeHooks(Hooks):
    """Writes a call between the operators of a second module, which shares the weights with the timed one.

    `fx.Interpreter` could call back too, but it spends longer on a node than a small operator takes.
    """

    def __init__(self, program: Any, places: Mapping[str, Sequence[int]], call: Callable[[Any], object]) -> None:
        self._program, self._call = program, call
        self.steps = [
            *(
                Step(node.name, reader.type_of(node), tuple(places.get(node.name, ())))
                for node in reader.calls(program.module())
            ),
            Step("checking inputs, finding weights", "Python"),
        ]

    def attach(
        self, read: Callable[[], Reading], record: Callable[[int, Reading, Reading], object]
    ) -> Callable[[], object]:
        module, outside = self._program.module(), len(self.steps) - 1
        before: Reading

        def end_step(place: int) -> None:
            nonlocal before
            record(place, before, read())
            before = read()

        def run() -> None:
            nonlocal before
            before = read()
            self._call(module)
            end_step(outside)

        for place, node in enumerate(reader.calls(module)):
            if node.prev.target is not end_step:
                with module.graph.inserting_before(node):
                    module.graph.call_function(end_step, (outside,))
            with module.graph.inserting_after(node):
                module.graph.call_function(end_step, (place,))
        module.recompile()
        return run
