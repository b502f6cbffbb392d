"""Rewords the interpreter's errors so that they name the cause and the way out."""

import re
from dataclasses import replace

from inferlap.backend import ModelError, Setup
from inferlap_backends.litert.model import Arrays, InterpreterPackage, LoadedModel

REFUSALS = (RuntimeError, ValueError)
"""What the interpreter raises for a model or an input that it does not take."""


def first_sentences(error: Exception | str) -> str:
    """Returns an error's first two messages. The runtime runs them together, and repeats one for each tensor."""
    text = re.sub(r"\S+\.(cc|h)(:\d+)? ", "", str(error))
    text = re.sub(r"(?<=\S)(?=Node number|Tensor \d+ has)|(?<=parameters\.)", "\n", text)
    return "; ".join(line.strip(". ") for line in [line for line in text.splitlines() if line.strip()][:2]) + "."


def load_failure(runtime: InterpreterPackage, setup: Setup, error: Exception) -> ModelError:
    """Returns the error to raise when the interpreter does not load the model."""
    name, text = setup.path.name, str(error)
    if re.search("not a valid Flatbuffer|model identifier|Mmap of|at least 7 bytes", text):
        return ModelError(f"{name} is cut short, or is no TensorFlow Lite model. Download or convert it again.")
    if re.search("Didn't find op for builtin opcode|builtin_code out of range", text):
        return ModelError(
            f"{name} is newer than {runtime.title} {runtime.version}: {first_sentences(error)} "
            "Use a newer runtime, or convert the model with an older converter."
        )
    if setup.options["delegate"] and "delegat" in text.lower():
        return ModelError(f"The delegate {setup.options['delegate']} failed on {name}: {first_sentences(error)}")
    return ModelError(
        f"{runtime.title} {runtime.version} refuses to load {name}: {first_sentences(error)} "
        "Convert the model again with a current converter."
    )


def beyond_the_runtime(title: str, setup: Setup, text: str) -> ModelError | None:
    """Returns the error for a model that the runtime with that title cannot run at all, if the text says so."""
    name = setup.path.name
    if "Select TensorFlow op" in text or "Regular TensorFlow ops" in text:
        example = "".join(f" such as {each}" for each in re.findall(r"\((Flex\w+)\)", text)[:1])
        return ModelError(
            f"{name} holds Flex (Select TensorFlow) operators{example}, which {title} cannot run. "
            "Convert it with builtin operators only, or measure its SavedModel with backend=tensorflow."
        )
    if "edgetpu-custom-op" in text and not setup.options["delegate"]:
        return ModelError(
            f"{name} is compiled for a Coral Edge TPU. With one attached, add backend.delegate=libedgetpu.so.1; "
            "otherwise measure the model as it was before edgetpu_compiler."
        )
    if re.search(r"Input tensor \d+ lacks data", text):
        return ModelError(
            f"Some weights of {name} are not in the file, and the interpreter of {title} loads no external "
            "buffers. Convert the model with its weights inside."
        )
    return None


def run_failure(
    runtime: InterpreterPackage, setup: Setup, model: LoadedModel, arrays: Arrays, error: Exception
) -> ModelError:
    """Returns the error to raise when allocating the tensors, or the first inference, fails."""
    name, text = setup.path.name, str(error)
    if known := beyond_the_runtime(runtime.title, setup, text):
        return known
    custom = re.search(r"unresolved custom op: (\S+?)\.\s", text)
    xnnpack = setup.options["xnnpack"]
    switchable = setup.device != "gpu" and not setup.options["delegate"]
    other_error = _error_with(runtime, setup, arrays, xnnpack=not xnnpack) if switchable else error
    if other_error is None:
        cause = f"Only XNNPACK has its operator {custom[1]}." if custom else first_sentences(error)
        how, other = ("with", "false") if xnnpack else ("without", "true")
        return ModelError(f"{name} fails {how} XNNPACK. {cause} It runs with backend.xnnpack={other}.")
    if custom:
        return ModelError(
            f"{name} needs the custom operator {custom[1]}, which {runtime.title} {runtime.version} lacks. "
            "Give a delegate that has it in backend.delegate, or convert the model without it."
        )
    # The builtin kernels say which operator is at fault, where XNNPACK only says that it failed.
    cause = first_sentences(other_error if "XNNPack" in text else error)
    if (resized := model.resized(arrays).values()) and "failed to invoke" not in text:
        shapes = ", ".join(f"{spec.name} {list(arrays[spec.name].shape)}" for spec in resized)
        own = ", ".join(f"{spec.name} {list(spec.default_shape or ())}" for spec in resized)
        return ModelError(
            f"{name} does not run with the shape {shapes}: {cause} "
            f"Use the file's own shape, {own}, or convert the model for the one you want."
        )
    return ModelError(
        f"{runtime.title} cannot run {name}: {cause} The model's `inputs` can set each one's range, value or file."
    )


def _error_with(runtime: InterpreterPackage, setup: Setup, arrays: Arrays, *, xnnpack: bool) -> Exception | None:
    """Tries the model with or without XNNPACK, and returns its error. Advice to switch is given only if none."""
    try:
        model = LoadedModel(runtime, replace(setup, options={**setup.options, "xnnpack": xnnpack}))
        model.feed(arrays)
        model.function.invoke()
    except REFUSALS as error:
        return error
    return None
