"""Builds the tables of `show --ops`, which tell where a case's time and memory go."""

from collections import Counter
from collections.abc import Iterator, Sequence

from inferlap.analysis.roofline import INTEGER_SPEED_UP
from inferlap.report import text
from inferlap.report.reading.profiles import LEVEL_PREFIX, StoredProfile, macs_of, time_of
from inferlap.report.table import TextTable
from inferlap.report.tables.blocks import block_tables
from inferlap.report.tables.kernels import kernel_table
from inferlap.store.tables import MetricRow, OpRow

_NAME_LENGTH = 64


def operator_tables(profile: StoredProfile, top: int | None) -> Iterator[TextTable]:
    """Yields each table for which the case has data. `top` limits those that have a row per operator or kernel."""
    if profile.slowest:
        yield from block_tables(profile.ops, top) if profile.case.row.tokens_per_s else ()
        yield _slowest(profile, top)
    elif not profile.kernels:
        yield TextTable(notes=[f"No operator times: {_why_empty(profile)}"])
    if profile.ops:
        yield _by_type(profile)
    if len({op.ran_on for op in profile.ops} - {None}) > 1:
        yield _by_place(profile)
    if any(op.live_bytes is not None for op in profile.ops):
        yield _memory(profile, top)
    if profile.kernels:
        yield kernel_table("OpenCL kernels", profile.kernels, top)
    if others := [each for each in profile.metrics if not _told_in_words(each)]:
        rows = [[each.name or "", text.amount(each.value, each.unit), each.note or ""] for each in others]
        yield TextTable("Other figures", ["figure", "value", "note"], rows, tail=True).without_empty_columns()


def layer_words(output_shape: Sequence[int] | None, kernel_size: Sequence[int] | None, groups: int | None) -> str:
    """Describes a layer, as in `3×3 in 32 groups → 1×32×56×56`."""
    parts = (
        kernel_size and "×".join(map(str, kernel_size)),
        groups and groups > 1 and f"in {groups} groups",
        output_shape and f"→ {'×'.join(map(str, output_shape))}",
    )
    return " ".join(str(part) for part in parts if part)


def arithmetic(integer: bool | None) -> str:
    """Names the kind of kernel that ran, if that is known."""
    return "" if integer is None else "integer" if integer else "float"


def _told_in_words(metric: MetricRow) -> bool:
    return metric.value is not None and (metric.name or "").startswith(("ops_", "roof_", LEVEL_PREFIX))


def _why_empty(profile: StoredProfile) -> str:
    row = profile.case.row
    reasons = [*(op.reason for op in profile.ops), *(each.error for each in profile.ops_trials)]
    if reason := next(filter(None, reasons), None):
        return reason
    if row.status != "ok":
        return f"the case's status is {row.status}."
    if row.source == "imported":
        return "the row was imported, and its log has none."
    return "the ops pass did not run. Run the sweep again with profile=true and the same out=, which adds only that."


def _slowest(profile: StoredProfile, top: int | None) -> TextTable:
    shown = profile.slowest[:top]
    has_integers = any(op.integer and op.macs for op in profile.ops)
    rows = [
        [
            text.number(op.op_index),
            profile.type_of(op),
            text.duration(op.time_us),
            text.percent(profile.share(op.time_us)),
            text.quantity(macs_of(profile.step_of(op))),
            text.percent(op.roof_share),
            op.bound or "",
            arithmetic(op.integer) if has_integers else "",
            layer_words(op.output_shape, op.kernel_size, op.groups),
            op.module or op.name or "",
        ]
        for op in shown
    ]
    notes = [_sum_note(profile), *_untimed_notes(profile.ops)]
    if any(len(profile.step_of(op)) > 1 for op in shown):
        notes.append("+N: the time and the MACs include N more operators that the runtime fused into this one.")
    flops_per_s, bytes_per_s = profile.metric("roof_flops_per_s"), profile.metric("roof_bytes_per_s")
    if flops_per_s and bytes_per_s and any(op.roof_share is not None for op in shown):
        notes.append(
            f"roof: the least time that {text.quantity(flops_per_s, 'FLOP/s')} and the memory allow, as a share of "
            f"the time taken. Main memory gives {text.quantity(bytes_per_s, 'B/s')}, and the caches more. "
            "Float operators only."
        )
        if any(op.roof_share and not op.bound for op in shown):
            notes.append("A share with no bound is past the roof: less work was done than counted, or the roof is low.")
        notes += profile.roof_notes
    if any(op.bound and op.roof_share is None for op in shown):
        notes.append(
            f"The peak rate of integers is not measured. Their bound takes it as {INTEGER_SPEED_UP} times float32's, "
            "and they get no share of a roof."
        )
    headers = ["op", "type", "time", "share", "MACs", "roof", "bound", "kernel", "layer", "name"]
    title = f"Slowest operators, {len(shown)} of {len(profile.slowest)}"
    table = TextTable(title, headers, rows, keys=2, tail=True, elastic="name", notes=notes)
    return table.with_short("name", _NAME_LENGTH).without_empty_columns()


