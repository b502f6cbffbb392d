"""The only module that knows libllama's functions and structs, which are those of `llama.h` and `ggml.h`.

The structs change between builds, and a build does not tell its version. So a struct is used only if the defaults that
the library puts into it are, field by field, the ones expected there.
"""

import ctypes
import sys
from ctypes import CFUNCTYPE, POINTER, c_bool, c_char, c_char_p, c_float, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

from inferlap.backend import Unsupported

EvalCallback = CFUNCTYPE(c_bool, c_void_p, c_bool, c_void_p)
_LogCallback = CFUNCTYPE(None, c_int, c_char_p, c_void_p)
_WARNING, _ERROR = 3, 4
_CPU, _GPUS = 0, (1, 2)
_TYPES = 31
"""Every known build names this many of ggml's types, and every type of a cache is among them."""

_Fields = list[tuple[str, Any, Any]]
"""Each field's name, type and default. `...` stands for a default that differs between builds."""


class Opaque(ctypes.Structure):
    """Room for any struct that is passed by value. A function reads and writes only as much of it as it knows."""

    _fields_ = (("words", c_int64 * 128),)


class GgmlTensor(ctypes.Structure):
    """A `ggml_tensor`, up to its name."""

    _fields_ = (
        ("type", c_int),
        ("buffer", c_void_p),
        ("sizes", c_int64 * 4),
        ("strides", c_size_t * 4),
        ("op_parameters_and_flags", c_int * 18),
        ("sources", c_void_p * 10),
        ("view_and_data", c_void_p * 3),
        ("name", c_char * 64),
    )


def _same(names: str, kind: Any, default: Any) -> _Fields:
    return [(name, kind, default) for name in names.split()]


_MODEL = [
    *_same("devices tensor_buft_overrides", c_void_p, None),
    *[("n_gpu_layers", c_int, ...), ("split_mode", c_int, 1), ("main_gpu", c_int, 0)],
    *_same("tensor_split progress_callback progress_callback_user_data kv_overrides", c_void_p, None),
    *[("vocab_only", c_bool, False), ("use_mmap", c_bool, True)],
]
_CONTEXT = [
    *[("n_ctx", c_int, 512), ("n_batch", c_int, 2048), ("n_ubatch", c_int, 512), ("n_seq_max", c_int, 1)],
    ("n_rs_seq", c_int, 0),
    *_same("n_threads n_threads_batch", c_int, 4),
    ("ctx_type", c_int, 0),
    *_same("rope_scaling_type pooling_type attention_type flash_attn_type", c_int, -1),
    *_same("rope_freq_base rope_freq_scale", c_float, 0),
    *_same("yarn_ext_factor yarn_attn_factor yarn_beta_fast yarn_beta_slow", c_float, ...),
    *[("yarn_orig_ctx", c_int, 0), ("defrag_thold", c_float, -1)],
    *_same("cb_eval cb_eval_user_data", c_void_p, None),
    *_same("type_k type_v", c_int, 1),
    *_same("abort_callback abort_callback_data", c_void_p, None),
    ("embeddings", c_bool, False),
    *_same("offload_kqv no_perf op_offload swa_full", c_bool, True),
]
_CONTEXT_LAYOUTS = [
    [field for field in _CONTEXT if field[0] not in lacking]
    for lacking in ((), ("ctx_type",), ("n_rs_seq",), ("n_rs_seq", "ctx_type"))
]

_FUNCTIONS: dict[str, tuple[Any, ...]] = {
    "ggml_backend_dev_by_type": (c_void_p, c_int),
    "ggml_backend_dev_backend_reg": (c_void_p, c_void_p),
    "ggml_backend_dev_description": (c_char_p, c_void_p),
    "ggml_backend_load_all_from_path": (None, c_char_p),
    "ggml_backend_reg_get_proc_address": (c_void_p, c_void_p, c_char_p),
    "ggml_commit": (c_char_p,),
    "ggml_get_name": (c_void_p, c_void_p),
    "ggml_nbytes": (c_size_t, c_void_p),
    "ggml_op_desc": (c_char_p, c_void_p),
    "ggml_threadpool_params_init": (None, POINTER(Opaque), c_int),
    "ggml_type_name": (c_char_p, c_int),
    "ggml_version": (c_char_p,),
    "llama_attach_threadpool": (None, c_void_p, c_void_p, c_void_p),
    "llama_backend_init": (None,),
    "llama_batch_get_one": (Opaque, c_void_p, c_int),
    "llama_context_default_params": (Opaque,),
    "llama_decode": (c_int, c_void_p, Opaque),
    "llama_get_logits_ith": (POINTER(c_float), c_void_p, c_int),
    "llama_get_memory": (c_void_p, c_void_p),
    "llama_init_from_model": (c_void_p, c_void_p, Opaque),
    "llama_log_set": (None, _LogCallback, c_void_p),
    "llama_memory_clear": (None, c_void_p, c_bool),
    "llama_memory_seq_rm": (c_bool, c_void_p, c_int, c_int, c_int),
    "llama_model_default_params": (Opaque,),
    "llama_model_get_vocab": (c_void_p, c_void_p),
    "llama_model_has_encoder": (c_bool, c_void_p),
    "llama_model_load_from_file": (c_void_p, c_char_p, Opaque),
    "llama_model_n_layer": (c_int, c_void_p),
    "llama_n_batch": (c_int, c_void_p),
    "llama_state_seq_get_data": (c_size_t, c_void_p, c_void_p, c_size_t, c_int),
    "llama_state_seq_get_size": (c_size_t, c_void_p, c_int),
    "llama_state_seq_set_data": (c_size_t, c_void_p, c_void_p, c_size_t, c_int),
    "llama_synchronize": (None, c_void_p),
    "llama_vocab_n_tokens": (c_int, c_void_p),
}
"""Each function's result, and then its parameters."""


