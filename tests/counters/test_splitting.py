from hypothesis import given
from hypothesis import strategies as st

from inferlap.counters.splitting import EventBatch, EventSupport, split

EVENTS = ["perf::CYCLES", "perf::INSTRUCTIONS", "perf::CACHE-MISSES", "perf::CACHE-REFERENCES", *"ABCDE"]
BOTH = ("papi", "perf_event")
supports = st.sampled_from([BOTH, ("papi",), ("perf_event",), ()]).map(EventSupport)


@given(st.dictionaries(st.sampled_from(EVENTS), supports), st.integers(1, 5))
def test_each_usable_event_is_in_one_part_that_fits_and_can_count_it(support, room):
    parts = split(support, [], lambda part: len(part.events) <= room).parts
    assert sorted(event for part in parts for event in part.events) == sorted(
        e for e in support if support[e].providers
    )
    assert all(len(part.events) <= room for part in parts)
    assert all(part.provider in support[event].providers for part in parts for event in part.events)


@given(st.permutations(EVENTS), st.integers(2, 9))
def test_ratios_and_declared_pairs_stay_together_in_any_order(events, room):
    parts = split(dict.fromkeys(events, EventSupport(BOTH)), [("A", "E")], lambda part: len(part.events) <= room).parts
    for pair in (EVENTS[:2], EVENTS[2:4], ["A", "E"]):
        assert any(set(pair) <= set(part.events) for part in parts)
    assert (len(parts) == 1) == (room == len(EVENTS))


def test_a_ratio_moves_to_the_provider_that_has_both_events():
    support = {"perf::CYCLES": EventSupport(BOTH), "perf::INSTRUCTIONS": EventSupport(("perf_event",))}
    assert split(support, [], lambda part: True).parts == (EventBatch("perf_event", tuple(support)),)
