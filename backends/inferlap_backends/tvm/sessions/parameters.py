"""Finds the parameters of a function in a compiled library.

A library has no table of them. But its constants include the message for each argument that it checks, and that message
quotes the parameter's type.
"""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

Dims = tuple[int | str, ...]


@dataclass(frozen=True)
class FunctionParameter:
    """A parameter of a library's function. A tuple has further parameters as its fields."""

    name: str
    kind: Literal["tensor", "shape", "number", "tuple", "unknown"]
    """`unknown` is an object such as a cache, or a weight, which the library does not check."""
    dtype: str | None = None
    dims: Dims | None = None
    fields: tuple["FunctionParameter", ...] = ()

    def leaves(self) -> Iterator["FunctionParameter"]:
        if self.kind != "tuple":
            yield self
        for field in self.fields:
            yield from field.leaves()


def function_names(module: Any) -> list[str]:
    """Returns the names of the library's functions."""
    return re.findall(r"^@(\S+):$", module["as_text"](), re.MULTILINE)


def parameters(module: Any, vm: Any, function: str) -> list[FunctionParameter]:
    """Returns a function's parameters in order."""
    pattern = rf'ErrorContext\(fn={re.escape(function)}, loc=param\[(\d+)\], param=(\S+), annotation=(.*?)\) "'
    checked = {int(place): (name, text) for place, name, text in re.findall(pattern, module["stats"](), re.DOTALL)}
    found = []
    for place in range(vm.module["get_function_arity"](function)):
        name, annotation = checked.get(place) or (vm.module["get_function_param_name"](function, place), "R.Any")
        found.append(parse(str(name), annotation))
    return found


def parse(name: str, annotation: str) -> FunctionParameter:
    """Reads a type as TVMScript prints it, such as `R.Tensor((n, 64), dtype="float32")`."""
    return _parameter(name, ast.parse(annotation.strip()).body[-1].value)  # type: ignore[attr-defined]


def _parameter(name: str, node: Any) -> FunctionParameter:
    arguments = getattr(node, "args", [])
    keywords = {each.arg: each.value for each in getattr(node, "keywords", [])}
    kind = getattr(getattr(node, "func", node), "attr", "")
    if kind == "Tuple":
        return FunctionParameter(
            name, "tuple", fields=tuple(_parameter(f"{name}.{i}", each) for i, each in enumerate(arguments))
        )
    if kind in ("Tensor", "Shape"):
        dims = tuple(map(_dim, arguments[0].elts)) if arguments and hasattr(arguments[0], "elts") else None
        if kind == "Shape":
            return FunctionParameter(name, "shape", "int64", dims)
        return FunctionParameter(name, "tensor", keywords["dtype"].value if "dtype" in keywords else None, dims)
    if re.fullmatch(r"(u?int|float)\d+|bool", kind):
        return FunctionParameter(name, "number", kind, ())
    return FunctionParameter(name, "unknown")


def _dim(node: Any) -> int | str:
    text = re.sub(r"T\.int\d+\((\d+)\)", r"\1", ast.unparse(node))
    return int(text) if text.isdecimal() else text.strip("'")
