import pytest

from power.invented_power import ENV, JOULES, machine

pytestmark = pytest.mark.slow


def test_a_board_reads_its_own_power_monitor(laptop, kitchen):
    with machine("jetson", kitchen.folder) as (classes, model):
        kitchen.shell(f"mount --bind {classes} /sys/class")
        found = laptop.sweep(f"model={model}", "target=ssh://kitchen", "counters=energy", env=ENV)
        examined = laptop.doctor("target=ssh://kitchen")["energy"]
    (row,) = found["summary"]
    assert (row["host"], row["energy_j"]) == ("kitchen", pytest.approx(JOULES, rel=0.02))
    assert examined["detail"] == "from hwmon's ina3221 (VDD_IN), which covers the whole board"
