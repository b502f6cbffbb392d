"""What every .gguf model begins and ends with. The file itself declares no input and no output."""

from dataclasses import replace

from inferlap.backend import ModelError
from inferlap.graph import InputRequest, InputSpec, uses
from inferlap.graph.phases import DecoderStep

IDS, LOGITS = "input_ids", "logits"
EMBEDDING, HEAD = "token_embd.weight", "output.weight"
"""The first and the last weights. A model without the second uses the first again."""


def ids_input(step: DecoderStep, vocabulary: int) -> InputSpec:
    return InputSpec(IDS, "int32", (1, step.new), use=uses.index(vocabulary))


def step_of(request: InputRequest) -> DecoderStep:
    """Returns the step that the request asks for. Without a phase, as `inspect` may have it, that is the prefill."""
    if request.signature or (request.batch or 1) > 1:
        raise ModelError("A .gguf model runs one sequence, and has no signatures. Give model.phase and model.tokens.")
    step = replace(request, phase=request.phase or "prefill").step
    assert step
    return step
