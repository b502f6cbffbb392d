"""Reads a quantity such as `50ms` or `200MiB`. The end of a key's name, such as `_us`, gives the key's unit."""

import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Any, NamedTuple


class Unit(NamedTuple):
    """The unit of a key, and the others that its value may be written in."""

    example: str
    multiples: Mapping[str, Decimal]
    """How many of the key's unit each spelling stands for. The spellings are in lower case."""


def _unit(example: str, spellings: Mapping[str, float], own: float = 1) -> Unit:
    # Decimals keep `0.07s` at exactly 70 ms, so that it gives the same case id.
    sizes = {
        name: Decimal(str(size)) / Decimal(str(own)) for names, size in spellings.items() for name in names.split()
    }
    return Unit(example, sizes)


_TIMES = {
    "ns": 1e-9,
    "us μs usec": 1e-6,
    "ms msec": 1e-3,
    "s sec secs second seconds": 1,
    "m min mins minute minutes": 60,
    "h hr hour hours": 3600,
}
_THOUSANDS = {"": 1, "k": 1e3, "m": 1e6, "g": 1e9, "t": 1e12}
_SIZES = {"b byte bytes": 1} | {
    name: base**power
    for power, prefix in enumerate("kmgtpe", 1)
    for name, base in ((f"{prefix}b", 1000), (f"{prefix}ib {prefix}i", 1024))
}
_RATES = {f"{prefix} {prefix}/s {prefix}hz {prefix}flops {prefix}flop/s": size for prefix, size in _THOUSANDS.items()}
_BY_ENDING = {
    "_ns": _unit("50ms", _TIMES, 1e-9),
    "_us": _unit("50ms", _TIMES, 1e-6),
    "_ms": _unit("50ms", _TIMES, 1e-3),
    "_secs": _unit("90s or 2min", _TIMES),
    "_bytes": _unit("200MiB or 1.5GB", _SIZES),
    "_per_s": _unit("200/s or 5k/s", _RATES | {"fps": 1}),
    "_j": _unit("20mJ", {"uj μj": 1e-6, "mj": 1e-3, "j": 1, "kj": 1e3, "mwh": 3.6, "wh": 3600}),
    "_w": _unit("500mW", {"uw μw": 1e-6, "mw": 1e-3, "w": 1, "kw": 1e3}),
    "_db": _unit("30dB", {"db": 1}),
    "_c": _unit("70C", {"c °c": 1}),
}
_PLAIN_BUDGET = _unit("90% or 300M", _THOUSANDS | {"%": 0.01})
_QUANTITY = re.compile(r"(-?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d{1,3})?)\s*([^\d\s.,_+-]+)")


def of(name: str) -> Unit | None:
    """The unit of the key with this name, if it has one."""
    ending = next((each for each in _BY_ENDING if name.endswith(each)), None)
    return _BY_ENDING[ending] if ending else _PLAIN_BUDGET if name.startswith("budget.") else None


def convert(value: Any, name: str) -> Any:
    """Turns a quantity into a number in the key's unit, and leaves other values alone. Raises ValueError."""
    unit = of(name)
    if unit is None or not isinstance(value, str):
        return value
    if not (match := _QUANTITY.fullmatch(value.strip().casefold())):
        return value
    if match[2] not in unit.multiples:
        raise ValueError(f"Give a number, with a unit such as {unit.example} if you like")
    number = Decimal(match[1]) * unit.multiples[match[2]]
    return int(number) if name.endswith("_bytes") or number == int(number) else float(number)
