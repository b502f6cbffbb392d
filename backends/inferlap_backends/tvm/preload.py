"""Imports TVM without PyTorch, which TVM otherwise loads wherever it is installed.

That would double the time to start, and add PyTorch's size to every trial's memory.
"""

import sys

_hide = "torch" not in sys.modules
if _hide:
    sys.modules["torch"] = None  # type: ignore[assignment]
try:
    import tvm  # noqa: F401
finally:
    if _hide:
        del sys.modules["torch"]
