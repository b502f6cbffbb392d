"""Finds the PyTorch module that a node was exported from."""

import re
from itertools import pairwise

from inferlap.graph.onnx.schema import NodeField, PairField
from inferlap.graph.onnx.wire import Message

_SCOPES = "pkg.torch.onnx.name_scopes"


def module_of(node: Message, name: str) -> str | None:
    """Returns the module's path as `named_modules` gives it, or None if the file does not tell it."""
    if name.startswith("/"):
        # The TorchScript exporter writes /layer1/layer1.0/conv1/Conv: a child of a list repeats its parent's name.
        scopes = name.split("/")[1:-1]
        pairs = pairwise([*scopes, ""])
        kept = (scope for scope, inner in pairs if not inner.startswith(f"{scope}."))
        return ".".join(kept) or None
    for entry in node.messages(NodeField.METADATA):
        if entry.text(PairField.KEY) == _SCOPES:
            # A list's text, such as ['', 'layer1', 'layer1.0', 'conv2d']. The last item is the node itself.
            modules: list[str] = re.findall(r"'([^']*)'", entry.text(PairField.VALUE))[:-1]
            return next(filter(None, reversed(modules)), None)
    return None
