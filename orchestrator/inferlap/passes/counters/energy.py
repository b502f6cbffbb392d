"""The event `energy`: the joules of one inference and the watts, above idle, or the reason why there are none."""

from collections.abc import Iterator, Sequence

from inferlap.counters.causes import Uncountable
from inferlap.counters.energy import EVENT, NO_SENSOR, SensorSurvey, survey
from inferlap.counters.energy.sensor import EnergySensor
from inferlap.counters.energy.trace import EnergyTrace, EnergyUse, energy_use
from inferlap.errors import Unsupported
from inferlap.job import COUNTERS
from inferlap.measuring.cases import PreparedCase
from inferlap.measuring.passes import Findings
from inferlap.passes.counters.sampling import TraceEnergy
from inferlap.store.tables import CounterRow, MetricRow
from inferlap.target.trial.reports import EndReport

_UNIT = "J"
_LEAST_RISE = 0.01
"""A rise under this share of the idle power is within the error of that power."""
_DOUBT = 0.05
"""From this share on, a disturbance comes with a warning."""


def measure(prepared: PreparedCase, variant: str) -> Findings:
    """Tries the machine's sensors, best first, until one gives a figure."""
    try:
        found = _survey(prepared)
    except Unsupported as error:
        return _nothing(str(error))
    reasons = []
    for sensors in found.choices():
        try:
            return _measured(prepared, variant, sensors)
        except Uncountable as error:
            reasons.append(str(error))
    return _nothing(" ".join(dict.fromkeys([*reasons, *found.obstacles])) or NO_SENSOR)


def _survey(prepared: PreparedCase) -> SensorSurvey:
    return prepared.target.ask(survey, prepared.case.device not in ("cpu", "gpu_hidden"), prepared.case.env)


def _measured(prepared: PreparedCase, variant: str, sensors: Sequence[EnergySensor]) -> Findings:
    trial = prepared.run(COUNTERS, TraceEnergy, sensors, variant=variant)
    if fault := trial.fault:
        raise Uncountable(str(fault) if fault.status == "unsupported" else f"The energy trial failed. {fault}")
    trace: EnergyTrace = trial.turns[0].value
    use = energy_use([channel for sensor in sensors for channel in sensor.channels], trace)
    _check(sensors, trace, use, _survey(prepared))
    note = f"From {'; and '.join(map(str, sensors))}."
    provider = " and ".join(sensor.provider for sensor in sensors)
    rows = [
        CounterRow(event=EVENT, value=use.joules, unit=_UNIT, provider=provider, wall_ns=1e9 / use.inferences_per_s),
        MetricRow(name="power_w", value=use.watts, unit="W", note=f"Above idle. {note}"),
        MetricRow(name="idle_power_w", value=use.idle_watts, unit="W", note=note),
    ]
    doubts = " ".join(_doubts(sensors, trace, use, trial.required(EndReport).ran.accelerator))
    return Findings(rows, {EVENT: doubts} if doubts else {}, {"energy_j": use.joules})


def _check(sensors: Sequence[EnergySensor], trace: EnergyTrace, use: EnergyUse, now: SensorSurvey) -> None:
    """Raises `Uncountable` where the figure would be wrong."""
    names = " and ".join(sensor.name for sensor in sensors)
    if not {sensor.name for sensor in sensors} <= {sensor.name for sensor in now.sensors}:
        raise Uncountable(" ".join([f"During the trial, {names} could no longer be used.", *now.obstacles]))
    if any(not readings or readings[-1][0] < sum(trace.idle[1]) / 2 for readings in trace.readings):
        raise Uncountable(f"The readings of {names} broke off. Check its driver with `dmesg`.")
    if (watts := use.watts + use.idle_watts) < max(sensor.least_watts for sensor in sensors):
        raise Uncountable(
            f"Under load, {names} reads {watts:.2g} W, so its driver does not use the kernel's units. "
            "Measure on another device."
        )
    if use.watts <= max(use.drift_watts, _LEAST_RISE * use.idle_watts):
        raise Uncountable(
            f"By {names}, the model adds {use.watts:.2g} W, which cannot be told from the idle {use.idle_watts:.3g} W. "
            "Stop other work, or use a sensor that covers the processor."
        )


def _doubts(sensors: Sequence[EnergySensor], trace: EnergyTrace, use: EnergyUse, accelerator: bool) -> Iterator[str]:
    if (share := use.drift_watts / 2 / use.watts) > _DOUBT:
        yield (
            f"The idle power moved by {use.drift_watts:.2g} W during the trial, so the energy may be off by "
            f"{share:.0%}. Stop other work, and let the device cool."
        )
    if trace.preempted_share > _DOUBT:
        yield "Other work shared the model's cores. It counts as idle, so the energy may be too low. Stop it."
    if accelerator and all(sensor.scope in ("processor", "rails") for sensor in sensors):
        yield f"The energy is from {sensors[0]}. It may leave out the accelerator."


def _nothing(reason: str) -> Findings:
    return Findings([CounterRow(event=EVENT, unit=_UNIT, reason=reason)], {EVENT: reason})
