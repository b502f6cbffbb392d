"""What a case's row says about its baseline: the ratio, the verdict and the outputs."""

from typing import Any

from inferlap.analysis import verdict
from inferlap.measuring.passes import CaseGroup, Findings
from inferlap.measuring.series import CohortTiming, Series
from inferlap.target.trial.reports import EndReport

_COARSE_TYPES = ("float16", "bfloat16", "int8", "uint8", "int4", "uint4")
_EXACT_DEVICES = ("cpu", "gpu_hidden", "opencl")
"""The devices that are known to multiply float32 in all its bits."""


def needs_outputs(series: Series, timing: CohortTiming) -> bool:
    """Whether the case's outputs will be compared: under a gate, or with another case of the same model."""
    return timing.gate is not None or sum(_same_model(series, other) for other in timing.series) > 1


def against_baseline(series: Series, timing: CohortTiming, group: CaseGroup) -> Findings:
    """The case's columns and warnings from its ratio and from the output check."""
    ratio, outputs = _ratio(series, timing, group), _outputs(series, timing)
    return Findings(figures={**ratio.figures, **outputs.figures}, warnings={**ratio.warnings, **outputs.warnings})


def _ratio(series: Series, timing: CohortTiming, group: CaseGroup) -> Findings:
    baseline, case = timing.series[0], series.prepared.case
    if series.prepared.setup.backend().exclusive(case.device, case.options):
        return _unpaired("only one process can hold this device, so the case ran alone")
    if not group.loop.paired:
        return Findings()
    if group.why_no_baseline or not (ratio := timing.ratio(series)):
        return _unpaired(group.why_no_baseline or "the baseline, which is the first case, did not run")
    found: dict[str, Any] = {"baseline_id": baseline.prepared.case.case_id}
    if series is baseline:
        return Findings(figures=found | {"ratio": 1.0, "ratio_low": 1.0, "ratio_high": 1.0})
    found |= {"ratio": ratio.value, "ratio_low": ratio.low, "ratio_high": ratio.high}
    if timing.gate:
        found["verdict"], found["verdict_reason"] = verdict.judge(ratio.low, ratio.high, timing.gate.margin)
        if found["verdict"] == verdict.INCONCLUSIVE:
            found["verdict_reason"] += f" The timing {series.stop_reason}."
    return Findings(figures=found)


def _unpaired(why: str) -> Findings:
    return Findings(warnings={"unpaired": f"There is no ratio, because {why}."})


def _outputs(series: Series, timing: CohortTiming) -> Findings:
    """Compares with the first case of the same model that got the same values, or under a gate with the baseline."""
    from inferlap.passes.timing.output_check import FirstInference, difference, why_incomparable
    from inferlap.target.trial.outputs import FirstOutputs

    reported = {each: each.trials[0].report(FirstOutputs) for each in timing.series if not each.fault}
    firsts = {each: FirstInference(first, each.prepared.graph) for each, first in reported.items() if first}
    if series not in firsts:
        return Findings()
    if series is timing.series[0]:
        return Findings(figures={"output_error": 0.0})
    peers = timing.series[:1] if timing.gate else [each for each in timing.series if _same_model(each, series)]
    reasons = {
        each: why_incomparable(firsts[each], firsts[series]) if each in firsts else "the other case gave none"
        for each in peers
        if each is not series
    }
    if not (alike := [each for each, reason in reasons.items() if reason is None]):
        unchecked = f"The outputs were not compared with another case's, because {next(iter(reasons.values()))}."
        return Findings(warnings={"unchecked": unchecked})
    other = alike[0]
    if timing.series.index(other) > timing.series.index(series):
        return Findings()  # The later case is compared with this one.
    variants = other.prepared.case.model.bundle.sha256 != series.prepared.case.model.bundle.sha256
    found = difference(firsts[other], firsts[series], coarse=_is_coarse(series) or _is_coarse(other), variants=variants)
    if not found.matches and (random := _of_randomness(series) or _of_randomness(other)):
        return Findings(warnings=random)
    figures = {"output_error": found.largest, "outputs_match": found.matches}
    if found.matches or not _same_model(other, series):
        return Findings(figures=figures)
    by = "in size, or in where they are finite" if found.largest is None else f"by up to {found.largest:.3g}"
    warning = f"On the same inputs, the outputs differ from the baseline's {by}."
    return Findings(figures=figures, warnings={"outputs": warning})


def _of_randomness(series: Series) -> dict[str, str]:
    if not (graph := series.prepared.graph) or not graph.random_operators:
        return {}
    types = ", ".join(graph.random_operators)
    return {"unchecked": f"The model draws random numbers ({types}), so its outputs may differ, and are not checked."}


def _same_model(one: Series, other: Series) -> bool:
    """Whether the two have the same content, or one name in two formats, as a built-in model has."""
    a, b = one.prepared.case.model, other.prepared.case.model
    return a.bundle.sha256 == b.bundle.sha256 or (a.name == b.name and a.format != b.format)


def _is_coarse(series: Series) -> bool:
    """Whether the case computes in fewer bits than float32 has, by its tensors' types, its runtime or its device."""
    graph = series.prepared.graph
    narrow = graph is not None and any(tensor.dtype in _COARSE_TYPES for tensor in graph.tensors)
    reduced = series.trials[0].required(EndReport).ran.reduced_precision
    return narrow or reduced or series.prepared.case.device not in _EXACT_DEVICES
