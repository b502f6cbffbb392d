"""A time, a size or a rate may be typed with its unit."""

import pytest

from inferlap import ConfigError, plan

pytestmark = pytest.mark.usefixtures("write")


@pytest.mark.parametrize(
    ("key", "typed", "number"),
    [
        ("budget.p99_us", "50ms", 50_000),
        ("budget.p99_us", "1.5 S", 1_500_000),
        ("budget.latency_us", "250µs", 250),
        ("budget.latency_us", "1e3", 1000),
        ("budget.init_us", "500ns", 0.5),
        ("budget.peak_rss_bytes", "200MiB", 209_715_200),
        ("budget.model_bytes", "1.5 gb", 1_500_000_000),
        ("budget.macs", "300M", 300_000_000),
        ("budget.at_least.quiet_share", "90%", 0.9),
        ("protocol.warmup_ms", "0.07s", 70),
        ("protocol.max_secs", "2min", 120),
        ("protocol.run_delay_secs", "10ms", 0.01),
        ("compare.max_secs", "1h", 3600),
        ("target.cool_secs", "5min", 300),
        ("target.max_temperature_c", "70°C", 70),
    ],
)
def test_a_quantity_gives_the_same_plan_as_its_number(key, typed, number):
    expected = plan("model=a.tflite", f"{key}={number}")
    assert expected.config != plan("model=a.tflite").config
    for found in (plan("model=a.tflite", f"{key}={typed}"), plan({"model": "a.tflite", key: typed})):
        assert (found.config, found.cases[0].case_id) == (expected.config, expected.cases[0].case_id)


def test_quantities_make_an_axis_and_size_a_memory_level():
    found = plan("model=a.tflite", "protocol.measure_ms=500us,1s", "memory={levels:[{name:L2,size_bytes:1.5KiB}]}")
    assert [case.protocol.measure_ms for case in found.cases] == [0.5, 1000]
    assert found.cases[0].pass_settings["memory"].levels[0].size_bytes == 1536


@pytest.mark.parametrize(
    ("key", "typed", "said"),
    [
        ("budget.p99_us", "50MiB", "such as 50ms"),
        ("budget.peak_rss_bytes", "200M", "such as 200MiB"),
        ("budget.p99_us", "-5ms", "greater than"),
        ("budget.p99_us", "1e999s", "cannot be"),
        ("protocol.max_secs", "1,5s", "ambiguous"),
        ("protocol.rounds", "5s", "valid integer"),
    ],
)
def test_a_wrong_quantity(key, typed, said):
    with pytest.raises(ConfigError, match=said):
        plan({key: typed})
