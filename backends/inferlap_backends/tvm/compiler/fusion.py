"""Lowers a Relax module to fused functions, and finds the operators that each one stands for."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import tvm
from tvm import relax, s_tir, tirx
from tvm.relax import transform

from inferlap.backend import Step
from inferlap_backends.tvm.compiler import origins
from inferlap_backends.tvm.compiler.origins import bindings
from inferlap_backends.tvm.manifest import ArrayType, kind_of


@dataclass(frozen=True)
class FusedModule:
    """A module after fusion, with a step for each call and the arguments of each function of fixed shapes."""

    module: Any
    steps: tuple[Step, ...]
    arguments: Mapping[str, tuple[ArrayType, ...]]


@dataclass(frozen=True)
class _UnfusedCall:
    """One call before fusion. An operator is often several: a convolution, its bias and its activation."""

    operator: int | None
    flops: float


def fuse(module: Any, target: Any) -> FusedModule:
    """Lowers and fuses an imported module for the target."""
    module = origins.named(transform.DecomposeOpsForInference()(module))
    parts = tvm.transform.Sequential(_lowering(target))(module)
    fused = tvm.transform.Sequential([transform.FuseOps(), transform.FuseTIR()])(parts)
    # A reshape on its own becomes a view, and runs no code.
    final = transform.RewriteDataflowReshape()(fused)
    calls = _calls(final["main"])
    shapes = {name: arrays for name in calls.values() if (arrays := _arguments(final[name]))}
    steps: tuple[Step, ...] = ()
    if not _has_control_flow(final):
        operators = dict(zip(_calls(fused["main"]), _operators(_groups(parts)), strict=True))
        steps = tuple(_step(name, final[name], operators[place], shapes.get(name)) for place, name in calls.items())
    return FusedModule(transform.DeadCodeElimination(["main"])(final), steps, shapes)


def functions(module: Any) -> Any:
    """Returns a module of the fused functions alone, each exported under its name."""
    return tvm.IRModule(
        {
            name.name_hint: function.with_attr("global_symbol", name.name_hint)
            for name, function in module.functions_items()
            if isinstance(function, tirx.PrimFunc)
        }
    )


def callee(value: Any) -> Any:
    """Returns the fused function that an expression calls, or None if it is no such call."""
    if isinstance(value, relax.Call) and getattr(value.op, "name", "").startswith("relax.call_tir"):
        return value.args[0]
    return None


def fixed_array(shape: Any, dtype: Any) -> ArrayType | None:
    if shape is None or not all(isinstance(size, tirx.IntImm) for size in shape):
        return None
    return ArrayType(tuple(int(size) for size in shape), str(dtype))


def _lowering(target: Any) -> list[Any]:
    # With the channels innermost, one vector holds neighbouring outputs of any convolution, however small the image.
    layout = [transform.ConvertLayout({"relax.nn.conv2d": ["NHWC", "HWIO"]})] if target.kind.name == "llvm" else []
    return [
        transform.ConvertToDataflow(),
        transform.CanonicalizeBindings(),
        *layout,
        relax.backend.DispatchSampling(),
        relax.backend.DispatchSortScan(),
        transform.LegalizeOps(),
        transform.AnnotateTIROpPattern(),
        transform.FoldConstant(),
        transform.DeadCodeElimination(["main"]),
    ]


def _calls(function: Any) -> dict[int, str]:
    """Returns the function that each binding calls, by the binding's place."""
    called = (callee(binding.value) for binding in bindings(function))
    return {place: name.name_hint for place, name in enumerate(called) if name is not None}


def _has_control_flow(module: Any) -> bool:
    return any(
        isinstance(binding.value, relax.If) or isinstance(getattr(binding.value, "op", None), relax.GlobalVar)
        for binding in bindings(module["main"])
    )


def _groups(module: Any) -> list[list[_UnfusedCall]]:
    """Returns the parts of each fused function, in the order of the calls.

    Fusion forgets the variables' names, and shares one function among equal layers. So it is run again here on a copy
    in which each call has a callee of its own.
    """
    parts: dict[str, _UnfusedCall] = {}
    flops = {name: _flops(module[name]) for name in set(_calls(module["main"]).values())}

    @relax.expr_functor.mutator
    class Splitter(relax.PyExprMutator):  # type: ignore[misc]
        def visit_var_binding_(self, binding: Any) -> None:
            call = binding.value
            if (shared := callee(call)) is not None:
                own = self.builder_.add_func(module[shared].with_attr("part", len(parts)), f"part{len(parts)}")
                parts[own.name_hint] = _UnfusedCall(origins.operator(binding.var), flops[shared.name_hint])
                call = relax.Call(call.op, [own, *call.args[1:]], call.attrs, call.ty_args)
            self.builder_.emit_normalized(relax.VarBinding(binding.var, self.builder_.normalize(call)))

    splitter = Splitter()
    main = splitter.visit_expr(module["main"])
    copy = splitter.builder_.get()
    copy["main"] = main
    grouped = transform.FuseOps()(copy)
    groups = []
    for binding in bindings(grouped["main"]):
        if (single := callee(binding.value)) is not None:
            groups.append([parts[single.name_hint]])
        elif isinstance(group := getattr(binding.value, "op", None), relax.GlobalVar):
            groups.append([parts[name] for name in _calls(grouped[group]).values()])
    return groups


def _operators(groups: list[list[_UnfusedCall]]) -> list[tuple[int, ...]]:
    """Gives each operator to the function that holds its heaviest part, and to those that hold no other's.

    Otherwise a layer that has taken in the next one's dequantisation could have all its time booked to that one.
    """
    heaviest: dict[int | None, _UnfusedCall] = {}
    for part in sorted((part for group in groups for part in group), key=lambda part: part.flops):
        heaviest[part.operator] = part
    found = []
    for group in groups:
        known = [part for part in group if part.operator is not None]
        chosen = [part for part in known if heaviest[part.operator] is part] or known
        found.append(tuple(sorted({part.operator for part in chosen if part.operator is not None})))
    return found


def _flops(function: Any) -> float:
    return float(s_tir.analysis.estimate_tir_flops(tvm.IRModule({"main": function})))


def _arguments(function: Any) -> tuple[ArrayType, ...] | None:
    arrays = [fixed_array(getattr(each.ty, "shape", None), getattr(each.ty, "dtype", None)) for each in function.params]
    return None if None in arrays else tuple(array for array in arrays if array)


def _step(name: str, function: Any, operators: tuple[int, ...], arguments: tuple[ArrayType, ...] | None) -> Step:
    if arguments is None:
        return Step(name, kind_of(name), operators)
    *read, written = (array.size_bytes for array in arguments)
    return Step(
        name, kind_of(name), operators, flops=int(_flops(function)), input_bytes=sum(read), output_bytes=written
    )
