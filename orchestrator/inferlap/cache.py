"""The folder for what a machine keeps between runs. Deleting it loses only time."""

import os
from contextlib import suppress
from pathlib import Path

from inferlap.errors import InferlapError


def cache_folder(*parts: str) -> Path:
    """A folder under the user's cache (`XDG_CACHE_HOME`), made if it is missing."""
    # A target has no platformdirs, and is always Linux.
    try:
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "inferlap", *parts)
    except RuntimeError:
        raise InferlapError("This user has no home folder for a cache. Set HOME, or XDG_CACHE_HOME.") from None
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def remember(folder: str, name: str, text: str) -> None:
    """Replaces a small file whole. A full or read-only cache costs a later run some time, and this one nothing."""
    with suppress(OSError):
        draft = cache_folder(folder) / f".{name}.{os.getpid()}"
        draft.write_text(text)
        draft.replace(draft.with_name(name))
