"""Parses the value of an override.

Hydra parses whatever has structure. Plain words are read here, because Hydra would refuse or round some of them.
"""

import re
from collections.abc import Sequence
from typing import Any

from inferlap.sweep.syntax.documents import Origin, scalar
from inferlap.sweep.syntax.limits import MAX_DEPTH, TOO_DEEP

_CALL = re.compile(r"(choice|range|glob|interval|sort|shuffle|tag|int|float|str|bool)\(.*\)", re.DOTALL)
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_PIECE = re.compile(rf"\\.|(?<![^\s,:\[{{(])(?:{_QUOTED})|.", re.DOTALL)
_ELEMENT = re.compile(rf"{_QUOTED}|(?<=[\[,:])\s*([-+]?[\d.][\d._e+-]*)\s*(?=[,\]}}])")


Options = Sequence[Sequence[str]]
"""The lists of names that `glob()` selects from. It takes the first list in which it finds any."""


class AxisValues(list[Any]):
    """The values of an axis, as against one value that is a list."""


def is_call(text: str) -> bool:
    """Whether a text calls a function of Hydra's grammar, such as `range(1,5)`."""
    return bool(_CALL.fullmatch(text))


def is_quoted(text: str) -> bool:
    return bool(re.fullmatch(_QUOTED, text))


def escape(value: Any) -> Any:
    """Escapes every `${`, so that interpolating the result gives the value back."""
    if isinstance(value, dict):
        return {name: escape(each) for name, each in value.items()}
    if isinstance(value, list):
        return [escape(each) for each in value]
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value


def parse(text: str, origin: Origin, options: Options = ()) -> Any:
    """Parses a text into one value, or into the `AxisValues` of several."""
    parts = [_element(part, origin, options) for part in _split(text, origin)]
    if len(parts) == 1:
        return parts[0]
    return AxisValues(each for part in parts for each in (part if isinstance(part, AxisValues) else [part]))


def _split(text: str, origin: Origin) -> list[str]:
    """Splits at the commas that no bracket, quote or backslash protects, and that are no part of a file's name."""
    parts, depth = [""], 0
    for piece in _PIECE.findall(text):
        depth = max(0, depth + (piece in "([{") - (piece in ")]}"))
        if depth > MAX_DEPTH:
            raise origin.error(TOO_DEEP)
        if piece == "," and not depth:
            parts.append("")
        else:
            parts[-1] += piece
    joined: list[str] = []
    for part in filter(str.strip, parts):
        joined.append(f"{joined.pop()},{part}" if joined and origin.holds(f"{joined[-1]},{part}".strip()) else part)
    return [part.strip() for part in joined] or [""]


def _element(text: str, origin: Origin, options: Options) -> Any:
    if is_call(text) and "${" in text:
        return text  # It is parsed once it has been interpolated.
    bracketed = text[:1] + text[-1:] in ("[]", "{}")
    if not (bracketed or is_quoted(text) or is_call(text)) or origin.holds(text):
        return scalar(re.sub(r"\\([\s,=:()\[\]{}])", r"\1", text))
    from inferlap.sweep.syntax import hydra_internals

    try:
        value, swept = hydra_internals.parse_value(_ELEMENT.sub(_keep_digits, text) if bracketed else text, options)
    except ValueError as error:
        if text.startswith("["):
            return [_element(part, origin, options) for part in _split(text[1:-1], origin)]
        raise origin.error(f"cannot read {text}: {error}") from None
    return AxisValues(value) if swept else value


def _keep_digits(match: re.Match[str]) -> str:
    """Quotes a number such as 1.10, which Hydra would hand back as 1.1."""
    return f"'{match[1]}'" if match[1] and isinstance(scalar(match[1]), str) else match[0]
