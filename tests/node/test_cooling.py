"""Waiting for a hot device, on a target that only pretends to rest."""

import pytest

from inferlap.job import Cooling
from inferlap.measuring.cooling import Cooler
from inferlap.target.machine.sensors import Climate
from node.replay import ReplayTarget

COOL = Climate(temperature_c=40, limits_mhz=(2000,))


class Heated(ReplayTarget):
    """Its climates follow each other with every rest, and the last one stays."""

    def __init__(self, *climates):
        super().__init__(None)
        self.climates, self.rested_secs = list(climates), 0

    def climate(self, cpus):
        return self.climates[0]

    def rest(self, secs):
        self.rested_secs += secs
        self.climates = self.climates[1:] or self.climates


def waits(target, terms, rounds=1):
    cooler = Cooler(terms, target, [0])
    return [cooler.wait(lambda news: None, 0) for _ in range(rounds)], cooler.hot_rounds


@pytest.mark.parametrize("hot", [Climate(too_hot=True), Climate(firmware_flags=0b1000), Climate(temperature_c=61)])
def test_it_waits_until_the_device_is_cool(hot):
    assert waits(Heated(hot, hot, COOL), Cooling(120, 60), rounds=2) == ([4, 0], 0)


def test_a_lowered_clock_limit_counts_as_heat():
    cooler = Cooler(Cooling(120), target := Heated(COOL), [0])
    cooler.wait(lambda news: None, 0)
    target.climates = [Climate(limits_mhz=(1400,)), COOL]
    assert cooler.wait(lambda news: None, 0) == 2


def test_all_waits_of_a_cohort_stay_within_the_limit():
    assert waits(target := Heated(Climate(too_hot=True)), Cooling(5), rounds=3) == ([5, 0, 0], 3)
    assert target.rested_secs == 5


def test_a_weak_power_supply_is_not_waited_for_and_neither_is_this_machine():
    assert waits(Heated(Climate(firmware_flags=0b0101)), Cooling(120)) == ([0], 0)
    assert waits(Heated(Climate(too_hot=True)), Cooling()) == ([0], 0)
