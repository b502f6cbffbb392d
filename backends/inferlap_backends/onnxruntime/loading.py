"""Makes an `InferenceSession` for a case, and binds inputs to it."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort
from numpy.typing import NDArray

from inferlap.backend import Setup
from inferlap.graph.files import ORT_MAGIC
from inferlap.graph.onnx.files import without_declared_shapes
from inferlap_backends.onnxruntime.caches import bind_caches
from inferlap_backends.onnxruntime.narrow import NARROW_TYPES, bind_narrow, read_output
from inferlap_backends.onnxruntime.providers import CPU, CUDA, ProviderChoice

Arrays = Mapping[str, NDArray[Any]]

_LEVELS = {
    "none": ort.GraphOptimizationLevel.ORT_DISABLE_ALL,
    "basic": ort.GraphOptimizationLevel.ORT_ENABLE_BASIC,
    "extended": ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED,
    "all": ort.GraphOptimizationLevel.ORT_ENABLE_ALL,
}
_BRIEF_SPIN_US = 500
"""This much spinning bridges the pause between two inferences, and ends within a turn's re-warming."""


def session_options(setup: Setup, *, shares_cores: bool = False) -> Any:
    """Returns the session options that the case asks for.

    An idle pool spins for tens of milliseconds. `shares_cores` cuts that short, for two sessions that take turns on the
    same cores.
    """
    options = ort.SessionOptions()
    options.intra_op_num_threads = setup.threads
    options.graph_optimization_level = _LEVELS[setup.options["optimization"]]
    if setup.options["inter_op_threads"] > 1:
        options.execution_mode = ort.ExecutionMode.ORT_PARALLEL
        options.inter_op_num_threads = setup.options["inter_op_threads"]
    if not setup.options["spinning"]:
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.add_session_config_entry("session.inter_op.allow_spinning", "0")
    elif shares_cores:
        options.add_session_config_entry("session.intra_op.spin_duration_us", str(_BRIEF_SPIN_US))
        options.add_session_config_entry("session.inter_op.spin_duration_us", str(_BRIEF_SPIN_US))
    for key, value in setup.options["session_config"].items():
        options.add_session_config_entry(key, str(int(value) if isinstance(value, bool) else value))
    if library := setup.options["custom_ops_library"]:
        options.register_custom_ops_library(str(library))
    return options


def load_case(setup: Setup, options: Any, providers: ProviderChoice, content: bytes | None = None) -> Any:
    """Loads the case's model from its file, or from `content`, which stands for the file.

    The runtime builds on the shapes that a file declares, so stale ones are taken out.
    """
    if setup.stale_shapes:
        content = without_declared_shapes(content or setup.path.read_bytes())
    if content:
        beside_model = str(setup.path.resolve().parent)
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", beside_model)
    return load(content or setup.path, options, providers)


def load(model: Path | bytes, options: Any, providers: ProviderChoice) -> Any:
    """Loads a model, from its file or its bytes, into a session on these providers."""
    if isinstance(model, Path):
        with model.open("rb") as file:  # The runtime would go by the suffix.
            is_ort = file.read(8)[4:] == ORT_MAGIC
        options.add_session_config_entry("session.load_model_format", "ORT" if is_ort else "ONNX")
    if not providers.cpu_fallback:
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    if providers.names != [CPU]:
        options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    if CUDA in providers.names:
        ort.preload_dlls()  # Finds CUDA and cuDNN where pip put them.
    # With `enable_fallback`, a provider that fails is replaced by the CPU's.
    return ort.InferenceSession(
        model, options, providers.names, providers.options, enable_fallback=not providers.required
    )


@dataclass(frozen=True)
class BoundInference:
    """One inference of a session, with its inputs already in place."""

    run: Callable[[], object]
    results: Callable[[], Sequence[Any]]
    """Returns the outputs of the last `run`."""


def bind(session: Any, arrays: Arrays, outputs: Sequence[str], *, shapes_vary: bool = False) -> BoundInference:
    """Binds the inputs and outputs to a session.

    Inputs are copied to the device once. Outputs are bound to the host, so `run` ends when they have arrived.
    """
    types = [each.type for each in (*session.get_inputs(), *session.get_outputs())]
    if not all(each.startswith("tensor(") and each != "tensor(string)" for each in types):
        return _unbound(session, arrays, outputs)
    binding = session.io_binding()
    for name, array in arrays.items():
        if array.dtype.name in NARROW_TYPES.values():
            bind_narrow(binding, name, array)
        else:
            binding.bind_cpu_input(name, array)
    keep_caches = bind_caches(binding, arrays, outputs)
    binding.synchronize_inputs()

    def free_outputs() -> None:
        for name in outputs:
            binding.bind_output(name)
        keep_caches()

    def run() -> None:
        """A binding reuses the last outputs' buffers, which do not fit a model that samples its outputs' lengths."""
        nonlocal shapes_vary
        if shapes_vary:
            free_outputs()
        try:
            session.run_with_iobinding(binding)
        except RuntimeError as error:
            if shapes_vary or not re.search(
                "pre-allocated|shape verification failed|dimensions for output", str(error)
            ):
                raise
            shapes_vary = True
            run()

    free_outputs()
    return BoundInference(run, lambda: list(map(read_output, binding.get_outputs())))


def _unbound(session: Any, arrays: Arrays, outputs: Sequence[str]) -> BoundInference:
    """Runs the session without IOBinding, which takes no strings, sequences or maps."""
    texts = {name: _decoded(array) for name, array in arrays.items() if array.dtype.kind in "SO"}
    run = partial(session.run, list(outputs), {**arrays, **texts})
    return BoundInference(run, run)


def _decoded(array: NDArray[Any]) -> NDArray[Any]:
    """Turns bytes into text, because the runtime would feed their `repr`."""
    return np.char.decode(array.astype(bytes), "utf-8", errors="replace").astype(object)
