"""Formats figures with their units, and makes users' text safe to print. It imports nothing heavy."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate
from typing import Self

Scale = Sequence[tuple[float, str]]

_TIMES: Scale = ((1e6, " s"), (1e3, " ms"), (1, " µs"))
_SIZES: Scale = ((2**30, " GiB"), (2**20, " MiB"), (2**10, " KiB"), (1, " B"))
_ENERGIES: Scale = ((1, " J"), (1e-3, " mJ"), (1e-6, " µJ"))
_COUNTS: Scale = ((1e12, " T"), (1e9, " G"), (1e6, " M"), (1e3, " k"), (1, ""))
_ROUNDS_UP = 0.9995
"""From this share of a power of ten on, three digits round to that power: 999.7 µs is 1.00 ms."""
_WORD = re.compile(r"(?:[^\W_]{1,20}(?:[_.=-]\d{1,12})?|.)[\W_]?", re.DOTALL)
"""A piece of a name that is kept or cut as a whole, such as `block_12/`."""


class Figure(str):
    """The text of a number, which keeps the number for a page to sort by. It is empty if nothing was measured."""

    value: float | None
    noise: str
    """If the machine's noise makes the number doubtful, the cause and the remedy."""

    def __new__(cls, text: str = "", value: float | None = None, noise: str = "") -> Self:
        figure = super().__new__(cls, text)
        figure.value, figure.noise = value, noise
        return figure


def plain(text: str) -> str:
    """Returns the text as one line that cannot steer a terminal: control characters, newlines too, are spelt out."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def plain_lines(text: str) -> str:
    """Returns the text as `plain` does, but keeps its line breaks."""
    return text if text.isprintable() else "\n".join(map(plain, text.expandtabs().splitlines()))


def shortened(text: str, length: int) -> str:
    """Cuts the middle out of a text that is too long. For names that stand side by side, use `shortened_apart`."""
    if len(text) <= length:
        return text
    head = length // 3
    return f"{text[:head]}…{text[head + 1 - length :]}"


def shortened_apart(names: Sequence[str], length: int) -> list[str]:
    """Cuts long names where they agree: the words that most of them share go first.

    Names that differ never come out alike. Where they would, they stay longer.
    """
    if all(len(name) <= length for name in names):
        return list(names)
    words = {name: _WORD.findall(name) for name in names}
    sharing = Counter(word for each in words.values() for word in set(each))
    short = {name: _without_shared(each, sharing, length) for name, each in words.items()}
    alike = Counter(short.values())
    return [short[name] if alike[short[name]] == 1 else name for name in names]


def _without_shared(words: Sequence[str], sharing: Counter[str], length: int) -> str:
    starts = [0, *accumulate(map(len, words))]
    size, cut = starts[-1], set[int]()
    centre = (size - length / 3) / 2  # Of equally common words, more of the end is kept than of the start.
    for at in sorted(range(len(words)), key=lambda at: (-sharing[words[at]], abs(starts[at] - centre))):
        if size <= length:
            break
        size += 1 - len(words[at]) - (at - 1 in cut) - (at + 1 in cut)
        cut.add(at)
    return re.sub("…+", "…", "".join("…" if at in cut else word for at, word in enumerate(words)))


def labelled(keys: Sequence[str], values: Sequence[str]) -> str:
    """Returns a name such as `net.onnx threads=2`. The first value needs no key, and empty ones are left out."""
    rest = (f"{key}={value}" for key, value in zip(keys[1:], values[1:], strict=True) if value)
    return " ".join([values[0], *rest]).strip()


def counted(count: int, noun: str) -> str:
    """Returns a count with its noun, as in `1 case` or `2 launches`."""
    plural = "es" if noun.endswith(("ch", "ss")) else "s"
    return f"{count:,} {noun}{'' if count == 1 else plural}"


def number(value: float | None) -> Figure:
    """Formats a number to at least three significant digits, with no exponent at everyday sizes."""
    if value is None:
        return Figure()
    if isinstance(value, int):
        return Figure(f"{value:,}", value)
    if not 1e-4 <= abs(value) < 1e15:
        return Figure(f"{value:.3g}", value)
    decimals = 2 - math.floor(math.log10(abs(value) / _ROUNDS_UP))
    return Figure(f"{value:,.{max(decimals, 0)}f}", value)


def duration(time_us: float | None) -> Figure:
    """Formats a time in µs, ms or s."""
    return _scaled(time_us, _TIMES)


def time_unit(time_us: float) -> tuple[float, str]:
    """Returns the unit that `duration` shows such a time in: its length in µs, and its name."""
    factor, name = _unit(time_us, _TIMES)
    return factor, name.strip()


@lru_cache(maxsize=4096, typed=True)
def size(size_bytes: float | None) -> Figure:
    """Formats a size in B, KiB, MiB or GiB."""
    return _scaled(size_bytes, _SIZES)


def mebibytes(size_bytes: float | None) -> Figure:
    """Formats a process's memory in whole MiB. Finer digits would differ from run to run."""
    return Figure() if size_bytes is None else Figure(f"{size_bytes / 2**20:,.0f} MiB", size_bytes)


