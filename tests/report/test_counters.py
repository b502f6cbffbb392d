"""The table of event counts by operator."""

from inferlap.report.reading.cases import read_cases
from inferlap.report.tables.counters import counter_tables
from inferlap.store.encoding import from_rows
from inferlap.store.tables import CounterRow, OpRow, SummaryRow

COUNTS = {
    "PAPI_SP_OPS": (2100, 50, 2200),
    "perf::CYCLES": (1000, 0, 1250),
    "perf::INSTRUCTIONS": (3000, 100, 2500),
    "perf::STALLED-CYCLES-BACKEND": (250, 0, 500),
    "perf::CACHE-REFERENCES": (40, 10, 80),
    "perf::CACHE-MISSES": (4, 5, 4),
}
"""For operator 0, operator 2, and the whole model."""


def tables(*case_ids, by_operator=True):
    rows = {"summary": [], "ops": [], "counters": [], "metrics": []}
    for case in case_ids:
        rows["summary"].append(SummaryRow(case_id=case, model=case, macs=1000, flops=2060))
        rows["ops"] += [
            OpRow(case_id=case, op_index=0, name="dense", macs=1000, flops=2000),
            OpRow(case_id=case, op_index=1, name="relu", op_type="Relu", macs=0, flops=10, fused_into=0),
            OpRow(case_id=case, op_index=2, name="softmax", macs=0, flops=50),
        ]
        rows["counters"] += [
            CounterRow(case_id=case, event=event, op_index=index, value=value, wall_ns=9.0)
            for event, values in COUNTS.items()
            for index, value in zip((0, 2, None), values, strict=True)
            if by_operator or index is None
        ]
        rows["counters"] += [CounterRow(case_id=case, event=event, reason="No PMU.") for event in ("X", "Y")]
    rows["counters"].append(CounterRow(case_id=case_ids[0], event="Z", reason="Dead."))
    results = {name: from_rows(name, found) for name, found in rows.items()}
    return list(counter_tables(results, read_cases(results)))


def column(table, header):
    return [row[table.headers.index(header)].value for row in table.rows]


def test_sum_adds_the_operators_and_total_is_the_whole_model():
    table, _ = tables("a")
    assert [row[1] for row in table.rows] == ["dense", "relu", "softmax", "Sum", "Total"]
    assert column(table, "perf::INSTRUCTIONS") == [3000, None, 100, 3100, 2500]
    assert table.rows[1][2] == "Relu (in #0)"


def test_ratios_are_of_sums_and_never_divide_by_zero():
    table, _ = tables("a")
    assert column(table, "IPC") == [3, None, None, 3.1, 2]
    assert column(table, "backend stall %") == [25, None, None, 25, 40]
    assert column(table, "miss rate %") == [10, None, 50, 18, 5]


def test_measured_flops_stand_beside_the_analytic_ones():
    table, _ = tables("a")
    assert table.headers[-3:] == ["PAPI_SP_OPS", "FLOPs", "MACs"]
    assert column(table, "FLOPs") == [2000, 10, 50, 2060, 2060]


def test_each_reason_is_given_once_and_names_its_cases():
    *_, remarks = tables("a", "b")
    assert [note for note in remarks.notes[1:] if "above Total" not in note] == ["X, Y: No PMU.", "Z: Dead. (a)"]


def test_a_sum_well_above_the_total_is_pointed_out():
    _, remarks = tables("a")
    assert remarks.notes[-1].startswith("perf::INSTRUCTIONS, perf::CACHE-MISSES: Sum is over 10% above Total")


def test_counts_of_the_whole_model_alone_get_one_row():
    table, _ = tables("a", by_operator=False)
    assert [row[1] for row in table.rows] == ["Total"]
    assert column(table, "MACs") == [1000]
