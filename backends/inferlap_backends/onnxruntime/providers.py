"""Chooses the execution providers that a case asks for, and finds out which of them did the work."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import onnxruntime as ort

from inferlap.backend import Ran, Setup, Unsupported, nearest
from inferlap_backends.common import few_operators
from inferlap_backends.onnxruntime.installing import INSTALL_FOR_GPU

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
_SUFFIX = "ExecutionProvider"
_ON_THE_CPU = frozenset({CPU, "DnnlExecutionProvider", "XnnpackExecutionProvider", "ACLExecutionProvider"})
_ON_A_GPU = frozenset(
    f"{name}{_SUFFIX}" for name in ("CUDA", "Tensorrt", "NvTensorRTRTX", "MIGraphX", "ROCM", "WebGpu")
)
_FLAGS_AS_WORDS = frozenset(f"{name}{_SUFFIX}" for name in ("Tensorrt", "OpenVINO", "ACL", "MIGraphX"))
"""These providers read `True` and `False`, and in some or all versions refuse or ignore 1 and 0.

The others read 1 and 0: QNN and WebGPU nothing else, and those that use the runtime's own parser, like CUDA, both.
"""
_NUMBERS_USED_AS_FLAGS = frozenset({"trt_ep_context_embed_mode"})
_REMOTE = "AzureExecutionProvider"
"""Every build lists this provider. It runs nothing here: its operators call web services."""


@dataclass(frozen=True)
class ProviderChoice:
    """The execution providers of a session, best first, with the options of each."""

    names: list[str]
    options: list[dict[str, str]]
    cpu_fallback: bool = True
    required: bool = True
    """Whether the case is unsupported unless the first provider runs."""


def choose(setup: Setup) -> ProviderChoice:
    """Returns the case's providers. Raises `Unsupported` if one is not installed, or does not suit the device."""
    given = setup.options["providers"]
    names = [_full_name(name) for name in ([given] if isinstance(given, str) else given or [])]
    installed = [name for name in ort.get_available_providers() if name != _REMOTE]
    names = names or {"cpu": [CPU], "gpu": [CUDA], "gpu_hidden": installed}[setup.device]
    if setup.device == "gpu" and names[0] in _ON_THE_CPU:
        raise Unsupported(f"{names[0]} runs on the CPU. Use device=cpu with it.")
    if setup.device == "cpu" and names[0] in _ON_A_GPU:
        raise Unsupported(f"{names[0]} needs a GPU, which device=cpu rules out. Use device=gpu with it.")
    for name in names:
        _check_installed(name)
    first = {key: _as_text(value, key, names[0]) for key, value in setup.options["provider_options"].items()}
    cpu_fallback = setup.device != "gpu" or setup.options["cpu_fallback"] or CPU in names
    return ProviderChoice(names, [first, *({} for _ in names[1:])], cpu_fallback, required=setup.device != "gpu_hidden")


def _as_text(value: object, key: str, provider: str) -> str:
    """Spells an option's value as that provider reads it."""
    if isinstance(value, bool) and (provider not in _FLAGS_AS_WORDS or key in _NUMBERS_USED_AS_FLAGS):
        value = int(value)
    return str(value)


def _full_name(name: str) -> str:
    """Returns the runtime's name of a provider, such as `CUDAExecutionProvider` for `cuda`."""
    known = [*ort.get_all_providers(), *ort.get_available_providers()]
    for each in known:
        if name.casefold() in (each.casefold(), each.removesuffix(_SUFFIX).casefold()):
            return str(each)
    short = [each.removesuffix(_SUFFIX) for each in known]
    raise Unsupported(f"onnxruntime has no provider {name}. {nearest(name.removesuffix(_SUFFIX), short)}")


def _check_installed(name: str) -> None:
    if name in (available := ort.get_available_providers()):
        return
    from importlib.metadata import packages_distributions

    problem = f"This build of onnxruntime lacks {name}; it has {', '.join(available)}."
    if len(builds := sorted(set(packages_distributions().get("onnxruntime", ())))) > 1:
        problem += f" {' and '.join(builds)} are installed together, and overwrite each other's files."
    if name == CUDA:
        raise Unsupported(f"{problem} On a node with an NVIDIA GPU, run `{INSTALL_FOR_GPU}`. Or use device=cpu.")
    raise Unsupported(f"{problem} Install only a build that has it, or use device=cpu.")


def placement(session: Any, providers: ProviderChoice) -> Ran:
    """Reports which providers took the model's nodes.

    Raises `Unsupported` if the provider that was asked for did nothing, because the runtime only logs that.
    """
    first, started = providers.names[0], session.get_providers()
    if providers.required and first not in started:
        raise not_started(first, "the trial's log has the runtime's reason")
    if started == [CPU]:
        return Ran(ort.__version__, CPU)
    if not hasattr(session, "get_provider_graph_assignment_info"):
        raise Unsupported(f"onnxruntime {ort.__version__} cannot show that {first} ran. Use version 1.24 or later.")
    counts: Counter[str] = Counter()
    for part in session.get_provider_graph_assignment_info():
        counts[part.ep_name] += len(part.get_nodes())
    if providers.required and not counts[first]:
        raise Unsupported(f"{first} took none of the model's nodes: it would have run on {' and '.join(counts)}.")
    taken, total = counts.total() - counts[CPU], counts.total()
    return Ran(
        ort.__version__,
        "+".join(name for name in started if counts[name]),
        accelerator=not _ON_THE_CPU.issuperset(counts),
        delegated_share=taken / total if taken else None,
        warnings=few_operators(first, taken, total) if taken else {},
    )


def not_started(provider: str, reason: str) -> Unsupported:
    """Returns the error for a provider that is installed but did not start."""
    return Unsupported(
        f"{provider} did not start: {reason}. Check its device, driver and libraries, or use device=cpu."
    )
