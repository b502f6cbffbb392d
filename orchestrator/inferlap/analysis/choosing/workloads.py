"""Sorts rows of `summary` by workload: what the user cannot choose. The cases of one workload compete."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from inferlap.store.tables import SummaryRow

_Shape = tuple[int, ...]


class Workload(NamedTuple):
    """A host, the input's dimensions, and the other settings that decide what work is done, such as the phase."""

    sweep_id: str | None
    host: str | None
    inputs: tuple[_Shape, ...] | str | None
    """The shapes without the batch. Where they are not known, the model's name stands in."""
    batch: int | None
    """None if batches compete."""
    axes: tuple[tuple[str, str], ...]


def is_given(key: str) -> bool:
    """Tells whether a key of a sweep describes the work, and not the way in which it is done."""
    return (key.startswith("model.") and key != "model.name") or key in ("protocol", "protocol.rate_per_s")


def given_axes(axes: Mapping[str, str]) -> tuple[tuple[str, str], ...]:
    return tuple((key, value) for key, value in axes.items() if is_given(key))


def by_workload(rows: Iterable[SummaryRow], batches_compete: bool) -> dict[Workload, list[SummaryRow]]:
    """Groups the rows. A case that did not run has no shapes, so it joins one that was asked for the same inputs."""
    listed = [(row, _request(row, batches_compete)) for row in rows]
    own = [_workload(row, batches_compete) for row, _ in listed]
    ran = {request: workload for (row, request), workload in zip(listed, own, strict=True) if row.status == "ok"}
    groups: dict[Workload, list[SummaryRow]] = {}
    for (row, request), workload in zip(listed, own, strict=True):
        groups.setdefault(workload if row.status == "ok" else ran.get(request, workload), []).append(row)
    return groups


def _request(row: SummaryRow, batches_compete: bool) -> tuple[object, ...]:
    axes = json.loads(row.axes or "{}")
    return row.sweep_id, row.host, given_axes(axes), None if batches_compete else axes.get("batch")


def _workload(row: SummaryRow, batches_compete: bool) -> Workload:
    axes = given_axes(json.loads(row.axes or "{}"))
    batch = None if batches_compete else row.batch or 1
    if row.input_shapes is None:
        return Workload(row.sweep_id, row.host, row.model, batch, axes)
    # Exports of one model name their inputs and dimensions differently, and some drop one of several like inputs.
    shapes = dict.fromkeys(_in_any_layout(each, row.batch) for each in json.loads(row.input_shapes).values())
    others = tuple((key, value) for key, value in axes if not _is_size(key))
    return Workload(row.sweep_id, row.host, tuple(shapes), batch, others)


def _is_size(key: str) -> bool:
    return key.startswith("model.dims.") or (key.startswith("model.inputs.") and key.endswith(".shape"))


def _in_any_layout(shape: Sequence[int], batch: int | None) -> _Shape:
    """Drops the batch, and puts a picture's few channels last, so that NCHW and NHWC read alike."""
    sizes = tuple(shape[1:] if shape and shape[0] == (batch or 1) else shape)
    return (*sizes[1:], sizes[0]) if len(shape) == 4 and sizes[0] < sizes[-1] and sizes[0] <= 4 else sizes
