"""Turns the exceptions of TVM and its neighbours into errors for the user."""

from collections.abc import Iterator
from contextlib import contextmanager
from textwrap import shorten

from inferlap.backend import ModelError, Unsupported

# TVM's messages can quote a whole module.
_MESSAGE_CHARS = 500


@contextmanager
def blamed(what: str, kind: type[Exception] = ModelError, advice: str = "") -> Iterator[None]:
    """Says what was being done. TVM raises nearly every built-in type, so none can be singled out."""
    try:
        yield
    except (ModelError, Unsupported):
        raise
    except Exception as error:
        cause = shorten(str(error), _MESSAGE_CHARS) or type(error).__name__
        raise kind(f"{what}: {cause.rstrip('.')}. {advice}".strip()) from error
