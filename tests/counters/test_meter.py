"""The meter's arithmetic, on a scripted counter and clock."""

import random
from itertools import chain, repeat
from types import SimpleNamespace

import pytest

from inferlap.counters import meter

STALL = 1_000_000


class Scripted:
    """One event that counts each nanosecond. A reading spends half of its cost before its sample, and half after."""

    def __init__(self, costs):
        self.now, self._costs = 0, iter(costs)

    def read(self):
        half = next(self._costs) / 2
        self.now += 2 * half
        return [self.now - half]

    def work(self, amount):
        self.now += amount


@pytest.fixture
def count(monkeypatch):
    """Gives each place's count and wall time over one turn of steps, given each reading's cost."""

    def turn(costs, steps):
        counters = Scripted(costs)
        monkeypatch.setattr(meter, "time", SimpleNamespace(perf_counter_ns=lambda: counters.now))
        counting = meter.SpanCounter(counters)
        for place, amount in steps:
            counting.around(lambda amount=amount: counters.work(amount), place)
        sums = counting.collect()
        assert counting.collect() == {}
        return sums

    return turn


def test_the_cost_of_each_reading_is_taken_off(count):
    assert count(repeat(7), [(0, 100), (1, 0), (0, 20)]) == {0: [120, 120], 1: [0, 0]}


@pytest.mark.parametrize("inferences", [1, 4, 50])
def test_skewed_costs_are_taken_off_in_full(count, inferences):
    """One reading in four interrupts a pool, and costs six times as much. A median leaves a quarter too much."""
    chance, places, turns = random.Random(0), range(10), 200 // inferences
    steps = [(place, 50) for place in places] * inferences
    total = 0
    for _ in range(turns):
        costs = chain(chance.choices([10, 60], [3, 1], k=4 * len(steps)), repeat(10))
        total += sum(sums[0] for sums in count(costs, steps).values())
    assert total / (turns * len(steps)) == pytest.approx(50, rel=0.02)


def test_readings_that_cost_more_after_a_step_than_before_it(count):
    """A large pool still spins at the end of each step, and sleeps by the start of the next."""
    costs = chain([10, 10, 500, 500] * 8, repeat(10))
    assert count(costs, [(0, 50)] * 8)[0][0] == 400


@pytest.mark.parametrize("stalled", range(4 * (3 + 15)))
def test_a_stall_in_any_one_reading_changes_no_count(count, stalled):
    costs = chain(repeat(10, stalled), [STALL], repeat(10))
    assert count(costs, [(0, 50)] * 3) == {0: [150, 150]}


@pytest.mark.parametrize("costs", [[STALL, 10, 10, 10], [10, 10, 10, STALL]])
def test_a_stall_beside_the_only_span_is_not_taken_off_it(count, costs):
    assert count(chain(costs, repeat(10)), [(0, 50)]) == {0: [50, 50]}


def test_a_rare_large_step_is_no_stall(count):
    assert count(repeat(10), [(0, 0), (0, STALL), (0, 0)])[0][0] == pytest.approx(STALL)
