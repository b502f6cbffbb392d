"""Finds out which delegate took which part of the model."""

from collections.abc import Sequence
from pathlib import Path

from inferlap.backend import Ran, Setup
from inferlap_backends.common import few_operators
from inferlap_backends.litert.internals import XNNPACK, PlanNode
from inferlap_backends.litert.model import LoadedModel

CPU = "CPU"


def placement(model: LoadedModel, setup: Setup, runtime_version: str) -> Ran:
    """Reports what ran the model, and the share of its operators that the chosen delegate took."""
    subgraphs = model.function.subgraphs
    entries = {0, *model.function.entries.values()}
    bodies = [node for index, each in enumerate(subgraphs) if index not in entries for node in each.plan()]
    return placed(model.plan(), bodies, setup.options["delegate"], setup.options["xnnpack"], runtime_version)


def placed(
    plan: Sequence[PlanNode],
    bodies: Sequence[PlanNode],
    external: Path | str | None,
    xnnpack: bool,
    runtime_version: str,
) -> Ran:
    """The same, from the nodes of the function that runs, and those inside its control flow."""
    if not external and not xnnpack:
        return Ran(runtime_version, CPU)
    names = dict.fromkeys(node.delegate or CPU for node in sorted([*plan, *bodies], key=_rank))

    def asked_for(nodes: Sequence[PlanNode]) -> list[PlanNode]:
        return [node for node in nodes if node.delegate and node.external == bool(external)]

    partitions = asked_for(plan)
    taken, total = _count(partitions), _count(plan)
    name = Path(external).name if external else XNNPACK
    return Ran(
        runtime_version,
        "+".join(names) or CPU,
        accelerator=bool(external and partitions),
        delegated_share=taken / total if total else None,
        partitions=len(partitions),
        warnings=few_operators(name, taken, total, _count(asked_for(bodies))),
    )


def _rank(node: PlanNode) -> tuple[bool, bool]:
    return not node.external, not node.delegate


def _count(nodes: Sequence[PlanNode]) -> int:
    return len({operator for node in nodes for operator in node.operators})
