"""Compiles a model file into a folder that a trial can load."""

import hashlib
import os
import shutil
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import tvm
from tvm import relax, tirx
from tvm.support import cc

from inferlap.backend import Setup, Unsupported
from inferlap.graph import InputRequest, InputSpec
from inferlap_backends.common import blamed
from inferlap_backends.tvm import opencl_device
from inferlap_backends.tvm.compiler import frontends, fusion, opencl, origins, schedule, targets
from inferlap_backends.tvm.formats import LIBRARY
from inferlap_backends.tvm.manifest import FUNCTIONS, MODEL, BuildManifest


def build_key(setup: Setup) -> str:
    """Returns all that the compiled code depends on. The same code serves every thread count and input value."""
    if setup.format == LIBRARY.name:
        return ""
    request = setup.request
    given = InputRequest(request.inputs).shapes([InputSpec(name, "float32", None) for name in request.inputs])
    shapes = sorted(given.items()), sorted(request.dims.items()), request.batch, request.signature, request.step
    device = opencl.identity(opencl_device.choose(setup)) if targets.through_pyopencl(setup) else None
    linking = bool(setup.options["rpc"]), setup.options["cross_compiler"]
    return repr((tvm.__version__, _pipeline_version(), str(targets.target(setup)), device, linking, shapes))


def build(setup: Setup, folder: Path) -> None:
    """Imports, fuses, schedules and compiles the model, and saves its code and manifest in the folder."""
    if setup.format == LIBRARY.name:
        return
    target = targets.target(setup)
    linker = None if targets.through_pyopencl(setup) else _linker(setup)
    if target.kind.name == "cuda":
        _choose_cuda_compiler()
    imported = frontends.read(setup)
    warnings = _warnings(setup, imported.module)
    with blamed(f"TVM cannot compile {setup.path.name}"), target:
        fused = fusion.fuse(imported.module, target)
        module = schedule.apply(fused.module, target)
        code = targets.describe(target)
        manifest = BuildManifest(imported.inputs, imported.outputs, fused.steps, fused.arguments, code, warnings)
        if targets.through_pyopencl(setup):
            manifest = replace(manifest, plan=opencl.build(module, target, opencl_device.choose(setup), folder))
        else:
            _export(tvm.compile(module, target, relax_pipeline=_to_bytecode(target)), folder / MODEL, linker)
            if setup.options["rpc"] and fused.steps:
                _export(tirx.build(fusion.functions(module), target), folder / FUNCTIONS, linker)
    manifest.save(folder)


def _warnings(setup: Setup, module: Any) -> dict[str, str]:
    warnings = {"untuned": "The loops were scheduled by rule, with no search. A tuned library (.so) can be faster."}
    operators = {getattr(getattr(each.value, "op", None), "name", None) for each in origins.bindings(module["main"])}
    if "relax.dequantize" in operators:
        warnings["float_kernels"] = "TVM computes the quantised layers in float32, so this is not their integer speed."
    if setup.options["rpc"] and setup.options["target"] is None:
        warnings["generic_target"] = "The code uses none of the board's newer instructions. Set backend.target."
    return warnings


def _to_bytecode(target: Any) -> Any:
    """Returns the end of TVM's pipeline. Its start would look for views again, and drop calls in the manifest."""
    passes = relax.transform.ToNonDataflow(), relax.transform.RemovePurityChecking(), relax.transform.CallTIRRewrite()
    return tvm.transform.Sequential([*passes, *relax.backend.cpu_generic.finalize_passes(target)])


def _pipeline_version() -> str:
    """Returns a hash of the compiler's own source, so that no change to it can be served an older build."""
    package = Path(__file__).parent.parent
    sources = [*sorted(package.glob("compiler/*.py")), package / "manifest.py", package.parent / "pt2/reader.py"]
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()


def _linker(setup: Setup) -> str | None:
    """Returns the C++ compiler that links the library, or None to leave the linking to the board."""
    if named := setup.options["cross_compiler"]:
        if found := shutil.which(named):
            return str(found)
        raise Unsupported(f"backend.cross_compiler={named} is not a program on this node.")
    if setup.options["rpc"]:
        return None
    if found := cc.get_cc():
        return str(found)
    raise Unsupported("TVM needs a C++ compiler to link a model. Install g++ or clang, or name one in CXX.")


def _choose_cuda_compiler() -> None:
    """Has TVM use nvcc where NVRTC is missing. By itself it would try only NVRTC."""
    if find_spec("cuda") and find_spec("cuda.bindings"):
        return
    if not shutil.which("nvcc"):
        raise Unsupported("TVM needs a CUDA compiler. Put nvcc on PATH, or: pip install 'cuda-bindings[all]'")
    os.environ.setdefault("TVM_CUDA_COMPILE_MODE", "nvcc")


def _export(library: Any, stem: Path, linker: str | None) -> None:
    if linker is None:
        library.export_library(str(stem.with_suffix(".tar")))
    else:
        library.export_library(str(stem.with_suffix(".so")), cc=linker)
