"""Merges the plain data of configs as OmegaConf does. Nothing is changed in place, since many cases share the data."""

from collections.abc import Mapping, Sequence
from typing import Any

from inferlap.sweep.syntax.documents import Origin, YamlMapping

MISSING = "???"
"""Stands for a value that another config or an override has to give."""
REMOVED = object()


def merged(low: Any, high: Any) -> Any:
    """Puts one value on top of another. Mappings merge key by key, and any other value replaces what was there."""
    if not (isinstance(low, Mapping) and isinstance(high, Mapping)):
        return low if high == MISSING and low is not None else high
    both = YamlMapping()
    both.update(low)
    both.update({name: merged(low.get(name), value) for name, value in high.items()})
    both.origins = {**getattr(low, "origins", {}), **getattr(high, "origins", {})}
    return both


def assigned(tree: Any, path: Sequence[str], value: Any, origin: Origin) -> Any:
    """Merges a value in at a path, whose parts are keys or places in a list. `REMOVED` takes away what is there."""
    if not path:
        return merged(tree, value)
    part, *rest = path
    if isinstance(tree, list):
        if not part.isdecimal() or int(part) >= len(tree):
            raise origin.error(f"there is no item {part} in a list of {len(tree)}. The first is 0.")
        item = assigned(tree[int(part)], rest, value, origin)
        return [each for each in (*tree[: int(part)], item, *tree[int(part) + 1 :]) if each is not REMOVED]
    if value is REMOVED and not (isinstance(tree, Mapping) and part in tree):
        return tree
    copy = merged(tree if isinstance(tree, Mapping) else {}, {})
    copy[part], copy.origins[part] = assigned(copy.get(part), rest, value, origin), origin
    if copy[part] is REMOVED:
        del copy[part]
    return copy
