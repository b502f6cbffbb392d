"""`counters=energy` through the real command, with invented sensors in the place of /sys/class."""

import re
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from inferlap.counters.energy import NO_SENSOR, battery
from power.invented_power import ENV, IDLE_WATTS, JOULES, counter, machine
from support import warning

pytestmark = pytest.mark.slow
CLASSES = "/sys/class"


def write(folder, **files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).write_text(f"{content}\n")


@pytest.mark.parametrize(("kind", "named"), [("rapl", "RAPL (package-0, dram)"), ("phone", "the battery (battery)")])
def test_energy_is_right_to_2_percent(inferlap, mounted, tmp_path, kind, named):
    with machine(kind, tmp_path) as (classes, model):
        prefix = mounted(classes, CLASSES)
        swept = inferlap.sweep(f"model={model}", "counters=energy", "budget.energy_j=25mJ", env=ENV, prefix=prefix)
    (counted,), metrics = swept["counters"], {row["name"]: row for row in swept["metrics"]}
    assert swept.row["energy_j"] == counted["value"] == pytest.approx(JOULES, rel=0.02)
    assert swept.row["within_budget"]
    assert metrics["idle_power_w"]["value"] == pytest.approx(IDLE_WATTS, rel=0.02)
    assert metrics["power_w"]["value"] == pytest.approx(JOULES * 1e9 / counted["wall_ns"], rel=0.02)
    assert f"{named}, which covers" in metrics["power_w"]["note"]
    assert re.search(r" energy .*\n.* (19|20)\.\d mJ ", swept.stdout)
    assert named in swept.stdout


def test_without_a_sensor_only_the_energy_is_null(inferlap, mounted, tmp_path, counting):
    write(tmp_path / "class")
    prefix = mounted(tmp_path / "class", CLASSES)
    swept = inferlap.sweep("model=mlp", "counters={name: both, events: [energy, perf::TASK-CLOCK]}", prefix=prefix)
    assert (swept.row["status"], swept.row["energy_j"], warning(swept.row, "energy")) == ("ok", None, NO_SENSOR)
    totals = {row["event"]: row["reason"] for row in swept["counters"] if row["op_index"] is None}
    assert totals == {"perf::TASK-CLOCK": None, "energy": NO_SENSOR}


def test_a_counter_that_stands_still_and_a_charging_battery_each_give_their_reason(inferlap, mounted, tmp_path):
    write(tmp_path / "class/powercap/intel-rapl:0", name="package-0", energy_uj=5, max_energy_range_uj=10**9)
    write(tmp_path / "class/power_supply/BAT0", type="Battery", status="Charging", power_now=10**7)
    prefix = mounted(tmp_path / "class", CLASSES)
    row = inferlap.sweep("model=mlp", "counters=energy", "protocol.timeout_secs=12", prefix=prefix).row
    assert row["energy_j"] is None
    assert "RAPL (package-0) hardly changed" in warning(row, "energy")
    assert battery.PLUGGED_IN in warning(row, "energy")
    found = {each["name"]: each for each in inferlap.json("doctor", prefix=prefix)["counters"]}
    assert "RAPL (package-0), which covers the processor" in found["energy"]["detail"]
    assert found["other energy sensors"]["advice"] == battery.PLUGGED_IN


def test_a_sensor_that_is_too_slow_for_the_time_limit_says_what_it_needs(inferlap, mounted, tmp_path):
    with machine("jetson", tmp_path) as (classes, model):
        write(classes / "hwmon/hwmon1", update_interval=10_000)
        row = inferlap.sweep(f"model={model}", "counters=energy", env=ENV, prefix=mounted(classes, CLASSES)).row
    assert row["energy_j"] is None
    assert re.search(r"every 10 s, so measuring takes about 2\d\d s", warning(row, "energy"))


def test_a_sensor_that_does_not_see_the_model_gives_no_figure(inferlap, mounted, tmp_path):
    with machine("rapl", tmp_path) as (classes, model):
        (tmp_path / "unseen").write_bytes(bytes(8))
        model.write_text(str(tmp_path / "unseen"))
        row = inferlap.sweep(f"model={model}", "counters=energy", env=ENV, prefix=mounted(classes, CLASSES)).row
    assert row["energy_j"] is None
    assert "cannot be told from the idle" in warning(row, "energy")


def test_a_charger_that_is_plugged_in_during_the_trial_voids_it(inferlap, mounted, tmp_path):
    with machine("phone", tmp_path) as (classes, model), ThreadPoolExecutor() as pool:
        words = f"model={model}", "counters=energy"
        running = pool.submit(inferlap.sweep, *words, env=ENV, prefix=mounted(classes, CLASSES))
        inferences = counter(tmp_path / "count")
        while inferences[0] < 100 and not running.done():  # The timing has time for fewer.
            time.sleep(0.05)
        write(classes / "power_supply/usb", type="USB", online=1)
    row = running.result().row
    assert row["energy_j"] is None
    assert warning(row, "energy").endswith(f"could no longer be used. {battery.PLUGGED_IN}")
