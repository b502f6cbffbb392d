"""Reads a PyTorch exported program into the operator graph."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch.utils.flop_counter import flop_registry

from inferlap.backend import ModelError
from inferlap.graph import Graph, InputRequest, InputSpec, Operator, Tensor, Use
from inferlap_backends.common import blamed

# They move or rename values, and do no arithmetic.
_MOVES = {
    "alias", "arange", "cat", "clone", "constant_pad_nd", "copy", "embedding", "expand", "full", "full_like", "gather",
    "getitem", "index", "index_select", "permute", "repeat", "scalar_tensor", "select", "slice", "slice_scatter",
    "split_with_sizes", "squeeze", "sym_size", "unsqueeze", "view", "_assert_tensor_metadata", "_to_copy",
}  # fmt: skip
# A few operations for each value read, and no products to accumulate.
_PASSES = {
    "amax", "amin", "any", "argmax", "argmin", "avg_pool2d", "max_pool2d_with_indices", "mean", "native_group_norm",
    "native_layer_norm", "sum", "var", "_adaptive_avg_pool2d", "_log_softmax", "_native_batch_norm_legit_no_training",
    "_softmax",
}  # fmt: skip


def load(path: Path) -> Any:
    """Loads the program and decomposes it into core ATen operators, the form that compilers import."""
    with blamed(f"PyTorch {torch.__version__} cannot read {path.name} as the result of torch.export.save"):
        return torch.export.load(path).run_decompositions()


def calls(program: Any) -> list[Any]:
    """Returns the program's nodes that are the graph's operators."""
    return [node for node in program.graph.nodes if node.op == "call_function"]


def input_specs(program: Any) -> tuple[InputSpec, ...]:
    """Describes the inputs that the user feeds. A free dimension keeps its symbol's name."""
    specs = []
    for node in _user_inputs(program):
        value = node.meta["val"]
        if not isinstance(value, torch.Tensor):
            raise ModelError(f"The input {node.name} is not a tensor. Export the program with tensors only.")
        shape = tuple(size if isinstance(size, int) else str(size) for size in value.shape)
        example = tuple(size if isinstance(size, int) else size.node.hint or 1 for size in value.shape)
        # Compiled kernels may check no bounds, and an integer input is nearly always an index or a mask.
        use = None if value.is_floating_point() else Use("index", range=(0, 1))
        specs.append(InputSpec(node.name, _dtype(value), shape, example, use=use))
    return tuple(specs)


def graph(program: Any, request: InputRequest) -> Graph:
    """Returns the program's operator graph at the requested shapes."""
    specs = input_specs(program)
    shapes = request.shapes(specs)
    sizes = {
        dim: size
        for spec in specs
        for dim, size in zip(spec.shape or (), shapes[spec.name], strict=False)
        if isinstance(dim, str)
    }
    inputs = _user_inputs(program)
    tensors: dict[Any, Tensor] = {}
    for node in program.graph.nodes:
        if node.op in ("placeholder", "call_function"):
            stored = all(each in tensors and tensors[each].constant for each in node.all_input_nodes)
            constant = stored and node not in inputs and not _random_types(node)
            tensors[node] = _tensor(node, sizes, constant)
    places = {node: place for place, node in enumerate(tensors)}
    outputs = [node for node in tensors if node.name in program.graph_signature.user_outputs]
    return Graph(
        specs,
        tuple(tensors.values()),
        tuple(_operator(node, tensors, places) for node in calls(program)),
        tuple(places[node] for node in inputs),
        tuple(places[node] for node in outputs),
    )


def _user_inputs(program: Any) -> list[Any]:
    given = {spec.arg.name for spec in program.graph_signature.input_specs if spec.kind.name == "USER_INPUT"}
    return [node for node in program.graph.nodes if node.op == "placeholder" and node.name in given]


def _dtype(value: Any) -> str:
    return str(value.dtype).removeprefix("torch.")


def _tensor(node: Any, sizes: Mapping[str, int], constant: bool) -> Tensor:
    """Describes a node's first result. The others are statistics and indices that inference leaves unused."""
    value = node.meta.get("val")
    if isinstance(value, tuple | list):
        value = value[0]
    if not isinstance(value, torch.Tensor):
        return Tensor(node.name, "int64", (), 0, constant)
    dims = [size if isinstance(size, int) else _evaluated(size.node.expr, sizes) for size in value.shape]
    shape = tuple(dim for dim in dims if dim is not None)
    if len(shape) < len(dims):
        return Tensor(node.name, _dtype(value), None, None, constant)
    return Tensor(node.name, _dtype(value), shape, math.prod(shape) * value.element_size(), constant)


def _evaluated(expression: Any, sizes: Mapping[str, int]) -> int | None:
    result = expression.subs({symbol: sizes[symbol.name] for symbol in expression.free_symbols if symbol.name in sizes})
    return int(result) if result.is_number else None


def _operator(node: Any, tensors: Mapping[Any, Tensor], places: Mapping[Any, int]) -> Operator:
    op_type = node.target.__name__.partition(".")[0]
    read = [each for each in node.all_input_nodes if each in tensors]
    macs, flops = _work(node, op_type, read, tensors)
    return Operator(
        node.name,
        op_type,
        tuple(places[each] for each in read),
        (places[node],),
        macs,
        flops,
        integer="float" not in tensors[node].dtype,
        control_flow=op_type in ("cond", "while_loop"),
        random_types=_random_types(node),
    )


def _random_types(node: Any) -> tuple[str, ...]:
    """Returns the node's type if it draws random numbers, and the types of the nodes in its bodies that do."""
    if torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ()):
        return (node.target.__name__.partition(".")[0],)
    bodies = [getattr(node.graph.owning_module, each.target) for each in node.all_input_nodes if each.op == "get_attr"]
    return tuple(kind for body in bodies for each in body.graph.nodes for kind in _random_types(each))


def _work(node: Any, op_type: str, read: list[Any], tensors: Mapping[Any, Tensor]) -> tuple[int | None, int | None]:
    """Returns a node's MACs and FLOPs, or None for each if they are unknown."""
    if op_type in _MOVES or tensors[node].constant or tensors[node].size_bytes == 0:
        return 0, 0
    if any(tensors[each].shape is None for each in (node, *read)):
        return None, None
    written = math.prod(tensors[node].shape or ())
    if formula := flop_registry.get(getattr(node.target, "overloadpacket", None)):
        shapes = torch.fx.node.map_arg(node.args, lambda each: tensors[each].shape)
        products = formula(*shapes, out_val=tensors[node].shape)
        biased = len(read) > 2
        return products // 2, products + biased * written
    if torch.Tag.pointwise in getattr(node.target, "tags", ()):
        return 0, written
    if op_type in _PASSES:
        return 0, math.prod(tensors[read[0]].shape or ())
    return None, None
