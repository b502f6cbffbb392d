"""Records which of the model's operators each Relax binding came from.

The record is kept in the names of the variables, which TVM's passes preserve up to fusion.
"""

import re
from collections.abc import Iterator
from typing import Any

from tvm import relax

_END = "inferlap_end_"
_FROM = "inferlap_from_"


def bindings(function: Any) -> Iterator[Any]:
    """Yields a Relax function's bindings in order."""
    for block in function.body.blocks:
        yield from block.bindings


def mark(builder: Any, result: Any, place: int) -> Any:
    """Ends an operator during the import: all bindings since the previous mark are its own."""
    if isinstance(result, relax.Expr):
        result = builder.normalize(result)
        if isinstance(result, relax.Call | relax.TupleGetItem):
            result = builder.emit(result)
    builder.emit(relax.const(place), name_hint=f"{_END}{place}")
    return result


def named(module: Any) -> Any:
    """Replaces the marks with a name for each variable that tells its operator."""
    places: dict[Any, int] = {}
    unclaimed: list[Any] = []
    for binding in bindings(module["main"]):
        if (place := _number(_END, binding.var)) is not None:
            places |= dict.fromkeys(unclaimed, place)
            unclaimed.clear()
        else:
            unclaimed.append(binding.var)
    # An output is a second name for a result, and it is the name that survives.
    for binding in bindings(module["main"]):
        if isinstance(binding.value, relax.Var) and binding.value in places:
            places[binding.var] = places[binding.value]

    @relax.expr_functor.mutator
    class Renamer(relax.PyExprMutator):  # type: ignore[misc]
        def visit_var_def_(self, var: Any) -> Any:
            return type(var)(f"{_FROM}{places[var]}", var.ty) if var in places else var

        visit_dataflow_var_def_ = visit_var_def_

    module["main"] = relax.analysis.remove_all_unused(Renamer(module).visit_expr(module["main"]))
    return module


def operator(var: Any) -> int | None:
    """Returns the place of a variable's operator, or None if a later pass added it, as for a change of layout."""
    return _number(_FROM, var)


def _number(prefix: str, var: Any) -> int | None:
    found = re.match(rf"{prefix}(\d+)", var.name)
    return int(found[1]) if found else None
