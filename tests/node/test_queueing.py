"""The queue and the search for a rate, on simulated clocks."""

import heapq
import math
from itertools import count, islice, pairwise
from statistics import fmean, pstdev
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from inferlap.analysis.load.queueing import Offer, QueueWorker, p99
from inferlap.analysis.load.rates import P99_REQUESTS, Conclusion, RateSearch, replay

MS = 1_000_000


class SimulatedStream:
    """A stream whose clock moves only while it waits or works."""

    def __init__(self, offer, take, service_ns, late_ns):
        self.now_ns, self._service_ns, self._late_ns, self._runs = 0, service_ns, late_ns, count()
        self.worker = QueueWorker(offer, service_ns(-1))
        self.answers = self.worker.serve(take, lambda: self.now_ns, self.wait_until, self.run)

    def wait_until(self, due_ns):
        self.now_ns = due_ns + self._late_ns if due_ns > self.now_ns else self.now_ns

    def run(self):
        self.now_ns += self._service_ns(next(self._runs))


def simulate(offer, streams=1, service_ns=lambda run: MS, late_ns=0):
    """The answers in the order that they were due, and the workers. The stream that is free first goes next."""
    take = count().__next__
    all_streams = [SimulatedStream(offer, take, service_ns, late_ns) for _ in range(streams)]
    free, answers = [(0, place) for place in range(streams)], []
    while free:
        _, place = heapq.heappop(free)
        if answer := next(all_streams[place].answers, None):
            answers.append(answer)
            heapq.heappush(free, (all_streams[place].now_ns, place))
    return answers, [each.worker for each in all_streams]


def latencies_ns(answers):
    return [sum(each[1:]) for each in answers]


def test_arrivals_are_a_seeded_poisson_process():
    first, again, other = (list(islice(Offer(200, 0, seed).due_times_ns(), 20_000)) for seed in "aab")
    gaps_ns = [later - earlier for earlier, later in pairwise(first)]
    assert first == again != other
    assert (fmean(gaps_ns), pstdev(gaps_ns)) == pytest.approx((5 * MS, 5 * MS), rel=0.03)


@pytest.mark.slow
@pytest.mark.parametrize("load", [0.5, 0.8])
def test_the_mean_wait_is_that_of_queueing_theory(load):
    answers, (worker,) = simulate(Offer(load * 1000, 200_000, "0"))
    pollaczek_khinchine_ns = load / (2 * (1 - load)) * MS
    assert fmean(each.waiting_ns for each in answers) == pytest.approx(pollaczek_khinchine_ns, rel=0.1)
    assert (len(answers), worker.swamped, worker.capacity_per_s) == (200_000, False, 1000)


@settings(max_examples=30)
@given(st.integers(1, 4), st.floats(0.1, 1.2), st.integers(0, 99))
def test_streams_share_one_queue_in_order_and_none_rests_while_a_request_waits(streams, load, seed):
    offer = Offer(load * 1000 * streams, 200, str(seed))
    answers, _ = simulate(offer, streams)
    ends_ns = [0] * streams
    for due_ns in map(int, islice(offer.due_times_ns(), 200)):
        ends_ns.append(max(due_ns, ends_ns[-streams]) + MS)
    assert [sum(each) for each in answers] == ends_ns[streams:]


def test_a_late_generator_is_told_apart_from_waiting_and_counts_in_the_latency():
    answers, _ = simulate(Offer(0.001, 20, "0"), late_ns=70_000)
    assert {each[1:] for each in answers[1:]} == {(0, 70_000, MS)}


@pytest.mark.parametrize("stall_ms", [200, 3000])
def test_one_stall_shows_in_the_p99_of_those_behind_it_and_is_no_overload(stall_ms):
    offer = Offer(500, 5000, "0")
    answers, (worker,) = simulate(offer, service_ns=lambda run: stall_ms * MS if run == 100 else MS)
    assert p99([each.service_ns for each in answers]) == MS
    assert p99(latencies_ns(answers)) > 0.6 * stall_ms * MS > 10 * p99(latencies_ns(simulate(offer)[0]))
    assert (len(answers), worker.swamped, worker.capacity_per_s) == (5000, False, 1000)


@pytest.mark.parametrize("rate_per_s", [1300, 1e6])
def test_too_high_a_rate_ends_early(rate_per_s):
    answers, (worker,) = simulate(Offer(rate_per_s, 10**9, "0"))
    assert worker.swamped and len(answers) < 3000


@given(st.lists(st.integers(1, 10**9), min_size=1))
def test_the_p99_is_numpys(times_ns):
    assert p99(times_ns) == pytest.approx(np.percentile(times_ns, 99))


def search(limit_ms, service_ms=1.0, hiccups=(), max_secs=600):
    """The conclusion, and each trial's offer with its outcome. The trials numbered in `hiccups` have a stall."""
    offers, outcomes = [], []

    def step():
        return replay(RateSearch(limit_ms * MS, 6, max_secs, 3, 0).schedule(), outcomes)

    while not isinstance(offer := step(), Conclusion):
        stall_ns = 200 * MS * (len(offers) in hiccups)
        if offer:
            answers, (worker,) = simulate(
                offer, 1, lambda run, stall_ns=stall_ns: service_ms * MS + stall_ns * (run == 5)
            )
            found = latencies_ns(answers), worker.swamped, len(answers), sum(answers[-1])
        else:
            found = [service_ms * MS], False, 1, 0
        fields = dict(zip(("measured_ns", "overloaded", "inferences", "wall_ns"), found, strict=True))
        offers.append(offer)
        outcomes.append(SimpleNamespace(**fields, throughput_per_s=1000 / service_ms))
    return offer, offers, outcomes


def true_p99_ms(rate_per_s):
    """Of a queue with a service of 1 ms: the wait's tail is exponential, with the root of Lundberg's equation."""
    load, root = rate_per_s / 1000, 10.0
    for _ in range(500):
        root = math.log(1 + root / load)
    return 1 + math.log(100 * (1 - load) / (load * math.exp(root) - 1)) / root


@pytest.mark.parametrize(("limit_ms", "hiccups"), [(4, ()), (8, ()), (8, (1,)), (8, (3,))])
def test_the_search_finds_the_highest_rate_with_enough_requests_and_outlives_a_hiccup(limit_ms, hiccups):
    conclusion, offers, outcomes = search(limit_ms, hiccups=hiccups)
    highest = max(rate for rate in range(100, 990, 5) if true_p99_ms(rate) <= limit_ms)
    confirmed_ns = [ns for each in outcomes[-conclusion.trials :] for ns in each.measured_ns]
    assert conclusion.found and offers[-1].rate_per_s == pytest.approx(highest, rel=0.15)
    assert len(confirmed_ns) >= P99_REQUESTS and p99(confirmed_ns) <= limit_ms * MS


def test_a_slow_model_gets_the_time_for_enough_requests_as_far_as_the_limit_allows():
    _, _, outcomes = search(400, service_ms=80)
    assert sum(each.inferences for each in outcomes[-3:]) >= P99_REQUESTS
    _, _, outcomes = search(400, service_ms=80, max_secs=20)
    assert sum(each.wall_ns for each in outcomes) < 40e9


def test_a_budget_that_no_rate_meets_is_given_up():
    conclusion, offers, _ = search(0.9)
    assert (conclusion.found, offers) == (False, [None])
    conclusion, offers, _ = search(1.001, hiccups=range(99))
    assert not conclusion.found and "missed the p99 even at" in conclusion.reason and len(offers) < 20
