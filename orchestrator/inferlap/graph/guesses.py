"""Tells the user what to type in order to choose the input shapes and values that were guessed."""

import json
import shlex
from collections.abc import Sequence
from dataclasses import replace

from inferlap.graph.inputs import InputRequest, InputSpec, shared_dims


def shape_keys(specs: Sequence[InputSpec], request: InputRequest) -> list[str]:
    """The overrides that set each guessed dimension to its guess, quoted for a shell.

    A named dimension gets one key, which serves all inputs that have it.
    """
    shapes, shared = request.shapes(specs), shared_dims(specs)
    sizes = {
        dim: size
        for spec in request.guessed(specs)
        for dim, size in zip(spec.shape or (), shapes[spec.name], strict=False)
        if isinstance(dim, str) and dim in shared and dim.isidentifier()
    }

    def still_guessed(left_out: str | None) -> list[InputSpec]:
        given = {dim: size for dim, size in sizes.items() if dim != left_out}
        return replace(request, dims={**given, **request.dims}).guessed(specs)

    unnamed = still_guessed(None)
    keys = [f"model.dims.{dim}={size}" for dim, size in sizes.items() if still_guessed(dim) != unnamed]
    keys += [f"model.inputs.{spec.name}.shape={_typed(shapes[spec.name])}" for spec in unnamed]
    return list(map(shlex.quote, keys))


def value_keys(specs: Sequence[InputSpec], request: InputRequest) -> list[str]:
    """The overrides that set each guessed value on which the work depends to its guess, quoted for a shell."""
    guesses = {spec.name: spec.use.value for spec in specs if spec.use and spec.use.guessed and not request.fills(spec)}
    return [
        shlex.quote(f"model.inputs.{name}." + ("file=FILE" if isinstance(value, bytes) else f"value={_typed(value)}"))
        for name, value in guesses.items()
    ]


def warnings(specs: Sequence[InputSpec], request: InputRequest) -> dict[str, str]:
    """The warnings `shape` and `value`, where something of that kind was guessed."""
    found = {}
    if keys := shape_keys(specs, request):
        found["shape"] = f"Free dimensions were guessed. Choose them: {' '.join(keys)}"
    if keys := value_keys(specs, request):
        found["value"] = f"The work depends on values that were guessed. Choose them: {' '.join(keys)}"
    return found


def _typed(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))
