"""Errors whose message is written for the user: what happened, to which file or key, and what to do next."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class InferlapError(Exception):
    """Something that the user can act on. The command prints it without a traceback and exits with 1."""


class ConfigError(InferlapError):
    """A wrong command, config or file, found before anything was measured. The command exits with 2."""


class ModelError(InferlapError):
    """The model, or the inputs given to it, cannot be read or run. The case is `failed`."""


class MustNotRun(ModelError):
    """A graph reader has found that a run would be timed as something it is not, so the case fails without one."""


class DamagedModel(MustNotRun):
    """The file breaks its format's rules. It is never run: some runtimes would time whatever lies past its end."""


class Unsupported(InferlapError):
    """The node lacks the runtime, the device or the feature. The case is `unsupported`."""


class TargetLost(InferlapError):
    """A board or a phone cannot be reached. That is no case's fault, so the cohort is tried again."""


class TargetRefused(TargetLost):
    """The reason is known, such as a missing key, and trying again at once would meet it again."""


@contextmanager
def naming(path: object) -> Iterator[None]:
    """Gives an `OSError` this file's name. That of a failed read or write has none."""
    try:
        yield
    except OSError as error:
        error.filename = error.filename or str(path)
        raise


def nearest(word: str, known: Iterable[str]) -> str:
    """A sentence that names the closest known word, or all of them when none is close."""
    by_folded = {name.casefold(): name for name in known}
    if close := get_close_matches(word.casefold(), by_folded, n=1):
        return f"Did you mean {by_folded[close[0]]}?"
    return f"Choose from: {', '.join(by_folded.values())}." if by_folded else "There is none to choose from."
