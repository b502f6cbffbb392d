"""Reads a PyTorch exported program into the operator graph."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch.utils.flop_counter import flop_registry

from inferlap.backend import ModelError
from inferlap.graph import Graph, InputRequest, InputSpec, Operator, Shape, Tensor, Use, batches, uses
from inferlap.graph.deduction.assembly import fed_value
from inferlap.graph.formulas import total
from inferlap_backends.common import blamed

# They move or rename values, and do no arithmetic.
_MOVES = {
    "alias", "arange", "cat", "clone", "constant_pad_nd", "copy", "embedding", "expand", "full", "full_like", "gather",
    "getitem", "index", "index_select", "permute", "repeat", "scalar_tensor", "select", "slice", "slice_scatter",
    "split_with_sizes", "squeeze", "sym_size", "unsqueeze", "view", "_assert_tensor_metadata", "_to_copy",
}  # fmt: skip
_REARRANGES = {"alias", "clone", "permute", "squeeze", "unsqueeze", "view", "_to_copy"}
# A few operations for each value read, and no products to accumulate.
_PASSES = {
    "amax", "amin", "any", "argmax", "argmin", "avg_pool2d", "max_pool2d_with_indices", "mean", "native_group_norm",
    "native_layer_norm", "sum", "var", "_adaptive_avg_pool2d", "_log_softmax", "_native_batch_norm_legit_no_training",
    "_softmax",
}  # fmt: skip


def load(path: Path) -> Any:
    """Loads the program as it was saved."""
    with blamed(f"PyTorch {torch.__version__} cannot read {path.name} as the result of torch.export.save"):
        return torch.export.load(path)


def load_decomposed(path: Path) -> Any:
    """Loads the program and decomposes it into core ATen operators, the form that compilers import."""
    with blamed(f"PyTorch {torch.__version__} cannot decompose {path.name} into core operators"):
        return load(path).run_decompositions()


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
    return tuple(
        replace(spec, use=_steers(node) or spec.use) if uses.is_knob(spec, specs, spec.default_shape or ()) else spec
        for spec, node in zip(specs, _user_inputs(program), strict=True)
    )


def graph(program: Any, request: InputRequest) -> Graph:
    """Returns the program's operator graph at the requested shapes."""
    declared = input_specs(program)
    specs = batches.judged(declared, request, lambda shapes: _graph(program, declared, shapes, request))
    return _graph(program, specs, request.shapes(specs), request)


def _graph(program: Any, specs: Sequence[InputSpec], shapes: Mapping[str, Shape], request: InputRequest) -> Graph:
    sizes = {
        dim: size
        for spec in specs
        for dim, size in zip(spec.shape or (), shapes[spec.name], strict=False)
        if isinstance(dim, str)
    }
    inputs = _user_inputs(program)
    values = {node: fed_value(spec, shapes[spec.name], request) for node, spec in zip(inputs, specs, strict=True)}
    tensors = _tensors(program.graph.nodes, inputs, sizes)
    places = {node: place for place, node in enumerate(tensors)}
    operators = []
    for node in calls(program):
        operator = _operator(node, tensors, places)
        if operator.op_type == "cond" and (condition := values.get(node.args[0])) is not None:
            operator = _as_taken(operator, _body(node.args[1 if condition.all() else 2]), sizes)
        operators.append(operator)
    outputs = [node for node in tensors if node.name in program.graph_signature.user_outputs]
    return Graph(
        tuple(specs),
        tuple(tensors.values()),
        tuple(operators),
        tuple(places[node] for node in inputs),
        tuple(places[node] for node in outputs),
    )


def _tensors(nodes: Sequence[Any], varying: Sequence[Any], sizes: Mapping[str, int]) -> dict[Any, Tensor]:
    """Describes the nodes' results. What is computed from none of the nodes in `varying` is a weight."""
    tensors: dict[Any, Tensor] = {}
    for node in nodes:
        if node.op in ("placeholder", "call_function"):
            stored = all(each in tensors and tensors[each].constant for each in node.all_input_nodes)
            tensor = _tensor(node, sizes, stored and node not in varying and not _random_types(node))
            if tensor.constant:
                rearranged = type_of(node) in _REARRANGES
                tensor = replace(tensor, storage=tensors[node.args[0]].storage if rearranged else node.name)
            tensors[node] = tensor
    return tensors


def _as_taken(branch: Operator, side: Sequence[Any], sizes: Mapping[str, int]) -> Operator:
    """Returns a branch with the work of the side that it takes."""
    tensors = _tensors(side, [node for node in side if node.op == "placeholder"], sizes)
    inner = [_operator(node, tensors, dict.fromkeys(tensors, 0)) for node in side if node.op == "call_function"]
    return replace(branch, macs=total([each.macs for each in inner]), flops=total([each.flops for each in inner]))


def _body(attribute: Any) -> list[Any]:
    """Returns the nodes of the branch or the loop's body that a `get_attr` node names."""
    return list(getattr(attribute.graph.owning_module, attribute.target).graph.nodes)


def type_of(node: Any) -> str:
    """Returns the name of a node's operator, without its overload."""
    return str(node.target.__name__).partition(".")[0] if node.op == "call_function" else ""


def _steers(knob: Any) -> Use | None:
    """Returns the use of a small input from which a branch's condition or a size is computed."""
    queue, seen = [knob], {knob}
    for node in queue:
        for user in node.users:
            if type_of(user) == "cond" and user.args[0] is node:
                return uses.CONDITION if knob.meta["val"].dtype == torch.bool else uses.SCALE
            if type_of(user) in ("_local_scalar_dense", "item"):
                return uses.SCALE
            if user not in seen and type_of(user) != "sym_size":
                seen.add(user)
                queue.append(user)
    return None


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
    op_type = type_of(node)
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
        module=next((path for path, _ in reversed((node.meta.get("nn_module_stack") or {}).values())), None) or None,
    )


def _random_types(node: Any) -> tuple[str, ...]:
    """Returns the node's type if it draws random numbers, and the types of the nodes in its bodies that do."""
    if torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ()):
        return (type_of(node),)
    bodies = [_body(each) for each in node.all_input_nodes if each.op == "get_attr"]
    return tuple(kind for body in bodies for each in body for kind in _random_types(each))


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
