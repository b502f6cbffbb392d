"""Rewords ONNX Runtime's errors so that they name the cause and the way out."""

import re
from dataclasses import replace

import onnxruntime as ort

from inferlap.backend import ModelError, Setup, Unsupported
from inferlap_backends.onnxruntime.loading import Arrays, load_case, session_options
from inferlap_backends.onnxruntime.messages import cause
from inferlap_backends.onnxruntime.providers import CPU, ProviderChoice, not_started, placement


def load_failure(setup: Setup, providers: ProviderChoice, error: Exception) -> Exception:
    """Returns the error to raise when the runtime does not load the model."""
    name, text, first = setup.path.name, str(error), providers.names[0]
    if "fallback to CPU EP has been explicitly disabled" in text:
        # The runtime says the same where the provider never started. With fallback on, `placement` tells which.
        lenient = replace(providers, cpu_fallback=True)
        share = placement(load_case(setup, session_options(setup), lenient), lenient).delegated_share
        return Unsupported(
            f"{first} takes {share:.0%} of the nodes of {name}, and CPU fallback is off. "
            "backend.cpu_fallback=true leaves the rest, often only shape arithmetic, to the CPU."
        )
    if re.search("Protobuf parsing failed|Missing opset|No graph was found|does not have a graph", text):
        return ModelError(f"{name} is cut short, or is no ONNX model. Download or export it again.")
    if re.search("Unsupported model IR version|Opset \\d+ is under development", text):
        return ModelError(
            f"{name} is newer than onnxruntime {ort.__version__}: {cause(error)}. "
            "Use a newer onnxruntime, or export the model with an older opset."
        )
    if re.search("is not a registered function/op|No Op registered|Could not find an implementation", text):
        return ModelError(
            f"onnxruntime {ort.__version__} lacks an operator of {name}: {cause(error)}. "
            "If it is a custom operator, give its library as backend.custom_ops_library=PATH. "
            "Otherwise export the model with standard operators and types."
        )
    if (library := setup.options["custom_ops_library"]) and re.search("Failed to (load library|get symbol)", text):
        return Unsupported(
            f"backend.custom_ops_library: onnxruntime cannot register {library}: {cause(error)}. "
            "Give a shared library that was built for this machine and exports RegisterCustomOps."
        )
    # Errors about the model come with a status code; those of a provider's start-up are plain C++ exceptions.
    if first != CPU and isinstance(error, RuntimeError):
        return not_started(first, cause(error))
    return ModelError(f"onnxruntime {ort.__version__} refuses to load {name}: {cause(error)}.")


def run_failure(setup: Setup, arrays: Arrays, error: Exception) -> ModelError:
    """Returns the error to raise when the model does not run on these inputs."""
    shapes = ", ".join(f"{name} {list(array.shape)}" for name, array in arrays.items())
    return ModelError(
        f"onnxruntime cannot run {setup.path.name} with the shapes {shapes}: {cause(error)}. "
        "The model's `inputs` can set each one's shape, range, value or file."
    )
