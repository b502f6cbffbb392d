"""Compiles a module to an OpenCL program and the list of launches that is one inference."""

from pathlib import Path
from typing import Any

import numpy as np
import tvm
from tvm import relax, tirx

from inferlap.backend import ModelError, Unsupported
from inferlap_backends.tvm.compiler import fusion
from inferlap_backends.tvm.compiler.origins import bindings
from inferlap_backends.tvm.manifest import OPENCL_BINARY, OPENCL_CONSTANTS, ArrayType, KernelLaunch, LaunchPlan
from inferlap_backends.tvm.opencl_device import cl
from inferlap_backends.tvm.opencl_program import OpenCLProgram


def identity(device: Any) -> tuple[str, ...]:
    """Returns all that a program binary depends on, apart from its source."""
    return device.platform.name, device.platform.version, device.name, device.driver_version


def build(module: Any, target: Any, device: Any, folder: Path) -> LaunchPlan:
    """Saves the program's binary and constants in the folder, and returns the plan of one inference."""
    source, hosts = _generate(fusion.functions(module), target)
    planner = _LaunchPlanner(hosts)
    plan = planner.plan(module["main"])
    if not plan.launches:
        raise Unsupported("The model launches no OpenCL kernel, so the device would have nothing to time.")
    np.savez(folder / OPENCL_CONSTANTS, **planner.constants)
    program = cl.Program(cl.Context([device]), source).build(cache_dir=False)
    # Some drivers finish compiling a kernel only at its first launch, and add the result to the binary.
    OpenCLProgram(program, plan, folder).run()
    (folder / OPENCL_BINARY).write_bytes(program.binaries[0])
    return plan


def _generate(functions: Any, target: Any) -> tuple[str, dict[str, Any]]:
    """Returns the kernels' source, and each fused function's host code at the last stage that shows its launches."""
    hosts: dict[str, Any] = {}
    if not functions.functions:
        return "", hosts

    @tvm.instrument.pass_instrument
    class Listener:
        def run_before_pass(self, module: Any, info: Any) -> None:
            if info.name == "tirx.MakePackedAPI":
                hosts.update({name.name_hint: function for name, function in module.functions_items()})

    with tvm.transform.PassContext(instruments=[Listener()]):
        library = tirx.build(functions, target)
    return "\n".join(each.inspect_source() for each in library.imports), hosts


class _LaunchPlanner:
    """Lists the launches, by following `main` as the virtual machine would but with buffers' numbers for values."""

    def __init__(self, hosts: dict[str, Any]) -> None:
        self.constants: dict[str, Any] = {}
        self._hosts = hosts
        self._sizes: list[int] = []
        self._launches: list[KernelLaunch] = []
        self._values: dict[Any, Any] = {}
        self._step = 0

    def plan(self, main: Any) -> LaunchPlan:
        for parameter in main.params:
            self._values[parameter] = self._allocate(parameter.ty)
        for binding in bindings(main):
            self._values[binding.var] = self._evaluate(binding.value)
        results = _listed(self._evaluate(main.body.body))
        arrays = map(_array, getattr(main.body.body.ty, "fields", [main.body.body.ty]))
        inputs = tuple(self._values[parameter] for parameter in main.params)
        return LaunchPlan(tuple(self._sizes), inputs, tuple(zip(results, arrays, strict=True)), tuple(self._launches))

    def _buffer(self, array: ArrayType) -> int:
        self._sizes.append(array.size_bytes)
        return len(self._sizes) - 1

    def _allocate(self, kind: Any) -> Any:
        if isinstance(kind, relax.TupleType):
            return [self._allocate(field) for field in kind.fields]
        return self._buffer(_array(kind))

    def _evaluate(self, value: Any) -> Any:
        if isinstance(value, relax.Var):
            return self._values[value]
        if isinstance(value, relax.Tuple):
            return [self._evaluate(field) for field in value.fields]
        if isinstance(value, relax.TupleGetItem):
            return self._evaluate(value.tuple_value)[value.index]
        if isinstance(value, tvm.ir.GenericConst):
            if value not in self._values:
                self._values[value] = self._allocate(value.ty)
                self.constants[str(self._values[value])] = value.value.numpy()
            return self._values[value]
        name = getattr(getattr(value, "op", None), "name", type(value).__name__)
        if name == "relax.reshape":
            return self._evaluate(value.args[0])
        if name == "relax.call_tir":
            return self._call(value)
        raise _not_fixed(f"it needs {name} at run time")

    def _call(self, call: Any) -> Any:
        host = self._hosts[call.args[0].name_hint]
        results = self._allocate(call.ty)
        self._follow(host.body, dict(zip(host.params, self._evaluate(call.args[1]) + _listed(results), strict=True)))
        self._step += 1
        return results

    def _follow(self, statement: Any, buffers: dict[Any, int]) -> None:
        if isinstance(statement, tirx.SeqStmt):
            for each in statement.seq:
                self._follow(each, buffers)
        elif isinstance(statement, tirx.AttrStmt):
            self._follow(statement.body, buffers)
        elif isinstance(statement, tirx.DeclBuffer):
            buffers[statement.buffer] = buffers[_pointee(statement.data)]
        elif isinstance(statement, tirx.AllocBuffer):
            buffers[statement.buffer] = self._buffer(_array(statement.buffer))
        elif isinstance(statement, tirx.Evaluate):
            if isinstance(statement.value, relax.Call):
                self._launches.append(self._launch(statement.value, buffers))
        else:
            raise _not_fixed("one of its operators decides on the host what to launch")

    def _launch(self, call: Any, buffers: dict[Any, int]) -> KernelLaunch:
        """Reads a call, whose arguments are the kernel's name, its buffers, and a size for each launch parameter."""
        name, *arguments = call.args
        tags = [str(tag) for tag in call.attrs.launch_params]
        count = len(arguments) - len(tags)
        sizes = {tag: int(size) for tag, size in zip(tags, arguments[count:], strict=True)}
        local = tuple(sizes.get(f"threadIdx.{axis}", 1) for axis in "xyz")
        whole = tuple(sizes.get(f"blockIdx.{axis}", 1) * size for axis, size in zip("xyz", local, strict=True))
        used = tuple(buffers[_pointee(each)] for each in arguments[:count])
        return KernelLaunch(self._step, str(name.value), used, whole, local)


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _pointee(pointer: Any) -> Any:
    return pointer.args[0] if isinstance(pointer, relax.Call) else pointer


def _array(described: Any) -> ArrayType:
    shape = getattr(described, "shape", None)
    array = fusion.fixed_array(getattr(shape, "values", shape), getattr(described, "dtype", None))
    if array is None:
        raise _not_fixed("one of its shapes depends on values")
    return array


def _not_fixed(reason: str) -> ModelError:
    return ModelError(f"On OpenCL a model must be a fixed list of kernels, but {reason}. Use device=cpu.")
