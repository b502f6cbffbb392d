"""Helpers that several of the built-in backends share. They are no part of the plugin contract."""

import os
import shlex
import subprocess
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from textwrap import shorten
from typing import IO, Any

from inferlap.backend import ModelError, Setup, Unsupported, nearest
from inferlap.graph import Shape

_FEW = 0.5
"""Under this share of the operators, a delegate's name would misdescribe the case."""
_MESSAGE_CHARS = 500
"""A compiler's message can quote a whole module, so only this much of it is kept."""


def requested_outputs(setup: Setup, known: Collection[str]) -> list[str]:
    """Returns the outputs that the case names, if any. Raises `ModelError` for one that the model lacks."""
    for name in setup.request.outputs:
        if name not in known:
            raise ModelError(f"{setup.path.name} has no output {name}. {nearest(name, known)}")
    return list(setup.request.outputs)


def check_shape(name: str, declared: Sequence[int | str | None], given: Shape) -> None:
    """Refuses a shape for an input that the file fixes to another. A free dimension is a name or None."""
    pairs = zip(declared, given, strict=False)
    if len(given) != len(declared) or any(isinstance(dim, int) and dim != size for dim, size in pairs):
        fixed = ", ".join("?" if dim is None else str(dim) for dim in declared)
        raise ModelError(
            f"The model does not run with the shape {name} {list(given)}: the file fixes it to [{fixed}]. "
            "Use that shape, or export the model with a free dimension there."
        )


def few_operators(delegate: str, taken: int, total: int, in_bodies: int = 0) -> dict[str, str]:
    """Returns the warning `delegation` if the delegate took few of the operators, and otherwise no warning."""
    if taken >= _FEW * total:
        return {}
    inside = f", and {in_bodies} inside its control flow" if in_bodies else ""
    return {
        "delegation": f"{delegate} took {taken} of the model's {total} operators{inside}; "
        "the rest ran on the CPU without it."
    }


@contextmanager
def blamed(what: str, kind: type[Exception] = ModelError, advice: str = "") -> Iterator[None]:
    """Turns any exception into an error for the user that says what was being done.

    TVM and PyTorch raise nearly every built-in type, so none can be singled out.
    """
    try:
        yield
    except (ModelError, Unsupported):
        raise
    except Exception as error:
        cause = shorten(str(error), _MESSAGE_CHARS) or type(error).__name__
        raise kind(f"{what}: {cause.rstrip('.')}. {advice}".strip()) from error


def c_compiler() -> list[str]:
    """Returns the command of this node's C compiler."""
    return shlex.split(os.environ.get("CC") or "cc")


def build_library(source: Path, library: Path, *flags: str) -> None:
    """Compiles a C file into a shared library.

    Raises `FileNotFoundError` without a compiler, and `CalledProcessError` with its complaint.
    """
    command = [*c_compiler(), "-shared", "-fPIC", "-O2", *flags, str(source), "-o", str(library)]
    subprocess.run(command, check=True, capture_output=True, errors="replace")


@contextmanager
def stderr_to(file: IO[Any]) -> Iterator[None]:
    """Redirects standard error for native code too, which `contextlib.redirect_stderr` does not reach."""
    saved = os.dup(2)
    try:
        os.dup2(file.fileno(), 2)
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)