def size_unit(size_bytes: float) -> tuple[float, str]:
    """Returns the unit that `size` shows such a size in: its bytes, and its name."""
    factor, name = _unit(size_bytes, _SIZES)
    return factor, name.strip()


@lru_cache(maxsize=4096, typed=True)
def quantity(count: float | None, unit: str = "") -> Figure:
    """Formats a large count, as in `12.5 M`, or with a unit `12.5 GFLOP/s`."""
    shown = _scaled(count, _COUNTS)
    if not shown or not unit:
        return shown
    return Figure(f"{shown}{'' if ' ' in shown else ' '}{unit}", count)


def amount(value: float | None, unit: str | None) -> Figure:
    """Formats a metric or a counter, in the unit that its row names."""
    if value is None:
        return Figure()
    if unit in ("us", "ns"):
        return duration(value / 1000 if unit == "ns" else value)
    if unit == "J":
        return _scaled(value, _ENERGIES)
    whole = int(value) if float(value).is_integer() else value
    if unit in (None, "", "count"):
        return number(whole)
    if unit == "bytes":
        return size(whole)
    if unit == "bytes/s":
        return quantity(value, "B/s")
    return Figure(f"{number(whole)} {unit}", value)


def percent(share: float | None) -> Figure:
    """Formats a share, as in `12.5%`."""
    return Figure() if share is None else Figure(f"{share:.1%}", share)


def times(ratio: float | None) -> Figure:
    """Formats a ratio, as in `1.25×`."""
    return Figure() if ratio is None else Figure(f"{_ratio(ratio)}×", ratio)


def duration_range(time_us: float | None, low_us: float | None, high_us: float | None) -> Figure:
    """Formats the ends of a time's interval, in the unit that `duration` gives the time itself."""
    if time_us is None or low_us is None or high_us is None:
        return Figure()
    factor, _ = time_unit(time_us)
    return Figure(f"{number(low_us / factor)}–{number(high_us / factor)}", low_us)


def ratio_range(low: float | None, high: float | None) -> Figure:
    """Formats the ends of a ratio's interval, as in `1.20–1.31`."""
    return Figure() if low is None or high is None else Figure(f"{_ratio(low)}–{_ratio(high)}", low)


def _ratio(ratio: float) -> str:
    return f"{ratio:.2f}" if 0.3 <= ratio < 10 else number(ratio)


def _unit(value: float, scale: Scale) -> tuple[float, str]:
    for each in scale:
        if abs(value) >= _ROUNDS_UP * each[0]:
            break
    return each


def _scaled(value: float | None, scale: Scale) -> Figure:
    if value is None:
        return Figure()
    factor, name = _unit(value, scale)
    return Figure(number(value if factor == 1 else value / factor) + name, value)
