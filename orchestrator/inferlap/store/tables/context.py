"""Figures that fit no other table, and the machines that measured."""

from dataclasses import dataclass

from inferlap.store.tables.base import CaseRow, Row, column


@dataclass(frozen=True, kw_only=True)
class MetricRow(CaseRow):
    """A row per other figure of a case."""

    table = "metrics"

    kind: str | None = column("The pass that measured it.")
    counter_set: str | None = column("For `counters`, the set.")
    name: str | None = column("The figure.")
    value: float | None = column("Its value.")
    unit: str | None = column("Its unit.")
    note: str | None = column("How to read it, or why it is null.")


@dataclass(frozen=True, kw_only=True)
class HostRow(Row):
    """A row per node."""

    table = "hosts"

    host_kind: str | None = column("Equal for hosts with the same hardware.")
    target: str | None = column("For a board or a phone, the address by which it was reached.")
    cpu_model: str | None = column("The processor's name.")
    arch: str | None = column("Its architecture.")
    labels: str | None = column("The user's labels, as JSON.")
    cpus: list[int] | None = column("The logical cores that inferlap may use.")
    physical_cores: int | None = column("The machine's physical cores.")
    cpu_quota: float | None = column("How many cores' worth of time a container's quota allows; null without one.")
    max_mhz: float | None = column("The highest clock.")
    memory_bytes: int | None = column("Main memory.")
    l1d_bytes: int | None = column("The fastest core's level 1 data cache.")
    l2_bytes: int | None = column("Its level 2 cache.")
    l3_bytes: int | None = column("Its level 3 cache.")
    cache_line_bytes: int | None = column("The size of a cache line.")
    governor: str | None = column("The frequency governor.")
    kernel: str | None = column("The operating system's release.")
    virtualisation: str | None = column("The hypervisor or container, or `none`.")
    devices: list[str] | None = column("The GPUs and OpenCL drivers found.")
    versions: str | None = column("Python, inferlap and the runtimes, as JSON.")
