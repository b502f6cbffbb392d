"""Folds the operators that a model repeats in each of its blocks, so that equal layers take one line."""

import re
from collections.abc import Iterator, Sequence

from inferlap.report import text
from inferlap.report.reading.profiles import macs_of, time_of
from inferlap.report.reading.rows import grouped
from inferlap.report.table import TextTable
from inferlap.store.tables import OpRow

_BLOCK = re.compile(r"((?:\b|_)(?:blk|h|layers?)|[Bb]locks?)([._/])(\d+)")
"""Exporters number blocks as in `blk.3`, `h.3`, `layers.3` and `TransformerBlock_3`."""
_NAME_LENGTH = 64


def block_tables(ops: Sequence[OpRow], top: int | None) -> Iterator[TextTable]:
    """Yields a table of the `top` costliest folded operators, if the operators' names number several blocks."""
    blocks = grouped(ops, lambda op: (match := _BLOCK.search(op.name or "")) and match[3])
    outside = blocks.pop(None, [])
    # onnxruntime-genai numbers the final norm as if it were one more block.
    for number in [each for each, some in blocks.items() if 4 * len(some) < max(map(len, blocks.values()))]:
        outside += blocks.pop(number)
    if len(blocks) < 2:
        return
    total_us = time_of(ops)

    def figures(some: Sequence[OpRow], count: int) -> list[str]:
        time_us = time_of(some)
        return [
            text.Figure(f"×{count}", count) if count > 1 else "",
            text.duration(time_us / count if time_us and count > 1 else None),
            text.duration(time_us),
            text.percent(time_us / total_us if time_us and total_us else None),
            text.quantity(macs_of(some)),
        ]

    # The work of a fused operator counts with the one that has its time.
    holders = {op.op_index: op for op in ops}
    folded = grouped(ops, lambda op: _folded(holders.get(op.fused_into, op) if op.fused_into is not None else op))
    ranked = sorted(folded.items(), key=lambda item: (-(time_of(item[1]) or 0), -(macs_of(item[1]) or 0)))[:top]
    rows = [
        [op_type, *figures(some, sum(op.fused_into is None for op in some)), name] for (name, op_type), some in ranked
    ]
    rows.append(["blocks", *figures([op for some in blocks.values() for op in some], len(blocks)), ""])
    rows.append(["the rest", *figures(outside, 1), ""])
    headers = ["type", "count", "each", "time", "share", "MACs", "name"]
    title = f"Folded by block, {len(ranked)} of {len(folded)}"
    tones = dict.fromkeys((len(ranked), len(ranked) + 1), "total")
    table = TextTable(title, headers, rows, tail=True, elastic="name", tones=tones)
    yield table.with_short("name", _NAME_LENGTH).without_empty_columns()


def _folded(op: OpRow) -> tuple[str, str]:
    return _BLOCK.sub(r"\1\2*", op.name or ""), op.op_type or ""