def _sum_note(profile: StoredProfile) -> str:
    note = f"The operators sum to {text.duration(profile.sum_us)}"
    if not (plain_us := profile.metric("ops_plain_us")):
        return f"{note}."
    ratio = text.times(profile.sum_us / plain_us)
    return f"{note}: {ratio} the plain time of {text.duration(plain_us)}, from the same process."


def _untimed_notes(ops: Sequence[OpRow]) -> Iterator[str]:
    reasons = Counter(op.reason for op in ops if op.time_us is None and op.fused_into is None and op.reason)
    for reason, count in reasons.items():
        yield f"{text.counted(count, 'operator')} without a time: {reason}"


def _totals(profile: StoredProfile, ops: Sequence[OpRow]) -> list[str]:
    time_us, macs = time_of(ops), macs_of(ops)
    partial = macs is not None and any(op.macs is None for op in ops) and profile.case.row.macs_lower_bound
    return [
        text.number(len(ops)),
        text.duration(time_us),
        text.percent(profile.share(time_us)),
        text.Figure(f"≥ {text.quantity(macs)}", macs) if partial else text.quantity(macs),
    ]


def _by_type(profile: StoredProfile) -> TextTable:
    rows = [[name, *_totals(profile, ops)] for name, ops in (*profile.by_type.items(), ("all", profile.ops))]
    notes = []
    if profile.case.row.macs_lower_bound:
        unknown = ", ".join(name for name, ops in profile.by_type.items() if any(op.macs is None for op in ops))
        notes.append(f"The total of MACs is a lower bound: it lacks {unknown or 'some operators'}.")
    if any(op.fused_into is not None for op in profile.ops) and profile.slowest:
        notes.append("The time of a fused operator counts with the one that holds it.")
    headers = ["type", "count", "time", "share", "MACs"]
    return TextTable("By type", headers, rows, notes=notes, tones={len(rows) - 1: "total"}).without_empty_columns()


def _by_place(profile: StoredProfile) -> TextTable:
    rows = []
    for place in dict.fromkeys(op.ran_on for op in profile.ops if op.ran_on):
        ops = [op for op in profile.ops if op.ran_on == place]
        types = ", ".join(f"{count} {name}" for name, count in Counter(op.op_type for op in ops).most_common())
        rows.append([place, *_totals(profile, ops), types])
    row = profile.case.row
    notes = []
    if row.delegated_share is not None and row.delegated_share < 1:
        parts = f" in {text.counted(row.partitions, 'partition')}" if row.partitions else ""
        notes.append(
            f"The delegate took {row.delegated_share:.0%} of the operators{parts}, and left the rest to the CPU."
        )
    headers = ["ran on", "count", "time", "share", "MACs", "types"]
    return TextTable("Where the operators ran", headers, rows, tail=True, notes=notes).without_empty_columns()


def _memory(profile: StoredProfile, top: int | None) -> TextTable:
    def held(op: OpRow) -> int:
        return (op.live_bytes or 0) + (op.weight_bytes or 0) + (op.scratch_bytes or 0)

    shown = sorted(profile.ops, key=held, reverse=True)[:top]
    rows = [
        [
            text.number(op.op_index),
            op.op_type or "",
            *map(text.size, (op.live_bytes, op.weight_bytes, op.scratch_bytes, op.dram_bytes)),
            op.memory_level or "",
        ]
        for op in shown
    ]
    levels = ", ".join(f"{name} {text.size(size_bytes)}" for name, size_bytes in profile.levels.items())
    notes = [
        "Live and weights are the graph's needs, with no operator fused and no buffer shared.",
        "* Estimates, not measurements: the least traffic to main memory, and the smallest level that holds the "
        + (f"working set ({levels})." if levels else "working set."),
    ]
    headers = ["op", "type", "live", "weights", "scratch", "DRAM*", "level*"]
    title = f"Most memory, {len(shown)} of {len(profile.ops)}"
    return TextTable(title, headers, rows, keys=2, notes=notes).without_empty_columns()
