"""The backend for llama.cpp, which runs .gguf files through the user's own libllama."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar, Literal

from inferlap.backend import Backend, Option, Session, Setup, Unsupported
from inferlap.graph import Format, Graph, InputRequest
from inferlap.graph.phases import DEFAULT_TOKENS
from inferlap_backends.llamacpp.finding import INSTALL_HINT, find_library

_CacheType = Literal["f32", "f16", "bf16", "q8_0", "q5_1", "q5_0", "q4_1", "q4_0", "iq4_nl"]


def _later_parts(path: Path) -> list[str]:
    """Lists the other files of a model that llama-gguf-split has cut into parts."""
    first = re.fullmatch(r"(.*)-00001-of-(\d{5})\.gguf", path.name)
    return [f"{first[1]}-{part:05}-of-{first[2]}.gguf" for part in range(2, int(first[2]) + 1)] if first else []


def _read(path: Path, request: InputRequest) -> Graph:
    try:
        from inferlap_backends.llamacpp.reader import read
    except ModuleNotFoundError:
        raise Unsupported("A .gguf file is read with the package gguf: pip install 'inferlap[llamacpp]'") from None
    return read([path, *map(path.with_name, _later_parts(path))], request)


GGUF = Format(
    "gguf",
    "a GGUF model",
    (".gguf",),
    (0, b"GGUF"),
    read=_read,
    companions=_later_parts,
    # Each phase is a case, and a prefill can take seconds, so the usual minute for each would make a sweep long.
    defaults={"model.phase": ("prefill", "decode"), "model.tokens": (DEFAULT_TOKENS,), "protocol.max_secs": (15.0,)},
)


class LlamaCpp(Backend):
    """Runs one phase of a .gguf model. The defaults are those of llama-bench."""

    formats = default_for = (GGUF,)
    devices = ("cpu", "gpu", "gpu_hidden")
    options: ClassVar[Mapping[str, Option]] = {
        "library": Option(Path | None, None, "libllama.so, or its folder. By default, the one beside `llama-cli`."),
        "gpu_layers": Option(int | None, None, "On `gpu`, how many layers run there. By default, all."),
        "flash_attention": Option(bool, False, "Compute attention as one fused operator.", worth_trying=(True,)),
        "cache_type_k": Option(_CacheType, "f16", "The type in which the cache holds keys."),
        "cache_type_v": Option(_CacheType, "f16", "The type of its values. A quantised one needs flash attention."),
        "batch_size": Option(int, 2048, "The most tokens in one call of the library."),
        "ubatch_size": Option(int, 512, "The most tokens that are computed at once."),
    }
    runtime = None
    preload = ("inferlap_backends.llamacpp.session",)
    install_hint = INSTALL_HINT

    def check_installed(self) -> None:
        find_library(None)

    def environment(self, setup: Setup) -> Mapping[str, str]:
        # llama.cpp leaves a BLAS library to choose its own number of threads.
        variables = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(setup.threads))
        return variables if setup.device == "gpu" else {**variables, "GGML_DISABLE_VULKAN": "1"}

    def open(self, setup: Setup) -> Session:
        from inferlap_backends.llamacpp.session import LlamaSession

        return LlamaSession(setup)
