"""Memory controllers, on invented sysfs trees in the form that each kernel driver writes."""

import pytest

from inferlap.counters import dram
from inferlap.counters.causes import Uncountable


def intel(name, number, events, cpumask="0"):
    files = {"type": number, "cpumask": cpumask, "format/event": "config:0-7", "format/umask": "config:8-15"}
    for event, terms in events.items():
        files |= {f"events/{event}": terms, f"events/{event}.scale": "6.103515625e-5", f"events/{event}.unit": "MiB"}
    return {f"{name}/{file}": text for file, text in files.items()}


def imx(identifier):
    files = {"type": 9, "cpumask": 0, "format/event": "config:0-7", "identifier": identifier}
    files |= {"events/read-cycles": "event=0x2a", "events/write-cycles": "event=0x2b"}
    return {f"imx8_ddr0/{file}": text for file, text in files.items()}


CAS = {"cas_count_read": "event=0x04,umask=0x03", "cas_count_write": "event=0x04,umask=0x0c"}
FREE_RUNNING = {"data_read": "event=0xff,umask=0x20", "data_write": "event=0xff,umask=0x30"}


def found(devices):
    return sorted(
        (each.encoding.type, each.direction, each.encoding.config, each.cpu, each.bytes_per_count)
        for each in dram.channels(devices)
    )


def test_every_channel_of_every_socket_is_counted_once(sysfs):
    tree = intel("uncore_imc_0", 20, CAS, "0,28") | intel("uncore_imc_1", 21, CAS, "0,28")
    tree |= intel("uncore_imc_free_running_0", 30, FREE_RUNNING)
    directions = ((dram.READ, 0x304), (dram.WRITE, 0xC04))
    assert found(sysfs(tree)) == [(pmu, *way, cpu, 64) for pmu in (20, 21) for way in directions for cpu in (0, 28)]


def test_intel_desktop(sysfs):
    tree = intel("uncore_imc_free_running_0", 30, FREE_RUNNING)
    assert found(sysfs(tree)) == [(30, dram.READ, 0x20FF, 0, 64), (30, dram.WRITE, 0x30FF, 0, 64)]


def test_amd(sysfs):
    files = {"type": 14, "cpumask": 0, "format/event": "config:0-7", "format/rdwrmask": "config:8-9"}
    tree = {f"amd_umc_0/{file}": text for file, text in files.items()}
    assert found(sysfs(tree)) == [(14, dram.READ, 0x10A, 0, 64), (14, dram.WRITE, 0x20A, 0, 64)]


@pytest.mark.parametrize(("chip", "size_bytes"), [("i.MX8MP", 16), ("i.MX8MN", 8)])
def test_imx_counts_by_its_bus_width(sysfs, chip, size_bytes):
    assert found(sysfs(imx(chip))) == [(9, dram.READ, 0x2A, 0, size_bytes), (9, dram.WRITE, 0x2B, 0, size_bytes)]


def test_field_in_two_spans(sysfs):
    tree = intel("uncore_imc_0", 20, CAS | {"cas_count_read": "event=0x104"})
    assert found(sysfs(tree | {"uncore_imc_0/format/event": "config:0-7,32-35"}))[0][2] == 1 << 32 | 4


def test_unknown_bus_width_is_not_guessed(sysfs):
    with pytest.raises(Uncountable, match="MX8DXL"):
        dram.channels(sysfs(imx("i.MX8DXL")))


def test_no_controller(sysfs):
    with pytest.raises(Uncountable, match="no memory controller"):
        dram.channels(sysfs({"software/type": 1}))
