"""Tidies ONNX Runtime's messages. This needs no runtime, since they may come from a phone."""

import re

_NOISE = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : |Error in execution: |Load model from .*? failed:"
    r"|Status Message: |\S+\.(?:cc|h|cpp):\d+ (?:.*?\)(?: const)?(?: \[with .*?\])? )?"
)
"""Status codes, and the C++ file and function that raised."""
_FAILED_NODE = re.compile(r"Non-zero status code returned while running (\S+) node\. Name:'([^']*)' ")


def cause(error: Exception | str) -> str:
    """Returns the runtime's message on one line, without status codes and C++ names."""
    text = _FAILED_NODE.sub(r"the \1 node \2 failed: ", str(error))
    return " ".join(_NOISE.sub("", text).split()).rstrip(". ")
