"""Chooses each figure's event and provider, and divides them among trials. It opens no counter itself."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from inferlap.counters.ratios import ratios_among


@dataclass(frozen=True)
class EventSupport:
    """Whether and how one event can be counted, as found by counting a known workload with it alone."""

    providers: tuple[str, ...] = ()
    """The providers that can count the event, with the preferred one first."""
    silent: bool = False
    """Whether it read 0, as both a rare event and a dead one do. If the model then reads 0 too, no count is stored."""
    reason: str | None = None
    """Why no provider can count the event, if none can."""


@dataclass(frozen=True)
class EventBatch:
    """The events that one trial counts together, and the provider that counts them."""

    provider: str
    events: tuple[str, ...]


@dataclass(frozen=True)
class CountingPlan:
    """A set of events, divided into parts that each fit the PMU."""

    support: Mapping[str, EventSupport]
    """The event chosen for each figure, in the set's order."""
    parts: tuple[EventBatch, ...]


def choose(figures: Sequence[Sequence[str]], support: Callable[[str], EventSupport]) -> dict[str, EventSupport]:
    """Picks each figure's event: the first that counts, or else the first that is accepted, or else the first."""
    chosen = {}
    for events in figures:
        counting = (event for event in events if support(event).providers and not support(event).silent)
        accepted = (event for event in events if support(event).providers)
        event = next(counting, None) or next(accepted, events[0])
        chosen[event] = support(event)
    return chosen


def split(
    support: Mapping[str, EventSupport], together: Sequence[Sequence[str]], fits: Callable[[EventBatch], bool]
) -> CountingPlan:
    """Divides the events into parts. It joins those that belong together, then any others, while the PMU has room."""
    usable = [event for event, found in support.items() if found.providers]
    parts = [EventBatch(support[event].providers[0], (event,)) for event in usable]

    def join(first: str, second: str) -> None:
        holders = [part for part in parts if first in part.events or second in part.events]
        if len(holders) < 2:
            return
        events = tuple(event for event in usable if any(event in part.events for part in holders))
        shared = [name for name in support[first].providers if all(name in support[e].providers for e in events)]
        # Only the best shared provider is tried: the PMU has no more room for the other.
        if shared and fits(joined := EventBatch(shared[0], events)):
            parts[parts.index(holders[0])] = joined
            parts.remove(holders[1])

    for events in together:
        for event in events[1:]:
            join(events[0], event)
    for ratio in ratios_among(usable):
        join(ratio.numerator, ratio.denominator)
    for part in list(parts):
        for earlier in parts[: parts.index(part)]:
            if part in parts:
                join(earlier.events[0], part.events[0])
    return CountingPlan(support, tuple(parts))
