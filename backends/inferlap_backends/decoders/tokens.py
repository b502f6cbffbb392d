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

    def repeated_to(self, length: int) -> NDArray[Any]:
        """Returns the values, cut or repeated to that sequence length."""
        return np.take(self.values, range(length), self._axis, mode="wrap")


def find_tokens(setup: Setup, arrays: Mapping[str, NDArray[Any]]) -> TokenInput | None:
    """Returns the input that is named for token ids, or else the first that a decoder's stage takes."""
    names = [
        name for name, values in arrays.items() if _are_ids(values) and name.partition(":")[0].endswith(_ID_INPUTS)
    ]
    if any(stage in (setup.request.signature or "") for stage in _STAGES):
        names += [name for name, values in arrays.items() if _are_ids(values) or values.ndim > 1]
    return TokenInput(names[0], arrays[names[0]]) if names else None


def token_metrics(setup: Setup, arrays: Mapping[str, NDArray[Any]]) -> list[Metric]:
    """Returns the metric `tokens`, if the model takes any. The backend's option `tokens` overrides the count."""
    count = setup.options["tokens"]
    if count is None:
        if (tokens := find_tokens(setup, arrays)) is None:
            return []
        count = tokens.count
    elif count < 1:
        raise ModelError(f"backend.tokens={count} is not a number of tokens. Give 1 or more.")
    return [Metric("tokens", count, "tokens", rate="tokens_per_s")]


def _are_ids(values: NDArray[Any]) -> bool:
    return values.dtype.kind in "iu" and values.ndim > 0
