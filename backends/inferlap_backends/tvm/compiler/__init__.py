"""The build step: from a model file to a folder that a trial can load."""

import hashlib
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

import tvm
from tvm import relax, tirx
from tvm.support import cc

from inferlap.backend import Setup, Unsupported
from inferlap.graph import InputRequest, InputSpec
from inferlap_backends.tvm import opencl_device
from inferlap_backends.tvm.compiler import frontends, fusion, opencl, schedule, targets
from inferlap_backends.tvm.failures import blamed
from inferlap_backends.tvm.formats import LIBRARY
from inferlap_backends.tvm.manifest import FUNCTIONS, MODEL, Manifest


def build_key(setup: Setup) -> str:
    """The thread count and the inputs' values are left out, since the same code serves them all."""
    if setup.format == LIBRARY.name:
        return ""
    request = setup.request
    given = InputRequest(request.inputs).shapes([InputSpec(name, "float32", None) for name in request.inputs])
    shapes = sorted(given.items()), sorted(request.dims.items()), request.batch, request.signature, request.outputs
    device = opencl.identity(opencl_device.choose(setup)) if targets.through_pyopencl(setup) else None
    linking = bool(setup.options["rpc"]), setup.options["cross_compiler"]
    return repr((tvm.__version__, _pipeline_version(), str(targets.target(setup)), device, linking, shapes))


def build(setup: Setup, folder: Path) -> None:
    if setup.format == LIBRARY.name:
        return
    target = targets.target(setup)
    linker = None if targets.through_pyopencl(setup) else _linker(setup)
    imported = frontends.read(setup)
    with blamed(f"TVM cannot compile {setup.path.name}"), target:
        fused = fusion.fuse(imported.module, target)
        module = schedule.apply(fused.module, target)
        manifest = Manifest(imported.inputs, imported.outputs, fused.steps, fused.arguments, targets.describe(target))
        if targets.through_pyopencl(setup):
            manifest = replace(manifest, plan=opencl.build(module, target, opencl_device.choose(setup), folder))
        else:
            _export(tvm.compile(module, target, relax_pipeline=relax.get_pipeline("default")), folder / MODEL, linker)
            if setup.options["rpc"] and fused.steps:
                _export(tirx.build(fusion.functions(module), target), folder / FUNCTIONS, linker)
    manifest.save(folder)


def _pipeline_version() -> str:
    """Taken from the source, so that no change to it can be served an older build."""
    package = Path(__file__).parent.parent
    sources = [*sorted(package.glob("compiler/*.py")), package / "manifest.py", package / "pytorch.py"]
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()


def _linker(setup: Setup) -> str | None:
    """None leaves the linking to the board."""
    if named := setup.options["cross_compiler"]:
        if found := shutil.which(named):
            return str(found)
        raise Unsupported(f"backend.cross_compiler={named} is not a program on this node.")
    if setup.options["rpc"]:
        return None
    if found := cc.get_cc():
        return str(found)
    raise Unsupported("TVM needs a C++ compiler to link a model. Install g++ or clang, or name one in CXX.")


def _export(library: Any, stem: Path, linker: str | None) -> None:
    if linker is None:
        library.export_library(str(stem.with_suffix(".tar")))
    else:
        library.export_library(str(stem.with_suffix(".so")), cc=linker)
