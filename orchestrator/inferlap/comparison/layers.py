"""Matches the layers of two profiles, which may be of different formats and precisions."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass

from inferlap.report.reading.rows import grouped
from inferlap.store.tables import OpRow


@dataclass(frozen=True, eq=False)
class Layer:
    """An operator that has a time, together with those that were fused into it."""

    op: OpRow
    """The one that does most of the work."""
    macs: int
    share: float
    """Of its profile's time."""


Match = tuple[Sequence[Layer], Sequence[Layer]]
"""The baseline's layers and the other's that do the same job. One side may have none."""


def layers_of(ops: Sequence[OpRow]) -> list[Layer]:
    """Returns a profile's layers, in the model's order."""
    total_us = sum(op.time_us or 0 for op in ops)
    fused = grouped((op for op in ops if op.fused_into is not None), lambda op: op.fused_into)
    layers = []
    for op in sorted(ops, key=lambda op: op.op_index or 0):
        if op.time_us:
            step = [op, *fused.get(op.op_index, ())]
            heaviest = max(step, key=lambda each: each.macs or 0)
            layers.append(Layer(heaviest, sum(each.macs or 0 for each in step), op.time_us / total_us))
    return layers


def matches(before: Sequence[Layer], after: Sequence[Layer]) -> Iterator[Match]:
    """Puts every layer into one match. Each clue is weaker than the one before, and gets those that are left.

    Layers that share a clue are paired in order, if both sides have equally many. The rest are matched by type.
    """
    clues: list[Callable[[Layer], Hashable]] = [
        lambda layer: (layer.op.name, layer.op.op_type, _work(layer)),
        _work,
        lambda layer: layer.op.module if layer.macs else None,
        lambda layer: (layer.op.name, layer.op.op_type),
    ]
    for clue in clues:
        theirs = grouped(after, clue)
        paired: set[Layer] = set()
        for key, ours in grouped(before, clue).items():
            if key and len(ours) == len(theirs.get(key, ())):
                yield from (([old], [new]) for old, new in zip(ours, theirs[key], strict=True))
                paired.update(ours, theirs[key])
        before, after = ([layer for layer in side if layer not in paired] for side in (before, after))
    old_types, new_types = grouped(before, _type), grouped(after, _type)
    yield from ((old_types.get(kind, ()), new_types.get(kind, ())) for kind in {**old_types, **new_types})


def _work(layer: Layer) -> Hashable:
    """What a convolution or a product keeps in any format, layout and precision. None for other layers."""
    sizes = sorted(size for size in layer.op.output_shape or () if size != 1)
    return (layer.macs, *sizes) if layer.macs else None


def _type(layer: Layer) -> str:
    """Formats spell most types alike, but for case and underscores."""
    return (layer.op.op_type or "").replace("_", "").casefold()
