"""Checks that a model can run the phase that a case names, and counts that phase's tokens and cache."""

import math
from collections.abc import Mapping, Sequence

from inferlap.backend import Metric
from inferlap.errors import ModelError
from inferlap.graph import InputRequest, InputSpec, Shape
from inferlap.graph.formulas import size_bytes
from inferlap.graph.phases import caches_of, fixed_length, room_of, token_axis, token_input, unsized_dims


def check(request: InputRequest, specs: Sequence[InputSpec]) -> None:
    """Raises `ModelError` unless the inputs can hold the phase's tokens. Runtimes would time something else."""
    if (step := request.step) is None:
        return
    if (tokens := token_input(specs)) is None:
        names = ", ".join(spec.name for spec in specs[:5])
        raise ModelError(f"model.phase is for language models, and no input is named for tokens: {names}. Remove it.")
    length = fixed_length(tokens)
    if length == 1 and request.phase == "prefill" and request.tokens != 1:
        raise ModelError(f"The input {tokens.name} takes one token at a time. Use model.phase=decode.")
    if length and length < (request.tokens or 0) and request.phase == "prefill":
        raise ModelError(f"The input {tokens.name} takes at most {length} tokens. Give model.tokens={length}.")
    for spec in specs:
        if request.setting(spec).shape != (shape := step.shape(spec)) and shape:
            raise ModelError(f"model.phase and model.tokens decide the shape of {spec.name}. Remove the one given.")
        for dim in (spec.shape[axis] for axis in unsized_dims(spec) if spec.shape):
            if dim not in request.dims:
                raise ModelError(f"The file does not tell a size of the cache {spec.name}. Give model.dims.{dim}=N.")
    if (room := room_of(specs)) is not None and step.past + _new_tokens(request, tokens) > room:
        most = room - (request.phase == "decode")
        raise ModelError(f"The model's cache holds {room} tokens. Give model.tokens={most} or fewer.")


def check_cached(request: InputRequest, specs: Sequence[InputSpec], context_tokens: int) -> None:
    """Refuses to decode with a model that has no cache, among its inputs or in its session."""
    if request.phase == "decode" and not context_tokens and not caches_of(specs):
        raise ModelError(
            "The model takes no cache of earlier tokens, so it cannot decode. Export it with one (for Optimum, the "
            "task text-generation-with-past), or use model.phase=prefill."
        )


def metrics(request: InputRequest, specs: Sequence[InputSpec], shapes: Mapping[str, Shape]) -> list[Metric]:
    """The tokens that an inference reads and finds in the cache, and the bytes of the cache once it has run."""
    if (step := request.step) is None or (tokens := token_input(specs)) is None:
        return []
    sequences = math.prod(shapes[tokens.name][: token_axis(tokens)])
    found = [
        Metric("tokens", sequences * _new_tokens(request, tokens), "tokens", rate="tokens_per_s"),
        Metric("context_tokens", step.past, "tokens"),
    ]
    cache_bytes = 0
    for spec in caches_of(specs):
        grown = (size + step.new * (axis == token_axis(spec)) for axis, size in enumerate(shapes[spec.name]))
        cache_bytes += size_bytes(spec.dtype, tuple(grown)) or 0
    return [*found, Metric("cache_bytes", cache_bytes, "bytes")] if cache_bytes else found


def _new_tokens(request: InputRequest, tokens: InputSpec) -> int:
    """An input of a fixed length is filled, unless the case asks for fewer tokens. The rest of it is then padding."""
    assert request.step
    return request.step.new if request.phase == "decode" or request.tokens else fixed_length(tokens) or request.step.new
