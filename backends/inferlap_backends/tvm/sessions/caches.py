"""The two styles of cache that decoders compiled by TVM use."""

from collections.abc import Callable, Mapping
from typing import Any

import tvm
from tvm_ffi import Shape

from inferlap_backends.decoders.caches import CHUNK_TOKENS, DecoderCache, RebuiltCache, RewoundCache

_SEQUENCE = 0
_PAGE_TOKENS = 16


class PagedCache(RewoundCache):
    """The paged cache of MLC and of `relax.frontend.nn.llm`."""

    def __init__(self, make: Callable[..., Any]) -> None:
        self._make = make

    def create(self, context: int, new: int) -> Any:
        batch, sliding_window = 1, 0
        sizes = batch, context + new + _PAGE_TOKENS, max(new, CHUNK_TOKENS), _PAGE_TOKENS, sliding_window
        cache = self._make(*(Shape([size]) for size in sizes))
        _builtin("add_sequence")(cache, _SEQUENCE)
        return cache

    def begin(self, tokens: int) -> None:
        _builtin("begin_forward")(self._cache, Shape([_SEQUENCE]), Shape([tokens]))

    def end(self) -> None:
        _builtin("end_forward")(self._cache)

    def forget(self, tokens: int) -> None:
        _builtin("popn")(self._cache, _SEQUENCE, tokens)


def _builtin(name: str) -> Any:
    return tvm.get_global_func(f"vm.builtin.kv_state_{name}")


STYLES: Mapping[str, Callable[[Any], DecoderCache]] = {
    "create_tir_paged_kv_cache": PagedCache,
    # The effects of `relax.frontend.nn`, such as `nn.KVCache`, can be of any kind, so none can be rewound.
    "_initialize_effect": RebuiltCache,
}
"""Each style, by the library's function that creates its objects."""
