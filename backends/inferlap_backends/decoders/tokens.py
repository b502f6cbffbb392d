"""Finds and counts the tokens that one inference of a language model handles."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from inferlap.backend import Metric, ModelError, Setup

_ID_INPUTS = ("input_ids", "token_ids", "tokens")
_STAGES = ("prefill", "decode")


@dataclass(frozen=True)
class TokenInput:
    """The input that holds the tokens: their ids, `[..., length]`, or their embeddings, `[..., length, width]`."""

    name: str
    values: NDArray[Any]

    @property
    def _axis(self) -> int:
        return self.values.ndim - (1 if _are_ids(self.values) else 2)

    @property
    def length(self) -> int:
        """The number of tokens in one sequence."""
        return int(self.values.shape[self._axis])

    @property
    def count(self) -> int:
        """The number of tokens in all the sequences of a batch."""
        return math.prod(self.values.shape[: self._axis + 1])

    def earlier(self, context: int, positions: range) -> NDArray[Any]:
        """Returns those of a cache's `context` tokens that are at these positions. Past the last, they repeat."""
        source = self.values
        if _are_ids(self.values):
            # The vocabulary is not known here, but an id below a valid one is valid.
            shape, highest = (*source.shape[:-1], context), max(source.max(), 0)
            source = np.random.default_rng(0).integers(0, highest, shape, endpoint=True).astype(source.dtype)
        return np.take(source, positions, self._axis, mode="wrap")


def find_tokens(setup: Setup, arrays: Mapping[str, NDArray[Any]]) -> TokenInput | None:
    """Returns the input that is named for token ids, or else the first that a decoder's stage takes."""
    names = [
        name for name, values in arrays.items() if _are_ids(values) and name.partition(":")[0].endswith(_ID_INPUTS)
    ]
    if setup.request.phase or any(stage in (setup.request.signature or "") for stage in _STAGES):
        names += [name for name, values in arrays.items() if _are_ids(values) or values.ndim > 1]
    return TokenInput(names[0], arrays[names[0]]) if names else None


def token_metrics(setup: Setup, arrays: Mapping[str, NDArray[Any]]) -> list[Metric]:
    """Returns the metric `tokens`, if the model takes any. The backend's option `tokens` overrides the count."""
    count = setup.options["tokens"]
    if setup.request.phase and (count is not None or setup.options["context"]):
        raise ModelError(
            "model.phase and model.tokens take the place of backend.tokens and backend.context. Give one pair."
        )
    if count is None:
        # With a phase, the trial counts the tokens.
        if setup.request.phase or (tokens := find_tokens(setup, arrays)) is None:
            return []
        count = tokens.count
    elif count < 1:
        raise ModelError(f"backend.tokens={count} is not a number of tokens. Give 1 or more.")
    return [Metric("tokens", count, "tokens", rate="tokens_per_s")]


def _are_ids(values: NDArray[Any]) -> bool:
    return values.dtype.kind in "iu" and values.ndim > 0
