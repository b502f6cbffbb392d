"""Writes a sweep as one file, which needs no override, variable or config folder to give the same cases."""

import json
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import yaml

from inferlap.sweep.checking import keys
from inferlap.sweep.checking.keys import SweepKey
from inferlap.sweep.checking.validation import takes_lists
from inferlap.sweep.composing.catalog import Catalog
from inferlap.sweep.expanding import passes
from inferlap.sweep.expanding.points import CaseGrid, group_value
from inferlap.sweep.syntax.documents import SHIPPED, read
from inferlap.sweep.syntax.grammar import escape, is_call

_BlockKeys = dict[str, Any]


def write(grids: Sequence[CaseGrid], sweep: Mapping[str, Any], catalog: Catalog) -> str:
    """Returns the sweep as YAML. What all blocks share is at the top, and the rest is in each model's mapping."""
    by_block: dict[int, list[CaseGrid]] = {}
    for grid in grids:
        by_block.setdefault(id(grid.block), []).append(grid)
    parts = [_part(each, catalog) for each in by_block.values()]
    for group in ("protocol", "device", "backend"):
        parts = _joined(parts, group)
    shared = {name: value for name, value in parts[0].items() if all(part.get(name) == value for part in parts)}
    shared.pop("model", None)
    if "protocol" not in shared:
        # A protocol that is named in a model's mapping would override its keys at the top level.
        shared = {name: value for name, value in shared.items() if not name.startswith("protocol.")}
    entries = []
    for part in parts:
        own = {name.removeprefix("model."): value for name, value in part.items() if name not in shared}
        path = own.pop("model")
        entries.append({"path": path, **own} if own else path)
    matrix = {name: value for name, value in shared.items() if (key := keys.declared(name)) and key.role == "axis"}
    rest = {
        name: value for name, value in {**shared, **sweep}.items() if name not in matrix and value not in (None, [])
    }
    document = {"name": rest.pop("name"), "matrix": {"model": entries, **matrix}, **_nested(rest)}
    plain = escape(json.loads(json.dumps(document, default=str)))
    return yaml.safe_dump(plain, sort_keys=False, default_flow_style=None, allow_unicode=True, width=120)


def _part(grids: Sequence[CaseGrid], catalog: Catalog) -> _BlockKeys:
    """The settings of the block that these grids share."""
    block = grids[0].block
    part: _BlockKeys = {"model": grids[0].source}
    part |= {group: [group_value(block, group)] for group in ("backend", "device", "protocol")}
    part |= {
        name: _axis(keys.for_backend(grid.backend, name), values)
        for grid in grids
        for name, values in grid.axes.items()
        if name in block  # The rest are defaults of one model's format.
    }
    part |= {name: None for name in _preset_keys(group_value(block, "protocol")) if name not in part}
    if "backend.python" in part:
        part["backend"] = [{"name": part["backend"][0], "python": part.pop("backend.python")}]
    labels = passes.labels(block, catalog)
    part |= passes.written(labels.pass_settings)
    part |= {f"tags.{name}": text for name, text in labels.tags.items()}
    return part | {f"budget.{name}": limit for name, limit in labels.budget.items()}


@cache
def _preset_keys(protocol: str) -> list[str]:
    """The keys that a shipped protocol sets. Its name would set them again even if the sweep took them back."""
    return [f"protocol.{name}" for name in read(SHIPPED / "protocol" / f"{protocol}.yaml") if name != "name"]


def _axis(key: SweepKey | None, values: Sequence[Any]) -> Any:
    """Writes an axis so that it is read back the same.

    A plain list would be one value to a key that takes lists, and a lone text such as `range(2)` would be an axis.
    """
    assert key
    plain = json.loads(json.dumps(values, default=str))
    if key.name == "threads":
        return [keys.spelt(key.name, each) for each in plain]
    if len(plain) == 1 and not is_call(str(plain[0])):
        return plain[0]
    if takes_lists(key.type) and not any(isinstance(each, dict) for each in plain):
        return f"choice({','.join(json.dumps(each, ensure_ascii=False) for each in plain)})"
    return plain


def _joined(parts: Sequence[_BlockKeys], group: str) -> list[_BlockKeys]:
    """Neighbours that differ only in this group become one part."""
    joined: list[_BlockKeys] = []
    for part in parts:
        if joined and joined[-1] | {group: None} == part | {group: None}:
            joined[-1] = joined[-1] | {group: [*joined[-1][group], *part[group]]}
        else:
            joined.append(part)
    return joined


def _nested(flat: Mapping[str, Any]) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    for name, value in flat.items():
        root, dot, rest = name.partition(".")
        if dot and root in keys.SECTIONS:
            nested.setdefault(root, {})[rest] = value
        else:
            nested[name] = value
    return nested
