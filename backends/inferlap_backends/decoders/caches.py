"""The cache in which a decoder keeps its earlier tokens, and two ways to give every inference the same one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

Prefill = Callable[[Sequence[Any], range], object]
"""A function that runs the model on the earlier tokens at these positions, with these cache objects."""

CHUNK_TOKENS = 64
"""The most tokens in one prefill of a `RewoundCache`. A model plans its memory for a largest one, and this is less."""


class DecoderCache(ABC):
    """The runtime's objects that hold a decoder's earlier tokens."""

    count: int
    """How many objects there are."""

    @abstractmethod
    def ready(self, context: int, new: int, prefill: Prefill) -> Sequence[Any]:
        """Returns the objects for one inference of `new` tokens. They hold `context` tokens, whatever ran before."""


class RebuiltCache(DecoderCache):
    """A cache that cannot forget tokens, so `make` is called for new objects before each inference."""

    def __init__(self, make: Callable[[], Sequence[Any]]) -> None:
        self._make, self.count = make, len(make())

    def ready(self, context: int, new: int, prefill: Prefill) -> Sequence[Any]:
        objects = list(self._make())
        if context:
            prefill(objects, range(context))
        return objects


class RewoundCache(DecoderCache):
    """A cache that is filled once. Each inference's tokens are then taken off again."""

    count = 1
    _cache: Any = None

    def ready(self, context: int, new: int, prefill: Prefill) -> Sequence[Any]:
        if self._cache is None:
            self._cache = self.create(context, new)
            for start in range(0, context, CHUNK_TOKENS):
                chunk = min(CHUNK_TOKENS, context - start)
                self.begin(chunk)
                prefill([self._cache], range(start, start + chunk))
                self.end()
        else:
            self.end()
            self.forget(new)
        self.begin(new)
        return [self._cache]

    @abstractmethod
    def create(self, context: int, new: int) -> Any:
        """Returns an empty cache with room for `context` and `new` tokens."""

    @abstractmethod
    def begin(self, tokens: int) -> None:
        """Tells the cache that the model is about to run on that many tokens."""

    @abstractmethod
    def end(self) -> None:
        """Tells the cache that the model has run."""

    @abstractmethod
    def forget(self, tokens: int) -> None:
        """Takes the last tokens off the cache."""
