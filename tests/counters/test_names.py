import re
import shutil
import subprocess
from importlib.resources import files

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from inferlap.counters import names
from inferlap.counters.ratios import ratios_among
from inferlap.errors import ConfigError
from support import missing, missing_hardware


@pytest.mark.parametrize(
    ("typed", "spelt"),
    [
        ("perf::cycles", "perf::CYCLES"),
        (" Task-Clock ", "perf::TASK-CLOCK"),
        ("papi_tot_cyc", "PAPI_TOT_CYC"),
        ("PERF::cycles:U=1", "perf::CYCLES:u=1"),
        ("R01C2", "perf_raw::r01c2"),
        ("skl::FP_ARITH:256B_PACKED_SINGLE", "skl::FP_ARITH:256B_PACKED_SINGLE"),
    ],
)
def test_spelling(typed, spelt):
    assert names.check(typed) == spelt


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("perf::CYCELS", "perf::CYCLES"),
        ("pref::CYCLES", "perf::CYCLES"),
        ("perf:CYCLES", "perf::CYCLES"),
        ("perf::TASK_CLOCK", "perf::TASK-CLOCK"),
        ("task-clok", "perf::TASK-CLOCK"),
        ("PAPI_TOT_CYK", "PAPI_TOT_CYC"),
        ("perf::CONTEXT-SWITCHES:u", "perf::CONTEXT-SWITCHES"),
    ],
)
def test_wrong_name_is_refused_with_the_right_one(typed, meant):
    with pytest.raises(ConfigError, match=rf"(mean|Use) {meant}[?.]$"):
        names.check(typed)


@pytest.mark.slow
@given(st.text(max_size=30) | st.sampled_from([*names.GENERIC, *names.PRESETS]).map(str.swapcase))
def test_any_text_is_refused_or_gets_a_stable_spelling(text):
    try:
        spelt = names.check(text)
    except ConfigError:
        return
    assert names.check(spelt) == spelt


@pytest.mark.parametrize(
    ("event", "given_to_papi"),
    [
        ("perf::CYCLES:u", "perf::CYCLES"),
        ("perf::CYCLES:k", "perf::CYCLES:u=0:k=1"),
        ("perf::CYCLES:k:u", "perf::CYCLES:u=1:k=1"),
        ("perf::CS", "perf::CS:u=1:k=1"),
        ("UOPS:ANY:k=1:c=2", "UOPS:ANY:c=2:u=0:k=1"),
    ],
)
def test_papi_is_told_both_levels(event, given_to_papi):
    assert names.for_papi(event) == given_to_papi


def test_cache_events_are_encoded_as_the_kernel_defines():
    assert names.encode("perf::LLC-STORE-MISSES") == names.PerfEncoding(3, 0x10102)


def test_every_name_that_papi_lists_is_accepted():
    if not shutil.which("papi_avail"):
        missing("papi-tools")
    presets, natives = (
        subprocess.run([tool], capture_output=True, text=True).stdout for tool in ("papi_avail", "papi_native_avail")
    )
    listed = re.findall(r"^PAPI_\w+", presets, re.M) + re.findall(r"^\| (perf::[A-Z][A-Z0-9_-]+) ", natives, re.M)
    if not listed:
        missing_hardware("a CPU that this PAPI knows")
    assert [names.check(name) for name in listed] == listed


@pytest.mark.parametrize("name", ["basic", "cache", "flops", "memory", "software"])
def test_shipped_sets_are_spelt_canonically(name):
    figures = yaml.safe_load((files("inferlap.conf") / "counters" / f"{name}.yaml").read_text())["events"]
    events = [event for figure in figures for event in ([figure] if isinstance(figure, str) else figure)]
    assert [names.check(event) for event in events] == events


def test_ratios_are_found_under_any_spelling():
    (ratio,) = ratios_among(["perf::CPU-CYCLES", "PAPI_TOT_INS", "perf::INSTRUCTIONS:k"])
    assert (ratio.name, ratio.numerator, ratio.denominator) == ("IPC", "PAPI_TOT_INS", "perf::CPU-CYCLES")
