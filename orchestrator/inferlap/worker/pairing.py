"""What a case's row says about its baseline: the ratio, the verdict and the outputs."""

from dataclasses import replace

from inferlap.analysis import verdict
from inferlap.job import Case, Gate
from inferlap.store.tables import SummaryRow
from inferlap.worker.series import Series
from inferlap.worker.timing import Timing
from inferlap.worker.trial import outputs

_COARSE_TYPES = ("float16", "bfloat16", "int8", "uint8", "int4", "uint4")


def same_model(one: Case, other: Case) -> bool:
    """The same content, or one name in two formats, as a built-in model has."""
    a, b = one.model, other.model
    return a.bundle.sha256 == b.bundle.sha256 or (a.name == b.name and a.format != b.format)


def with_ratio(row: SummaryRow, series: Series, timing: Timing, gate: Gate | None) -> SummaryRow:
    baseline = timing.series[0]
    if series is baseline:
        return replace(row, baseline_id=row.case_id, ratio=1.0, ratio_low=1.0, ratio_high=1.0)
    if (ratio := timing.ratio(series)) is None:
        return row
    row = replace(
        row, baseline_id=baseline.bench.case.case_id, ratio=ratio.value, ratio_low=ratio.low, ratio_high=ratio.high
    )
    if gate is None:
        return row
    found, reason = verdict.judge(ratio.low, ratio.high, gate.margin)
    if found == verdict.INCONCLUSIVE:
        reason += f" The timing {series.stop_reason}."
    return replace(row, verdict=found, verdict_reason=reason)


def with_outputs(row: SummaryRow, series: Series, timing: Timing) -> tuple[SummaryRow, dict[str, str]]:
    """Against the baseline. Where that is another model or failed, against the first case of the same model."""
    if series.answer and series is timing.series[0]:
        return replace(row, output_error=0.0), {}
    earlier = [each for each in timing.series[: timing.series.index(series)] if each.answer and not each.fault]
    twins = [each for each in earlier if same_model(each.bench.case, series.bench.case)]
    for other in twins or earlier[:1]:
        coarse = _is_coarse(series) or _is_coarse(other)
        if series.answer and other.answer and (found := outputs.difference(other.answer, series.answer, coarse=coarse)):
            row = replace(row, output_error=found.largest, outputs_match=found.matches)
            if found.matches or not twins:
                return row, {}
            by = "in size, or in where they are finite" if found.largest is None else f"by up to {found.largest:.3g}"
            return row, {"outputs": f"On the same inputs, the outputs differ from the baseline's {by}."}
    return row, {}


def _is_coarse(series: Series) -> bool:
    """Quantised or half-precision values, or a GPU, which multiplies float32 in fewer bits."""
    graph = series.bench.graph
    narrow = graph is not None and any(tensor.dtype in _COARSE_TYPES for tensor in graph.tensors)
    return narrow or series.bench.case.device == "gpu"
