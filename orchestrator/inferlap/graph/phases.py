"""The phases of a language model, and the shapes and values that its inputs have in each.

Exporters agree on little but names, so an input's role is told from the words in its name.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from inferlap.graph.inputs import InputSpec, Shape

Phase = Literal["prefill", "decode"]
Role = Literal["ids", "embeddings", "mask", "positions", "cache", "has cache", "past length", "kept logits"]
DEFAULT_TOKENS = 128

_HIDDEN = -1e4
"""What a mask adds to the score of a token that must not be seen. It fits every float type."""
_CACHE_WORDS = frozenset({"past", "kv", "cache"})


def port_name(spec: "InputSpec") -> str:
    """The name that an input has in every signature of a model."""
    return (*spec.aliases, spec.name)[0]


def role_of(spec: "InputSpec") -> Role | None:
    """What an input is to a decoder. Those that come from an encoder have no role, since no phase changes them."""
    words = {word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+", port_name(spec))}
    is_integer, rank = "int" in spec.dtype, len(spec.shape or ())
    if words & {"encoder", "cross", "type"}:
        return None
    if {"use", "cache"} <= words:
        return "has cache"
    if {"logits", "keep"} <= words:
        return "kept logits"
    if "mask" in words and rank:
        return "mask"
    if is_integer and words & {"pos", "position", "positions"}:
        return "positions"
    if words & _CACHE_WORDS and rank > 1:
        return "cache"
    if is_integer and "past" in words:
        return "past length"
    if is_integer and rank and words & {"ids", "tokens", "token"}:
        return "ids"
    return "embeddings" if rank > 1 and any(word.startswith("embed") for word in words) else None


def token_input(specs: Iterable["InputSpec"]) -> "InputSpec | None":
    """The input that takes the tokens, as ids or as embeddings."""
    return next((spec for spec in specs if role_of(spec) in ("ids", "embeddings")), None)


def token_axis(spec: "InputSpec") -> int | None:
    """The axis of an input that counts tokens. None for a cache of a fixed size, whose axes cannot be told apart."""
    role, shape = role_of(spec), spec.shape or ()
    if role != "cache":
        counts = shape and role in ("ids", "embeddings", "mask", "positions")
        return len(shape) - (2 if role == "embeddings" else 1) if counts else None
    free = [axis for axis, dim in enumerate(shape) if not isinstance(dim, int) and not _is_batch(spec, axis)]
    named = [axis for axis in free if re.search("past|seq|len", str(shape[axis]), re.IGNORECASE)]
    return next(iter(named or free), None)


def fixed_length(spec: "InputSpec") -> int | None:
    """The number of tokens to which the file fixes an input, if it does."""
    axis = token_axis(spec)
    return size if spec.shape and axis is not None and isinstance(size := spec.shape[axis], int) else None


def unsized_dims(spec: "InputSpec") -> list[int]:
    """The free axes of a cache that count neither tokens nor the batch, such as the width of a head."""
    dims = enumerate(spec.shape or ()) if role_of(spec) == "cache" else ()
    return [at for at, dim in dims if not isinstance(dim, int) and at != token_axis(spec) and not _is_batch(spec, at)]


def caches_of(specs: Iterable["InputSpec"]) -> list["InputSpec"]:
    """The inputs that hold the earlier tokens."""
    return [spec for spec in specs if role_of(spec) == "cache"]


def room_of(specs: Sequence["InputSpec"]) -> int | None:
    """How many tokens the model can attend to, if the file fixes that."""
    if masks := [length for spec in specs if role_of(spec) == "mask" and (length := fixed_length(spec))]:
        return max(masks)
    caches = caches_of(specs)
    if not caches or any(token_axis(spec) is not None for spec in caches):
        return None
    # Keys come first by name. Their last axis is a head's width, and the tokens outnumber the heads.
    keys = min(caches, key=port_name)
    slots = max((dim for dim in (keys.shape or ())[:-1] if isinstance(dim, int)), default=1)
    if slots == 1:
        return None  # A recurrent state, which takes any number of tokens.
    # Without positions to write at, the model can only put the new token after a full cache.
    return slots + all(role_of(spec) != "positions" for spec in specs)


def signature_for(phase: Phase, tokens: int | None, names: Iterable[str]) -> str | None:
    """The signature for a phase. Of `prefill_64` and `prefill_256`, it is the shortest that holds the tokens."""
    matches = (re.fullmatch(rf"{phase}(?:_(\d+))?", name) for name in names)
    by_length = {int(match[1] or 0): match[0] for match in matches if match}
    enough = [length for length in by_length if length >= (tokens or DEFAULT_TOKENS)]
    return by_length[min(enough) if enough else max(by_length)] if by_length else None


@dataclass(frozen=True)
class DecoderStep:
    """One run of a decoder: it reads `new` tokens after the `past` ones that its cache holds."""

    past: int
    new: int
    batch: int = 1
    dims: Mapping[str, int] = field(default_factory=dict)
    """The sizes that the user gave to named dimensions."""

    def shape(self, spec: "InputSpec") -> "Shape | None":
        """An input's shape in this step, or None if the step does not decide it."""
        role = role_of(spec)
        if role is None or spec.shape is None:
            return None
        length = self.past if role == "cache" else self.past + self.new if role == "mask" else self.new
        sizes = {token_axis(spec): length}
        if role == "mask" and len(spec.shape) > 2:
            sizes[len(spec.shape) - 2] = self.new
        return tuple(
            dim
            if isinstance(dim, int)
            else sizes.get(axis, self.dims.get(dim or "", self.batch if _is_batch(spec, axis) else 1))
            for axis, dim in enumerate(spec.shape)
        )

    def value(self, spec: "InputSpec") -> Any:
        """What an input holds in this step, to be broadcast to its shape. None for tokens and caches."""
        import numpy as np

        role, shape = role_of(spec), self.shape(spec) or ()
        if role == "positions":
            return np.arange(self.past, self.past + shape[-1]) if shape else self.past
        if role == "mask" and len(shape) <= 2 and (len(shape) == 1 or shape[0] == self.batch or "int" in spec.dtype):
            return np.arange(shape[-1]) < self.past + self.new
        if role == "mask":
            seen = np.arange(shape[-1]) <= self.past + np.arange(shape[-2])[:, None]
            return np.where(seen, 0, _HIDDEN) if "float" in spec.dtype else seen
        return {"has cache": self.past > 0, "past length": self.past, "kept logits": 1, None: None}.get(role)


def _is_batch(spec: "InputSpec", axis: int) -> bool:
    shape = spec.shape or ()
    named = ["batch" in str(dim).lower() for dim in shape]
    is_length = re.search("past|seq|len", str(shape[axis]), re.IGNORECASE)
    return named[axis] if any(named) else axis == 0 and len(shape) > 1 and not is_length
