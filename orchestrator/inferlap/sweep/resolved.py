"""A sweep written out as one file, which needs no override, variable or config folder to give the same cases."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import yaml

from inferlap import plugins
from inferlap.sweep import keys, passes
from inferlap.sweep.blocks import Block
from inferlap.sweep.cases import labels
from inferlap.sweep.catalog import Catalog
from inferlap.sweep.interpolation import escape
from inferlap.sweep.points import axes_of, group_value, source

_Grid = dict[str, Any]


def write(
    blocks: Sequence[Block], backends: Mapping[int, list[str]], sweep: Mapping[str, Any], catalog: Catalog
) -> str:
    """`backends` holds those that each block's cases run on, by the block's `id`."""
    grids = [_grid(block, backends.get(id(block), []), catalog) for block in blocks]
    for group in ("protocol", "device", "backend"):
        grids = _joined(grids, group)
    shared = {name: value for name, value in grids[0].items() if all(grid.get(name) == value for grid in grids)}
    shared.pop("model", None)
    entries = []
    for grid in grids:
        own = {name.removeprefix("model."): value for name, value in grid.items() if name not in shared}
        path = own.pop("model")
        entries.append({"path": path, **own} if own else path)
    matrix = {name: value for name, value in shared.items() if (key := keys.declared(name)) and key.role == "axis"}
    rest = {
        name: value for name, value in {**shared, **sweep}.items() if name not in matrix and value not in (None, [])
    }
    document = {"name": rest.pop("name"), "matrix": {"model": entries, **matrix}, **_nested(rest)}
    plain = escape(json.loads(json.dumps(document, default=str)))
    return yaml.safe_dump(plain, sort_keys=False, default_flow_style=None, allow_unicode=True, width=120)


def _grid(block: Block, backends: Sequence[str], catalog: Catalog) -> _Grid:
    grid: _Grid = {"model": source(block["model"])}
    grid |= {group: [group_value(block, group)] for group in ("backend", "device", "protocol")}
    for backend in backends or plugins.backends():
        grid |= {name: _axis(name, values) for name, values in axes_of(block, backend).items()}
    found = labels(block, catalog)
    grid["profile"] = found["profile"]
    grid["counters"] = [passes.written(each, "counters") for each in found["counters"]]
    grid["memory"] = passes.written(found["memory"], "memory") if "memory" in block else "host"
    return grid | {
        f"{section}.{name}": value for section in ("tags", "budget") for name, value in found[section].items()
    }


def _axis(name: str, values: Sequence[Any]) -> Any:
    if name.startswith("model.inputs.") and name.endswith(".value"):
        # Here a list is one tensor.
        return values[0] if len(values) == 1 else f"choice({','.join(json.dumps(each) for each in values)})"
    if name == "threads":
        return [each if each > 0 else "all" for each in values]
    return values[0] if len(values) == 1 and not isinstance(values[0], str) else list(values)


def _joined(grids: Sequence[_Grid], group: str) -> list[_Grid]:
    """Neighbours that differ only in this group become one grid."""
    joined: list[_Grid] = []
    for grid in grids:
        if joined and joined[-1] | {group: None} == grid | {group: None}:
            joined[-1] = joined[-1] | {group: [*joined[-1][group], *grid[group]]}
        else:
            joined.append(grid)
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
