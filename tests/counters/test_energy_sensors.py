"""Which sensors are found in invented /sys trees, and what invented readings come to."""

import ctypes
import errno
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from inferlap.counters import energy, system
from inferlap.counters.energy import battery, nvml, rapl
from inferlap.counters.energy.sensor import EnergyChannel
from inferlap.counters.energy.trace import EnergyTrace, energy_use, period_secs

PHONE = {"type": "Battery", "status": "Discharging", "current_now": -500_000, "voltage_now": 4_000_000}


def under(folder, **files):
    return {f"{folder}/{name}": content for name, content in files.items()}


def zone(place, name, joules):
    return under(f"powercap/intel-rapl{place}", name=name, energy_uj=joules * 10**6, max_energy_range_uj=10**9)


def rail(number, label, watts):
    return {f"in{number}_label": label, f"in{number}_input": 5000, f"curr{number}_input": watts * 200}


def chip(name, number=0, **files):
    return under(f"hwmon/hwmon{number}", name=name, **files)


@pytest.fixture
def survey(tmp_path):
    def look(files, with_gpu=False, **env):
        for name, content in files.items():
            (path := tmp_path / "sys/class" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"{content}\n")
        return energy.survey(with_gpu, env, tmp_path)

    return look


def reading(sensors):
    return sum(energy.PROVIDERS[each.provider]().read(channel) for each in sensors for channel in each.channels)


TWO_SOCKETS = (
    zone(":0", "package-0", 1) | zone(":0:0", "core", 2) | zone(":0:1", "dram", 4) | zone(":1", "package-1", 8)
)
MACHINES = {
    "RAPL (package-0, package-1, dram)": (TWO_SOCKETS | zone(":2", "psys", 16) | zone("-mmio:0", "package-0", 32), 13),
    "RAPL (psys)": (zone(":0", "psys", 16), 16),
    "hwmon's ina3221 (VDD_IN)": (
        chip("ina226", power1_input=10**6) | chip("ina3221", 1, **rail(1, "VDD_IN", 7), **rail(2, "VDD_SOC", 2)),
        7,
    ),
    "hwmon's ina3221 (VDD_GPU_SOC, VDD_CPU_CV)": (
        chip("ina3221", **rail(1, "VDD_GPU_SOC", 3), **rail(2, "VDD_CPU_CV", 2), **rail(3, "NC", 1), **rail(4, "", 9)),
        5,
    ),
    "hwmon's amd_energy (Esocket0)": (
        chip(
            "amd_energy", energy1_label="Ecore000", energy1_input=10**6, energy2_label="Esocket0", energy2_input=10**7
        ),
        10,
    ),
    "hwmon's power_meter (power1)": (
        chip("amdgpu", power1_average=10**6) | chip("power_meter", 1, power1_average=9 * 10**7),
        90,
    ),
    "the battery (battery)": (
        under("power_supply/battery", **PHONE, power_now=0)
        | under("power_supply/bms", **PHONE)
        | under("power_supply/usb", type="USB", online=0)
        | chip("battery", in1_input=4000, curr1_input=500),
        -2,
    ),
    "the battery (BAT0, BAT1)": (
        under("power_supply/BAT0", type="Battery", status="Discharging", power_now=6 * 10**6)
        | under("power_supply/BAT1", **PHONE | {"status": "Not charging", "current_now": 0})
        | under("power_supply/mouse", **PHONE | {"status": "Charging", "scope": "Device"}),
        6,
    ),
    "the battery (BAT2)": (under("power_supply/BAT2", type="Battery", status="Discharging", energy_now=10**6), -3600),
}


@pytest.mark.parametrize("name", MACHINES)
def test_the_best_sensor_counts_nothing_twice(survey, name):
    files, expected = MACHINES[name]
    (best,) = survey(files).choices()[0]
    assert (best.name, reading([best])) == (name, pytest.approx(expected))


