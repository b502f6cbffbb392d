"""Chooses each figure's event and provider, and divides them among trials. It opens no counter itself."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from inferlap.counters.ratios import ratios_among


@dataclass(frozen=True)
class Support:
    """What one event did by itself on a known workload."""

    providers: tuple[str, ...] = ()
    """Those that can count it, best first."""
    silent: bool = False
    """It read 0, which is right for a rare event. A 0 for the model as well proves nothing, and is not stored."""
    reason: str | None = None
    """Why it has no provider."""


@dataclass(frozen=True)
class Part:
    """What one trial counts."""

    provider: str
    events: tuple[str, ...]


@dataclass(frozen=True)
class Split:
    support: Mapping[str, Support]
    """The event chosen for each figure, in the set's order."""
    parts: tuple[Part, ...]


def choose(figures: Sequence[Sequence[str]], support: Callable[[str], Support]) -> dict[str, Support]:
    """For each figure the first event that counts, or else the first that is accepted, or else the first."""
    chosen = {}
    for events in figures:
        counting = (event for event in events if support(event).providers and not support(event).silent)
        accepted = (event for event in events if support(event).providers)
        event = next(counting, None) or next(accepted, events[0])
        chosen[event] = support(event)
    return chosen


def split(support: Mapping[str, Support], together: Sequence[Sequence[str]], fits: Callable[[Part], bool]) -> Split:
    """Joins the events that belong together, then any others, for as long as the PMU has room."""
    usable = [event for event, found in support.items() if found.providers]
    parts = [Part(support[event].providers[0], (event,)) for event in usable]

    def join(first: str, second: str) -> None:
        holders = [part for part in parts if first in part.events or second in part.events]
        if len(holders) < 2:
            return
        events = tuple(event for event in usable if any(event in part.events for part in holders))
        shared = [name for name in support[first].providers if all(name in support[e].providers for e in events)]
        # Only the best shared provider is tried: the PMU has no more room for the other.
        if shared and fits(joined := Part(shared[0], events)):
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
    return Split(support, tuple(parts))
