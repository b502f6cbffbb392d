"""Operator times from ETDump, ExecuTorch's record of events.

The numbers are the slots of fields in its `devtools/etdump/etdump_schema_flatcc.fbs`. ExecuTorch's own reader imports
the exporter, and goes through JSON.
"""

from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from inferlap.backend import Profile, Profiler, Step, Unsupported
from inferlap.graph.files import mapped
from inferlap.graph.tflite.flatbuffer import FlatTable
from inferlap_backends.executorch.plan import MethodPlan

_SIZE_PREFIX_BYTES = 4


class DumpProfiler(Profiler):
    """Runs a method of a program that was loaded with ETDump on."""

    def __init__(self, program: Any, method: Any, plan: MethodPlan) -> None:
        if not program.has_etdump():
            raise Unsupported("this build of ExecuTorch has no event tracer")
        self._program, self._method, self._plan = program, method, plan

    def run(self) -> None:
        self._method.execute()

    def finish(self) -> Profile:
        with TemporaryDirectory() as folder:
            self._program.write_etdump_result_to_file(str(path := Path(folder, "events")))
            with mapped(path, "an ETDump") as content:
                blocks = FlatTable(content, _SIZE_PREFIX_BYTES).tables(1)
                runs = [self._times_ns(block) for block in blocks if block.text(0) == "Execute"]
        places = {key: place for place, key in enumerate(dict.fromkeys(key for run in runs for key in run))}
        times_ns = [{places[key]: max(0, ns) for key, ns in run.items()} for run in runs]
        return Profile([self._step(*key) for key in places], times_ns)

    def _times_ns(self, block: FlatTable) -> Counter[tuple[int, str]]:
        """One inference's times, by the instruction's place and the name of a delegate's operator within it."""
        times_ns: Counter[tuple[int, str]] = Counter()
        for event in filter(None, (each.table(0) for each in block.tables(3))):
            instruction, ns = event.number(2, "i"), event.number(7, "Q") - event.number(6, "Q")
            if event.text(0) in ("OPERATOR_CALL", "DELEGATE_CALL"):
                times_ns[instruction, ""] += ns
            # Only XNNPACK's events are known to be in nanoseconds, and not to overlap.
            elif (inner := event.text(4)) and self._plan.delegates.get(instruction) == "XnnpackBackend":
                times_ns[instruction, inner] += ns
                times_ns[instruction, ""] -= ns
        return times_ns

    def _step(self, instruction: int, inner: str) -> Step:
        if kernel := self._plan.kernels.get(instruction):
            op_type = kernel.rpartition("::")[2].partition(".")[0]
            return Step(f"{instruction}: {kernel}", op_type, ran_on="CPU kernels")
        delegate = self._plan.delegates[instruction]
        op_type = inner.partition(" (")[0].partition(" #")[0] or "delegate call"
        return Step(f"{instruction}: {inner or delegate}", op_type, ran_on=delegate)
