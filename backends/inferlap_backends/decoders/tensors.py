"""A cache that is passed as tensors: the model takes the past ones, and returns the present ones."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from inferlap.graph import InputSpec
from inferlap.graph.phases import DecoderStep, caches_of, fixed_length, port_name, token_axis, token_input
from inferlap_backends.decoders.tokens import TokenInput

Arrays = Mapping[str, NDArray[Any]]

_TENSES = frozenset({"past", "present", "new", "updated", "in", "out", "input", "output", "kv", "cache", "caches"})


def presents(specs: Sequence[InputSpec], outputs: Iterable[str]) -> dict[str, str]:
    """Returns for each cache the output that continues it, such as `present.0.key` for `past_key_values.0.key`.

    The result is empty unless every cache has one.
    """
    by_stem = {_stem(name): name for name in outputs}
    stems = {port_name(spec): _stem(port_name(spec)) for spec in caches_of(specs)}
    return {name: by_stem[stem] for name, stem in stems.items()} if by_stem.keys() >= {*stems.values()} else {}


def _stem(name: str) -> tuple[str, ...]:
    return tuple(
        word for word in re.findall(r"[a-z]+|\d+", name.lower().replace("key_values", "")) if word not in _TENSES
    )


def filled_caches(
    step: DecoderStep, fed: Arrays, specs: Sequence[InputSpec], run: Callable[[Arrays], Arrays]
) -> dict[str, NDArray[Any]]:
    """Runs a function of the model on the `step.past` earlier tokens, and returns the caches that hold them.

    `fed` is what `step` itself is fed, `specs` are the function's inputs, and `run` returns its present caches. All
    arrays go by their `port_name`. A function of a fixed length is run as often as it takes, with padding at the end.
    """
    taker = token_input(specs)
    assert taker is not None
    if not step.past:
        return {port_name(spec): fed[port_name(spec)] for spec in caches_of(specs)}
    tokens, length = TokenInput(taker.name, fed[port_name(taker)]), fixed_length(taker) or step.past
    caches = {port_name(spec): _empty(spec, fed[port_name(spec)]) for spec in caches_of(specs)}
    for start in range(0, step.past, length):
        earlier, arrays = replace(step, past=start, new=min(length, step.past - start)), {**fed, **caches}
        for spec in specs:
            if (value := earlier.value(spec)) is not None:
                arrays[port_name(spec)] = np.broadcast_to(value, earlier.shape(spec) or ()).astype(spec.dtype)
        arrays[port_name(taker)] = tokens.earlier(step.past, range(start, start + length))
        caches = dict(run(arrays))
    return caches


def _empty(spec: InputSpec, like: NDArray[Any]) -> NDArray[Any]:
    return np.zeros([0 if axis == token_axis(spec) else size for axis, size in enumerate(like.shape)], like.dtype)
