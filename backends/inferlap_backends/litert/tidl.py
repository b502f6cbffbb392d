"""Reads the figures that Texas Instruments' builds of the interpreter keep for the last inference."""

import re
from collections.abc import Mapping

from inferlap.backend import Metric

_START = re.compile(r"(ts|ddr):(\w+)_start")


def tidl_metrics(readings: Mapping[str, int]) -> list[Metric]:
    """Returns a metric for each pair such as `ts:subgraph_0_proc_start` and `_end` (ns), or `ddr:read_start` and
    `_end`.
    """
    metrics = []
    for match in filter(None, map(_START.fullmatch, readings)):
        kind, name = match.groups()
        start, end = readings[match[0]], readings.get(f"{kind}:{name}_end")
        # A counter that is not kept stays 0, and one that wrapped runs backwards.
        if not end or end < start:
            continue
        if kind == "ts":
            metrics.append(Metric(f"tidl_{name}_us", (end - start) / 1000, "us"))
        else:
            metrics.append(Metric(f"tidl_ddr_{name}_bytes", end - start, "bytes"))
    return metrics
