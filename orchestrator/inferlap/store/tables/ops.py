"""Why a model is that fast: its operators, and their kernels on a device."""

from dataclasses import dataclass

from inferlap.store.tables.base import CaseRow, column


@dataclass(frozen=True, kw_only=True)
class OpRow(CaseRow):
    """A row per operator of the model, then one per step that the runtime added."""

    table = "ops"

    op_index: int | None = column("The operator's place in the model; the runtime's own steps come after the last.")
    name: str | None = column("The node's name, or its first output's.")
    op_type: str | None = column("The kind of operator.")
    module: str | None = column("The PyTorch module that it was exported from, where the file tells.")
    output_shape: list[int] | None = column("The shape of its first output.")
    kernel_size: list[int] | None = column("A convolution's kernel.")
    groups: int | None = column("A convolution's groups. A depthwise one has one for each channel.")
    integer: bool | None = column("Whether the kernel that ran it computes in integers. Null where that is not known.")
    ran_on: str | None = column("The delegate, provider or device that ran it.")
    step: str | None = column("The runtime's name for the unit that it ran in.")
    fused_into: int | None = column("The operator whose `time_us` includes this one's.")
    time_us: float | None = column("Its time per inference.")
    first_us: float | None = column("Its time in the first profiled inference.")
    reason: str | None = column("Why `time_us` is null.")
    macs: int | None = column("Multiply-accumulates; null without a formula.")
    flops: int | None = column("Twice `macs`, plus the element-wise work.")
    weight_bytes: int | None = column("The constants that it reads.")
    input_bytes: int | None = column("The activations that it reads.")
    output_bytes: int | None = column("The activations that it writes.")
    scratch_bytes: int | None = column("The runtime's temporary tensors for it.")
    live_bytes: int | None = column("All activations that must exist while it runs.")
    memory_level: str | None = column("An estimate: the smallest level that holds its working set.")
    dram_bytes: int | None = column("An estimate: its least traffic to main memory.")
    intensity: float | None = column("FLOPs per byte read or written.")
    roof_share: float | None = column("Its share of the roof for its working set. Null for integer operators.")
    bound: str | None = column("`compute` or `memory`.")


@dataclass(frozen=True, kw_only=True)
class KernelRow(CaseRow):
    """A row per OpenCL kernel launch of one inference."""

    table = "kernels"

    launch: int | None = column("The launch's place in the inference, from 0.")
    op_index: int | None = column("The operator that launched it.")
    kernel: str | None = column("The kernel's name.")
    time_us: float | None = column("From start to end, by the device's events.")
    queue_delay_us: float | None = column("From being queued to its start.")
    global_size: list[int] | None = column("The global work size.")
    local_size: list[int] | None = column("The work-group size; null if the driver chose.")
