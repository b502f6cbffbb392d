"""Finds valid values for an input, from what the operators that read it need and from its name.

Random numbers are no valid indices, masks or shapes. Each operator states its need as a `Use`, and `settle` picks one.
"""

from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from inferlap.graph.inputs import InputSpec, Shape, Use, batch_axis, words_of

MASK = Use("mask", value=1)
CONDITION = Use("condition", value=True, guessed=True)
COUNT = Use("count", value=10, guessed=True)
POSITIVE = Use("positive", range=(1, 2))
"""The use of a divisor, and of the argument of a root or a logarithm."""

SCALE = Use("scale", value=1, guessed=True)
"""The use of a knob from which a shape, a count or a condition is computed, such as the speed of speech."""
THRESHOLD = Use("threshold", value=0.5, guessed=True)
"""The use of a knob that decides how many elements are selected."""

SHAPING_ROLES = ("shape", "length", "count", "choice", "condition", "scale", "threshold")
"""The roles whose value can decide later shapes."""

_PRECEDENCE = ("shape", "position", "index", "mask", *SHAPING_ROLES[1:], "positive")
_KNOB_VALUES = 4
_LOOKUP_ROLES = ("position", "index")
_POSITION_WORDS = frozenset({"position", "positions", "pos"})
_SAMPLE_RATE_HZ = 16_000


def index(rows: int) -> Use:
    """The use of an index into a table of that many rows."""
    return Use("index", range=(0, max(rows - 1, 0)))


def position(rows: int) -> Use:
    """The use of an index that counts up from 0, into a table of that many rows."""
    return Use("position", range=index(rows).range)


def shape(value: Any) -> Use:
    return Use("shape", value=value, guessed=True)


def length(value: int) -> Use:
    return Use("length", value=value)


def choice(value: Any) -> Use:
    return Use("choice", value=value, guessed=True)


def is_knob(spec: InputSpec, specs: Sequence[InputSpec], given: Shape) -> bool:
    """Whether an input holds so few numbers that it is a setting of the model, and not its data."""
    if spec.shape is None or spec.dtype == "string":
        return False
    # A vector that stands alone is data, whatever its free dimension is called.
    batch = batch_axis(spec, specs) if len(specs) > 1 else None
    free = [axis for axis, dim in enumerate(spec.shape) if not isinstance(dim, int)]
    return free in ([], [batch]) and prod(size for axis, size in enumerate(given) if axis not in free) <= _KNOB_VALUES


def of_knob(use: Use) -> Use | None:
    """The use of a knob, where an operator has that use of something that was computed from it."""
    if use.role in ("shape", "count", "condition"):
        return SCALE
    return use if use == THRESHOLD else None


def before_shift(use: Use, offset: float) -> Use | None:
    """The use of a value to which `offset` is added before an operator with that use reads it."""
    if use == THRESHOLD:
        return None  # Only a knob is a threshold. Data that is selected from stays random.
    if not offset:
        return use
    if use.role not in _LOOKUP_ROLES or use.range is None:
        return None
    low, high = max(use.range[0] - offset, 0), use.range[1] - offset
    return Use(use.role, range=(int(low), int(high))) if low <= high < 2**31 else None


def settle(spec: InputSpec, given: Shape, found: Sequence[Use], sequence_length: int) -> Use | None:
    """The one use that suits all readers of an input.

    `given` is the input's shape, `found` what its readers need, and `sequence_length` the length of the main input.
    """
    fitting = [_fitted(use, given) for use in found if use != THRESHOLD or "float" in spec.dtype]
    needed = min(fitting, key=lambda use: _PRECEDENCE.index(use.role), default=None)
    words = words_of(" ".join((spec.name, *spec.aliases)))
    if needed and needed.role in _LOOKUP_ROLES:
        return _within_tables(found, given, needed.role == "position" or bool(words & _POSITION_WORDS))
    if needed and needed.role in ("shape", "length", "choice"):
        return needed
    if words & {"mask", "masks"}:
        # A padding mask marks what is to be ignored, and ignoring everything gives NaNs.
        return Use("mask", value=0) if words & {"padding", "pad"} else MASK
    return (_named(words, given, sequence_length) if "int" in spec.dtype else None) or needed


def _within_tables(found: Sequence[Use], given: Shape, counts_up: bool) -> Use:
    lows, highs = zip(*(use.range for use in found if use.role in _LOOKUP_ROLES and use.range), strict=True)
    low, high = min(max(lows), min(highs)), min(highs)
    if COUNT in found:
        # A loop's bound reaches the tables that the loop's counter indexes.
        return replace(COUNT, value=min(COUNT.value, high))
    return _positions(given, low, high) if counts_up else Use("index", range=(low, high))


def _fitted(use: Use, given: Shape) -> Use:
    """The use, or all ones if its value does not fit: an input may give only some sizes of a shape."""
    return shape(1) if np.ndim(use.value) and np.shape(use.value) != given[-1:] else use


def _positions(given: Shape, low: int, high: int) -> Use:
    count = given[-1] if given else 1
    if not 1 < count <= 2**20:
        return Use("position", value=low)
    return Use("position", value=np.minimum(np.arange(low, low + count), high).tolist())


def _named(words: set[str], given: Shape, sequence_length: int) -> Use | None:
    """The use that an integer input's name suggests, where its readers accept many values."""
    if words & _POSITION_WORDS:
        return _positions(given, 0, 2**31 - 1)
    if {"token", "type"} <= words or words & {"segment", "segments"}:
        return Use("token type", value=0)
    if len(given) <= 1 and ("sr" in words or "rate" in words):
        return Use("sample rate", value=_SAMPLE_RATE_HZ)
    if len(given) <= 1 and words & {"length", "lengths", "len", "lens"}:
        return Use("length", value=sequence_length, guessed=True)
    return None