@pytest.mark.parametrize(
    "files",
    [
        under("power_supply/battery", **PHONE | {"status": "Charging"}),
        under("power_supply/battery", **PHONE | {"status": "Full"}),
        under("power_supply/battery", **PHONE) | under("power_supply/usb", type="USB_CDP", online=1),
    ],
)
def test_a_battery_with_a_charger_is_refused(survey, files):
    assert survey(files) == energy.SensorSurvey([], [battery.PLUGGED_IN])


def test_rails_that_may_overlap_are_not_added_up(survey):
    found = survey(chip("pmic", power1_input=1, power1_label="A", power2_input=2, power2_label="B"))
    assert not found.sensors
    assert "pmic (A, B)" in found.obstacles[0]


def test_rapl_that_is_only_for_root_gives_the_fix_and_leaves_the_battery(survey, monkeypatch):
    def text(path, readable=system.text):
        if path.name == "energy_uj":
            raise OSError(errno.EACCES, "Permission denied", str(path))
        return readable(path)

    monkeypatch.setattr(system, "text", text)
    found = survey(TWO_SOCKETS | under("power_supply/battery", **PHONE))
    assert ([each.provider for each in found.sensors], found.obstacles) == (["battery"], [rapl.ONLY_FOR_ROOT])


def test_a_gpu_is_added_to_the_processor_only_for_a_case_that_may_use_it(survey, compiled, monkeypatch, request):
    library = ctypes.CDLL(compiled("nvml", "-shared", "-fPIC"))
    monkeypatch.setattr(nvml, "_library", lambda: library)
    request.addfinalizer(nvml._handle.cache_clear)
    assert reading(survey(TWO_SOCKETS).choices()[0]) == pytest.approx(13)
    assert reading(survey({}, True, CUDA_VISIBLE_DEVICES="0,1").choices()[0]) == pytest.approx(5e9 + 13, abs=0.01)
    old = survey({}, True, CUDA_VISIBLE_DEVICES="GPU-old").sensors[0]
    assert (old.name, old.channels[0].cumulative, reading([old])) == ("NVML (GPU-old)", False, pytest.approx(70.5))
    assert "no GPU 7" in survey({}, True, CUDA_VISIBLE_DEVICES="7").obstacles[0]


@given(
    period=st.sampled_from([0.001, 0.02, 0.1, 0.3, 1.0, 2.5]),
    idle_watts=st.floats(0, 10),
    watts=st.floats(5, 50),
    kind=st.sampled_from(["known range", "unknown range", "power"]),
    seed=st.integers(0, 1000),
)
def test_energy_is_right_to_2_percent_from_late_readings_with_a_wrap(period, idle_watts, watts, kind, seed):
    chance, per_s = random.Random(seed), 40
    settling, idle, loaded = max(0.25, 2 * period), max(1.5, 4 * period), max(3, 10 * period)
    start = settling + idle
    stop = start + settling + loaded
    phase = chance.random() * period

    def joules(time):
        return idle_watts * time + watts * min(max(time - start, 0), stop - start)

    wraps_at_j = joules(start + settling + loaded * chance.uniform(0.2, 0.8))
    readings, time = [], 0.0
    while (time := time + 0.01 + chance.expovariate(300)) < stop + settling + idle:
        updated = (time - phase) // period * period + phase
        power = -(joules(updated) - joules(updated - period)) / period
        readings.append((time + chance.expovariate(1000), power if kind == "power" else joules(updated) % wraps_at_j))
    windows = (settling, start), (stop + settling, time)
    trace = EnergyTrace([readings], windows, (start + settling, stop), [(start, 0), (stop, per_s * (stop - start))])
    use = energy_use([EnergyChannel((), 1, kind != "power", wraps_at_j if kind == "known range" else None)], trace)
    assert (use.joules, use.watts) == pytest.approx((watts / per_s, watts), rel=0.02)
    assert use.idle_watts == pytest.approx(idle_watts, rel=0.02, abs=1e-6)


def test_a_sensors_period_is_known_only_once_it_has_changed_three_times():
    readings = [(tick / 100, tick // 50) for tick in range(200)]
    assert (period_secs(readings[:140]), period_secs(readings)) == (None, pytest.approx(0.5))
