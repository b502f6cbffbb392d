"""Tells the user what to type in order to choose the input shapes that were guessed."""

import shlex
from collections.abc import Sequence
from dataclasses import replace

from inferlap.graph.inputs import InputRequest, InputSpec


def shape_keys(specs: Sequence[InputSpec], request: InputRequest) -> list[str]:
    """The overrides that set each guessed dimension to its guess, quoted for a shell.

    A named dimension gets one key, which serves all inputs that have it.
    """
    shapes = request.shapes(specs)
    sizes = {
        dim: size
        for spec in request.guessed(specs)
        for dim, size in zip(spec.shape or (), shapes[spec.name], strict=False)
        if isinstance(dim, str) and dim.isidentifier()
    }

    def still_guessed(left_out: str | None) -> list[InputSpec]:
        given = {dim: size for dim, size in sizes.items() if dim != left_out}
        return replace(request, dims={**given, **request.dims}).guessed(specs)

    unnamed = still_guessed(None)
    keys = [f"model.dims.{dim}={size}" for dim, size in sizes.items() if still_guessed(dim) != unnamed]
    keys += [f"model.inputs.{spec.name}.shape=[{','.join(map(str, shapes[spec.name]))}]" for spec in unnamed]
    return list(map(shlex.quote, keys))
