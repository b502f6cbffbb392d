"""Works out the TVM target that a case is compiled for."""

from typing import Any

from tvm.target import Target, codegen, list_tags

from inferlap.backend import ModelError, Setup
from inferlap_backends.common import blamed
from inferlap_backends.tvm import devices, opencl_device

# TVM's default. Devices report more, but only kernels that use few registers can reach it.
_MOST_WORK_ITEMS = 256


def through_pyopencl(setup: Setup) -> bool:
    """Whether inferlap launches the case's kernels itself, and not TVM's runtime."""
    return setup.device == "opencl" and not setup.options["rpc"]


def target(setup: Setup) -> Any:
    """Returns the target for the case's device, with the CPU that drives it as its host."""
    host = _cpu(setup)
    if devices.KINDS[setup.device] == "cpu":
        return host
    if not through_pyopencl(setup):
        return Target.from_device(devices.find(setup).device).with_host(host)
    device = opencl_device.choose(setup)
    work_items = min(device.max_work_group_size, _MOST_WORK_ITEMS)
    return Target({"kind": "opencl", "max_num_threads": work_items, "max_threads_per_block": work_items}, host)


def describe(target: Any) -> str:
    """Returns the target's short name for `ran_on`."""
    if target.kind.name == "llvm":
        return str(target.attrs.get("mcpu") or f"generic {target.attrs['mtriple']}")
    return str(target.attrs.get("arch") or target.kind.name)


def _cpu(setup: Setup) -> Any:
    given = setup.options["target"]
    triple = codegen.llvm_get_system_triple()
    if given is None:
        # A board may lack this node's vector instructions.
        own = {} if setup.options["rpc"] else {"mcpu": codegen.llvm_get_system_cpu()}
        return Target({"kind": "llvm", "mtriple": triple, **own})
    advice = "Give a triple such as aarch64-linux-gnu, a tag such as raspberry-pi/4b-aarch64, or a mapping."
    with blamed(f"backend.target={given} is not a CPU that TVM knows", advice=advice):
        if isinstance(given, str):
            attributes = dict(Target(given).export()) if given in list_tags() else {"mtriple": given}
        else:
            attributes = dict(given)
        found = Target({"kind": "llvm", "mtriple": triple, **attributes})
        if found.kind.name != "llvm":
            raise ModelError(f"backend.target={given} is not a CPU. The key `device` chooses the accelerator.")
        codegen.llvm_get_vector_width(found)  # The first call that makes LLVM look at the triple.
        # LLVM only logs a name that it does not know, and then compiles for a generic CPU.
        if (cpu := found.attrs.get("mcpu")) and not codegen.llvm_is_valid_cpu(cpu, found.attrs["mtriple"]):
            raise ModelError(f"backend.target names the CPU {cpu}, which LLVM lacks for {found.attrs['mtriple']}.")
    return found
