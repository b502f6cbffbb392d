"""How many tokens an inference of a language model handles."""

from collections.abc import Mapping
from typing import Any

from numpy.typing import NDArray

from inferlap.backend import Metric, ModelError, Setup

_ID_INPUTS = ("input_ids", "token_ids", "tokens")
_STAGES = ("prefill", "decode")


def token_input(setup: Setup, arrays: Mapping[str, NDArray[Any]]) -> str | None:
    """The input of token ids: one that is named so, or else the first of integers that a decoder's stage takes."""
    integers = [name for name, values in arrays.items() if values.dtype.kind in "iu"]
    named = [name for name in integers if name.partition(":")[0].endswith(_ID_INPUTS)]
    staged = any(stage in (setup.request.signature or "") for stage in _STAGES)
    return next(iter(named or (integers if staged else [])), None)


def token_metrics(setup: Setup, arrays: Mapping[str, NDArray[Any]]) -> list[Metric]:
    count = setup.options["tokens"]
    if count is None:
        if (name := token_input(setup, arrays)) is None:
            return []
        count = arrays[name].size
    elif count < 1:
        raise ModelError(f"backend.tokens={count} is not a number of tokens. Give 1 or more.")
    return [Metric("tokens", count, "tokens", rate="tokens_per_s")]
