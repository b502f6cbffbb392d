"""The session for the decode phase of a language model on the interpreter."""

from functools import partial

from inferlap.backend import Setup
from inferlap.graph.phases import fixed_length, port_name, room_of, signature_for, token_input
from inferlap_backends.decoders.tensors import filled_caches, presents
from inferlap_backends.litert.model import Arrays, InterpreterPackage, LoadedModel
from inferlap_backends.litert.session import InterpreterSession


class DecodingSession(InterpreterSession):
    """A decoder whose cache is filled once. The interpreter never writes to an input, so it stays as it is."""

    def __init__(self, runtime: InterpreterPackage, setup: Setup) -> None:
        super().__init__(runtime, setup)
        assert setup.request.step
        self._step = setup.request.step
        self.context_tokens = self._step.past if _presents(self._model) else 0

    def feed(self, arrays: Arrays) -> None:
        super().feed(arrays)
        if self.context_tokens:
            self.reset = partial(self._explained, self._fill)

    def _fill(self) -> None:
        """Fills the cache as the first reset, so that it counts neither as loading nor as an inference."""
        del self.reset
        ports = {port_name(spec): spec.name for spec in self.inputs()}
        fed, filler = {port: self._arrays[name] for port, name in ports.items()}, self._filler()
        caches = filled_caches(self._step, fed, list(filler.inputs.values()), partial(_continued, filler))
        self._arrays = {name: caches.get(port, fed[port]) for port, name in ports.items()}
        _feed(self._model, self._arrays)

    def _filler(self) -> LoadedModel:
        """Returns the prefill signature, if it can fill the cache without passing its end, and else the timed one."""
        if signature := signature_for("prefill", self._step.past, self._model.function.entries):
            prefill = self._model.sibling(signature)
            tokens = token_input(prefill.inputs.values())
            same_inputs = {*map(port_name, prefill.inputs.values())} <= {*map(port_name, self.inputs())}
            if tokens and same_inputs and _presents(prefill).keys() == _presents(self._model).keys():
                padding = -self._step.past % (fixed_length(tokens) or 1)
                if self._step.past + padding <= (room_of(self.inputs()) or float("inf")):
                    return prefill
        return self._model


def _presents(model: LoadedModel) -> dict[str, int]:
    """Returns for each cache the output tensor that continues it."""
    outputs = {alias: tensor for tensor, alias in model.function.output_aliases.items()} or model.outputs
    return {port: outputs[name] for port, name in presents(list(model.inputs.values()), outputs).items()}


def _continued(model: LoadedModel, arrays: Arrays) -> Arrays:
    _feed(model, {spec.name: arrays[port_name(spec)] for spec in model.inputs.values()})
    model.function.invoke()
    read = model.interpreter.get_tensor
    return {port: read(tensor, model.function.index) for port, tensor in _presents(model).items()}


def _feed(model: LoadedModel, arrays: Arrays) -> None:
    """Feeds a function that may have been resized before, which `LoadedModel.feed` would not undo."""
    for tensor, spec in model.inputs.items():
        model.function.resize(tensor, arrays[spec.name].shape)
    model.feed(arrays)