class LlamaLibrary:
    """A loaded libllama. `c` has its functions, and those of the ggml libraries that it uses."""

    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            self.c = ctypes.CDLL(str(path))
        except OSError as error:
            raise Unsupported(f"llama.cpp does not load: {error}. env.LD_LIBRARY_PATH can name its folders.") from None
        for name, (result, *parameters) in _FUNCTIONS.items():
            if not (function := getattr(self.c, name, None)):
                raise self._refusal(f"it lacks {name}")
            function.restype, function.argtypes = result, parameters
        self._model = self._layout(self.c.llama_model_default_params(), [_MODEL], "llama_model_params")
        self._context = self._layout(self.c.llama_context_default_params(), _CONTEXT_LAYOUTS, "llama_context_params")
        self.version = f"ggml {self.c.ggml_version().decode()} ({self.c.ggml_commit().decode()})"
        self._errors: list[str] = []
        self._log = _LogCallback(self._hear)
        self.c.llama_log_set(self._log, None)
        # Builds with a library for each kind of processor keep those beside libllama or beside the programs.
        for folder in (path.parent, path.parent.with_name("bin")):
            if not self.c.ggml_backend_dev_by_type(_CPU):
                self.c.ggml_backend_load_all_from_path(bytes(folder))
        self.c.llama_backend_init()

    @property
    def complaint(self) -> str:
        """The first error that the library has logged."""
        return self._errors[0].strip(". \n") if self._errors else "it gave no reason"

    def gpu(self) -> int | None:
        """Returns the first GPU's device, if there is one."""
        return next(filter(None, map(self.c.ggml_backend_dev_by_type, _GPUS)), None)

    def type_number(self, name: str) -> int:
        return next(each for each in range(_TYPES) if self.c.ggml_type_name(each) == name.encode())

    def load_model(self, path: Path, device: int | None, gpu_layers: int) -> int | None:
        """Maps the model's file. Without a device no GPU is used, not even for the large batches of a prefill."""
        parameters, devices = self.c.llama_model_default_params(), (c_void_p * 2)(device)
        fields = self._model.from_buffer(parameters)
        fields.devices, fields.n_gpu_layers = ctypes.addressof(devices), gpu_layers
        return self.c.llama_model_load_from_file(bytes(path), parameters) or None

    def new_context(self, model: int, **settings: Any) -> int | None:
        """Makes a context, with these values for fields of `llama_context_params`."""
        parameters = self.c.llama_context_default_params()
        fields = self._context.from_buffer(parameters)
        for name, value in settings.items():
            setattr(fields, name, value)
        return self.c.llama_init_from_model(model, parameters) or None

    def new_pool(self, threads: int) -> int:
        """Starts a thread pool. Without one, a build that lacks OpenMP starts new threads for every inference."""
        registry = self.c.ggml_backend_dev_backend_reg(self.c.ggml_backend_dev_by_type(_CPU))
        if not (new := self.c.ggml_backend_reg_get_proc_address(registry, b"ggml_threadpool_new")):
            raise self._refusal("it has no thread pool")
        parameters = Opaque()
        self.c.ggml_threadpool_params_init(parameters, threads)
        return int(CFUNCTYPE(c_void_p, POINTER(Opaque))(new)(parameters))

    def check_nodes(self) -> None:
        """Raises `Unsupported` unless `GgmlTensor` is laid out as the library's tensors are."""
        room = Opaque()
        if self.c.ggml_get_name(ctypes.addressof(room)) != ctypes.addressof(room) + GgmlTensor.name.offset:
            raise self._refusal("its ggml_tensor has another layout")

    def _layout(self, defaults: Opaque, layouts: list[_Fields], name: str) -> Any:
        for fields in layouts:
            struct: Any = type(name, (ctypes.Structure,), {"_fields_": [field[:2] for field in fields]})
            if all(default in (..., getattr(struct.from_buffer(defaults), each)) for each, _, default in fields):
                return struct
        raise self._refusal(f"its {name} has another layout")

    def _refusal(self, why: str) -> Unsupported:
        return Unsupported(
            f"{self._path} is not a build of llama.cpp that inferlap understands: {why}. Builds b6441 to b9222 are "
            "known to work. Give one as backend.library."
        )

    def _hear(self, level: int, text: bytes, _data: int) -> None:
        if level in (_WARNING, _ERROR):
            sys.stderr.write(line := text.decode(errors="replace"))
            self._errors += [line] if level == _ERROR else []
