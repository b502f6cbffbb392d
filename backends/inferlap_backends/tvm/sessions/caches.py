"""The objects in which a compiled decoder keeps its earlier tokens, in the two styles that TVM's models use."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import tvm
from tvm_ffi import Shape

Prefill = Callable[[Sequence[Any], int], object]
"""Runs the model on a number of new tokens, with these cache objects."""

_SEQUENCE = 0
_PAGE_TOKENS = 16
# A library plans its memory for a largest prefill. This is below any that is used.
_CHUNK_TOKENS = 64


class Cache(ABC):
    maker: str
    """The library's function that creates it."""
    count: int
    """How many of a function's parameters it fills."""

    def __init__(self, vm: Any) -> None:
        self._make = vm[self.maker]

    @abstractmethod
    def ready(self, context: int, new: int, prefill: Prefill) -> Sequence[Any]:
        """The objects for one inference of `new` tokens, holding `context` tokens whatever ran before."""


class EffectCache(Cache):
    """`relax.frontend.nn`'s effects, such as `nn.KVCache`. They can be of any kind, so each run gets new ones."""

    maker = "_initialize_effect"

    def __init__(self, vm: Any) -> None:
        super().__init__(vm)
        self.count = len(self._make())

    def ready(self, context: int, new: int, prefill: Prefill) -> Sequence[Any]:
        objects = list(self._make())
        if context:
            prefill(objects, context)
        return objects


class PagedCache(Cache):
    """MLC's and `relax.frontend.nn.llm`'s. It is filled once, and each run's tokens are taken off again."""

    maker = "create_tir_paged_kv_cache"
    count = 1
    _cache: Any = None

    def ready(self, context: int, new: int, prefill: Prefill) -> Sequence[Any]:
        if self._cache is None:
            self._fill(context, new, prefill)
        else:
            self._call("end_forward")
            self._call("popn", _SEQUENCE, new)
        self._begin(new)
        return [self._cache]

    def _fill(self, context: int, new: int, prefill: Prefill) -> None:
        batch, sliding_window = 1, 0
        sizes = batch, context + new + _PAGE_TOKENS, max(new, _CHUNK_TOKENS), _PAGE_TOKENS, sliding_window
        self._cache = self._make(*(Shape([size]) for size in sizes))
        self._call("add_sequence", _SEQUENCE)
        for start in range(0, context, _CHUNK_TOKENS):
            chunk = min(_CHUNK_TOKENS, context - start)
            self._begin(chunk)
            prefill([self._cache], chunk)
            self._call("end_forward")

    def _begin(self, length: int) -> None:
        self._call("begin_forward", Shape([_SEQUENCE]), Shape([length]))

    def _call(self, name: str, *arguments: object) -> None:
        tvm.get_global_func(f"vm.builtin.kv_state_{name}")(self._cache, *arguments)


STYLES: tuple[type[Cache], ...] = (PagedCache, EffectCache)
