"""Which row of `ops` and `counters` a runtime's step belongs to."""

from collections.abc import Sequence
from itertools import count

from inferlap.backend import Step
from inferlap.graph import Graph

NOT_RUN = "It did not run: the runtime removed it, computed it at load, or took another branch."


def op_indices(steps: Sequence[Step], graph: Graph | None) -> list[int]:
    """For each step: the operator with the most work among those that it stands for, or a new index after the last.

    Several steps can share an index; their figures add up.
    """
    operators = graph.operators if graph else ()
    added = count(len(operators))

    def work(index: int) -> tuple[int, int]:
        return operators[index].macs or 0, operators[index].flops or 0

    return [max(step.operators, key=work) if graph and step.operators else next(added) for step in steps]
