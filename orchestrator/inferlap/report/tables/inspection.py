"""Builds the tables of `inferlap inspect`."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from inferlap.analysis.inspection import Inspection
from inferlap.graph import Use
from inferlap.report import text
from inferlap.report.table import TextTable
from inferlap.report.tables.blocks import block_tables
from inferlap.store.tables import OpRow

_NAME_LENGTH = 48
_FOLDED, _FOLDED_ROWS = ("name", "op_type", "macs"), 20


def inspection_tables(inspection: Inspection) -> list[TextTable]:
    """Returns the tables of a model. The totals come last, where a long listing leaves them on the screen."""
    takes_tokens = any(each.name == "input_ids" for each in inspection.inputs)
    named = (OpRow(**{column: op[column] for column in _FOLDED}) for op in inspection.operators if takes_tokens)
    return [
        _operators(inspection),
        *block_tables(list(named), _FOLDED_ROWS),
        _by_type(inspection),
        _ports(inspection),
        _totals(inspection),
    ]


def _shape(dims: Sequence[int | str | None] | None) -> str:
    return "?" if dims is None else f"[{','.join('?' if dim is None else str(dim) for dim in dims)}]"


def _count(count: int | None) -> str:
    return "?" if count is None else text.quantity(count)


def _operators(inspection: Inspection) -> TextTable:
    rows = [
        [
            text.number(op["op_index"]),
            op["op_type"],
            _shape(op["output_shape"]),
            _count(op["macs"]),
            *(text.size(op[column]) for column in ("weight_bytes", "live_bytes", "dram_bytes")),
            op["memory_level"] or "",
            op["name"],
        ]
        for op in inspection.operators
    ]
    levels = ", ".join(f"{level.name} {text.size(level.size_bytes)}".strip() for level in inspection.levels)
    note = (
        f"* Estimates: the least traffic to main memory, and the smallest level that holds the working set ({levels})."
    )
    headers = ["op", "type", "output", "MACs", "weights", "live", "DRAM*", "level*", "name"]
    return TextTable("Operators", headers, rows, keys=2, tail=True, notes=[note]).with_short("name", _NAME_LENGTH)


def _by_type(inspection: Inspection) -> TextTable:
    counts: defaultdict[str, list[int | None]] = defaultdict(list)
    for op in inspection.operators:
        counts[op["op_type"]].append(op["macs"])
    rows = []
    for op_type, each in sorted(counts.items(), key=lambda item: -sum(filter(None, item[1]))):
        macs = sum(filter(None, each))
        shown = text.quantity(macs) if None not in each else f"≥ {text.quantity(macs)}" if macs else "?"
        rows.append([op_type, text.number(len(each)), shown, text.percent(macs / (inspection.macs or 1) or None)])
    return TextTable("By type", ["type", "count", "MACs", "share"], rows).without_empty_columns()


def _values(use: Use | None) -> str:
    if use is None:
        return ""
    if use.value is None and use.range:
        return f"{use.role}, {use.range[0]} to {use.range[1]}"
    return f"{use.role}, {text.shortened(str(use.value), _NAME_LENGTH)}"


def _ports(inspection: Inspection) -> TextTable:
    rows = [
        [
            "input",
            each.name + "".join(f" ({alias})" for alias in each.aliases),
            each.dtype,
            _shape(each.shape),
            "" if each.declared_shape == each.shape else _shape(each.declared_shape),
            _values(each.use),
        ]
        for each in inspection.inputs
    ]
    rows += [["output", each.name, each.dtype, _shape(each.shape), "", ""] for each in inspection.outputs]
    headers = ["", "name", "type", "shape", "declared", "values"]
    guesses = {"Free dimensions": inspection.shape_keys, "Values that the work depends on": inspection.value_keys}
    notes = [f"{what} were guessed. To choose them, add: {' '.join(keys)}" for what, keys in guesses.items() if keys]
    return TextTable("Inputs and outputs", headers, rows, keys=2, tail=True, notes=notes).without_empty_columns()


def _totals(inspection: Inspection) -> TextTable:
    def total(count: int | None, partial: bool) -> str:
        return "?" if count is None else f"{'≥ ' * partial}{text.number(count)}"

    partial = inspection.macs_lower_bound
    rows = [
        ["operators", text.number(len(inspection.operators))],
        ["MACs", total(inspection.macs, partial)],
        ["FLOPs", total(inspection.flops, any(op["flops"] is None for op in inspection.operators))],
        ["weights", text.size(inspection.weight_bytes) or "?"],
        ["live peak", text.size(inspection.live_peak_bytes) or "?"],
        ["DRAM traffic*", text.size(inspection.dram_bytes) or "?"],
        ["file", text.size(inspection.model_bytes)],
    ]
    return TextTable(inspection.model, ["figure", "per inference"], rows, notes=list(_caveats(inspection)))


def _caveats(inspection: Inspection) -> Iterator[str]:
    if inspection.empty_outputs:
        yield "Every output is empty, so these are not the figures of a real inference. Give larger input shapes."
    if inspection.uncounted:
        missing = ", ".join(f"{op_type} ×{count}" for op_type, count in inspection.uncounted.items())
        yield f"The totals are a lower bound: they leave out {missing}."
    if inspection.control_flow:
        yield "The model has control flow, so its work depends on the values of its inputs."
    if any(op["output_bytes"] is None for op in inspection.operators):
        yield "?: known only at run time, or the model does not fit these input shapes."
