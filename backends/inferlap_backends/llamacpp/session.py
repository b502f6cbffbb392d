"""The session that a trial times on llama.cpp."""

import ctypes
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from inferlap.backend import Hooks, Metric, ModelError, Ran, Session, Setup, Unsupported
from inferlap.graph import Graph, InputSpec
from inferlap_backends.common import requested_outputs
from inferlap_backends.decoders.tokens import TokenInput
from inferlap_backends.llamacpp.finding import find_library
from inferlap_backends.llamacpp.hooks import GraphHooks, NodeCallback
from inferlap_backends.llamacpp.internals import LlamaLibrary, Opaque
from inferlap_backends.llamacpp.ports import IDS, LOGITS, ids_input, step_of

_SEQUENCE, _TO_THE_END = 0, -1


class LlamaContext:
    """A context whose cache holds the earlier tokens before each inference."""

    def __init__(self, library: LlamaLibrary, handle: int, earlier: NDArray[np.int32], new: NDArray[np.int32]) -> None:
        self._library, self._c, self.handle = library, library.c, handle
        self._memory = self._c.llama_get_memory(handle)
        self._earlier, self._new = earlier, new
        self._timed = self._batches(new)
        self._filled = False
        self._saved: ctypes.Array[ctypes.c_char] | None = None

    def run(self) -> None:
        self._read(self._timed)

    def rewind(self) -> None:
        """Takes the last inference's tokens off the cache. A recurrent state cannot forget, so it is restored."""
        if self._saved is not None:
            if not self._c.llama_state_seq_set_data(self.handle, self._saved, len(self._saved), _SEQUENCE):
                raise ModelError(f"llama.cpp cannot restore the model's state: {self._library.complaint}.")
        elif not self._filled:
            self._fill()
        elif not self._c.llama_memory_seq_rm(self._memory, _SEQUENCE, len(self._earlier), _TO_THE_END):
            self._fill()
            self._saved = ctypes.create_string_buffer(self.state_bytes())
            self._c.llama_state_seq_get_data(self.handle, self._saved, len(self._saved), _SEQUENCE)

    def state_bytes(self) -> int:
        return int(self._c.llama_state_seq_get_size(self.handle, _SEQUENCE))

    def _fill(self) -> None:
        self._c.llama_memory_clear(self._memory, False)
        self._read(self._batches(self._earlier))
        self._filled = True

    def _batches(self, ids: NDArray[np.int32]) -> list[Opaque]:
        size = self._c.llama_n_batch(self.handle)
        parts = (ids[start : start + size] for start in range(0, len(ids), size))
        return [self._c.llama_batch_get_one(part.ctypes.data, len(part)) for part in parts]

    def _read(self, batches: Sequence[Opaque]) -> None:
        for batch in batches:
            if self._c.llama_decode(self.handle, batch):
                raise ModelError(f"llama.cpp cannot run the model: {self._library.complaint}.")
        self._c.llama_synchronize(self.handle)


class LlamaSession(Session):
    """A mapped model. The hooks get a second context, since a context keeps the callback that it was made with."""

    def __init__(self, setup: Setup) -> None:
        self._setup, self._step = setup, step_of(setup.request)
        _check_options(setup)
        requested_outputs(setup, [LOGITS])
        library = self._library = LlamaLibrary(find_library(setup.options["library"]))
        self._gpu = library.gpu() if setup.device == "gpu" else None
        if setup.device == "gpu" and not self._gpu:
            raise Unsupported("llama.cpp found no GPU. Install its driver and a build for it, or use device=cpu.")
        self._gpu_layers = (setup.options["gpu_layers"] or 999) if self._gpu else 0
        if not (model := library.load_model(setup.path, self._gpu, self._gpu_layers)):
            raise ModelError(f"llama.cpp cannot load {setup.path.name}: {library.complaint}.")
        if library.c.llama_model_has_encoder(model):
            raise Unsupported(f"{setup.path.name} has an encoder, and only a decoder by itself has phases.")
        self._model, self._pool = model, library.new_pool(setup.threads)
        self._vocabulary = library.c.llama_vocab_n_tokens(library.c.llama_model_get_vocab(model))
        self.context_tokens = self._step.past

    def inputs(self) -> Sequence[InputSpec]:
        return [ids_input(self._step, self._vocabulary)]

    def feed(self, arrays: Mapping[str, NDArray[Any]]) -> None:
        self._tokens = TokenInput(IDS, arrays[IDS])
        self._contexts: list[LlamaContext] = []
        self.run = self._new_context().run

    def reset(self) -> None:
        for context in self._contexts:
            context.rewind()

    def outputs(self) -> Mapping[str, NDArray[Any]]:
        if not (logits := self._library.c.llama_get_logits_ith(self._contexts[0].handle, -1)):
            raise ModelError(f"{self._setup.path.name} gives no logits.")
        return {LOGITS: np.ctypeslib.as_array(logits, (1, self._vocabulary)).copy()}

    def ran(self) -> Ran:
        if not self._gpu:
            return Ran(self._library.version, "CPU")
        name = self._library.c.ggml_backend_dev_description(self._gpu).decode(errors="replace")
        layers = self._library.c.llama_model_n_layer(self._model) + 1  # The output counts as one.
        emulated = {"software_gpu": f"{name} emulates a GPU on the CPU, so this time says nothing about a GPU."}
        share = min(self._gpu_layers / layers, 1)
        return Ran(self._library.version, name, True, share, warnings=emulated if "llvmpipe" in name else {})

    def metrics(self) -> Sequence[Metric]:
        return [Metric("cache_bytes", max(context.state_bytes() for context in self._contexts), "bytes")]

    def hooks(self, graph: Graph | None) -> Hooks:
        callback = NodeCallback()
        context = self._new_context(cb_eval=callback.address)
        return GraphHooks(self._library, callback, context.rewind, context.run, graph, bool(self._gpu))

    def _new_context(self, **settings: Any) -> LlamaContext:
        library, options, step = self._library, self._setup.options, self._step
        handle = library.new_context(
            self._model,
            n_ctx=step.past + step.new,
            n_batch=options["batch_size"],
            n_ubatch=options["ubatch_size"],
            n_threads=self._setup.threads,
            n_threads_batch=self._setup.threads,
            flash_attn_type=options["flash_attention"],
            type_k=library.type_number(options["cache_type_k"]),
            type_v=library.type_number(options["cache_type_v"]),
            swa_full=False,
            **settings,
        )
        if not handle:
            raise ModelError(f"llama.cpp cannot run {self._setup.path.name} with these options: {library.complaint}.")
        library.c.llama_attach_threadpool(handle, self._pool, None)
        earlier = self._tokens.earlier(step.past, range(step.past))
        ids = (np.ascontiguousarray(each.ravel(), np.int32) for each in (earlier, self._tokens.values))
        self._contexts.append(LlamaContext(library, handle, *ids))
        return self._contexts[-1]


def _check_options(setup: Setup) -> None:
    options = setup.options
    for name in ("batch_size", "ubatch_size", "gpu_layers"):
        if options[name] is not None and not 1 <= options[name] < 2**31:
            way_out = " For no layer on the GPU, use device=cpu." if name == "gpu_layers" else ""
            raise ModelError(f"backend.{name}={options[name]} is no count. Give 1 or more.{way_out}")
    if options["gpu_layers"] and setup.device != "gpu":
        raise Unsupported("backend.gpu_layers is for device=gpu.")
    if "q" in options["cache_type_v"] and not options["flash_attention"]:
        raise Unsupported(f"backend.cache_type_v={options['cache_type_v']} needs backend.flash_attention=true.")
