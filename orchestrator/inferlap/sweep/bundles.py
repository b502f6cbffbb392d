"""Files identified by their content."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

from inferlap.errors import ConfigError
from inferlap.job import Bundle


def bundle(path: Path, companions: Sequence[str] = ()) -> Bundle:
    """A file with those beside it that it needs, or a folder with all but its hidden files."""
    root = path.parent
    if path.is_dir():
        within = (each.relative_to(path) for each in path.rglob("*") if each.is_file())
        files = sorted(str(path.name / each) for each in within if not any(part[0] == "." for part in each.parts))
    else:
        files = [path.name, *sorted(set(companions) - {path.name})]
    try:
        size_bytes = sum((root / each).stat().st_size for each in files)
        return Bundle(root, path.name, tuple(files), digest(root, files), size_bytes)
    except OSError as error:
        raise ConfigError(f"Cannot read {error.filename}: {error.strerror}.") from None


def digest(root: Path, files: Sequence[str]) -> str:
    """For one file its SHA-256; for several, that of what `sha256sum` prints for them in `root`."""
    hashes = [_sha256(root / name) for name in files]
    listing = "".join(f"{each}  {name}\n" for each, name in zip(hashes, files, strict=True))
    return hashes[0] if len(files) == 1 else hashlib.sha256(os.fsencode(listing)).hexdigest()


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
