"""The ops pass: each operator's time beside its static figures, and what the profiling itself cost."""

from collections.abc import Mapping, Sequence
from typing import Any

from inferlap.backend import Option
from inferlap.job import OPS
from inferlap.measuring.cases import PreparedCase
from inferlap.measuring.loop import Loop
from inferlap.measuring.passes import CasePass, Findings

_TIMING_SHARE = 0.25
"""On a noisy machine the trial takes more turns, until it has run for this share of the case's earlier trials."""


class OpsPass(CasePass):
    """Runs one trial that alternates plain and profiled turns."""

    name = OPS
    rank = 10
    options = {  # noqa: RUF012
        "profile": Option(bool, True, "Whether to add the pass that measures operators and memory."),
        "memory": Option(Any, "host", "The levels that operators are fitted to: a `conf/memory` entry or a mapping."),
    }

    def planned(self, settings: Mapping[str, Any]) -> Sequence[str]:
        return [self.name] if settings["profile"] else []

    def measure_case(self, prepared: PreparedCase, variant: str | None, loop: Loop) -> Findings:
        from inferlap.passes.ops.program import ProfileOperators
        from inferlap.passes.ops.rows import findings

        patience_ns = _TIMING_SHARE * sum(trial.ran_ns or 0 for trial in prepared.trials)
        return findings(prepared, prepared.run(self.name, ProfileOperators, prepared.graph, type(loop), patience_ns))
