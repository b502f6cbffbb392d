"""Lists and hashes the files of a model or an input, so that they are identified by their content."""

from collections.abc import Sequence
from pathlib import Path

from inferlap.errors import ConfigError
from inferlap.job import Bundle
from inferlap.target.files import digest


def bundle(path: Path, companions: Sequence[str] = ()) -> Bundle:
    """Bundles a file with those beside it that it needs, or a folder with all but its hidden files."""
    root = path.parent
    if path.is_dir():
        within = (each.relative_to(path) for each in path.rglob("*") if each.is_file())
        files = sorted(str(path.name / each) for each in within if not any(part[0] == "." for part in each.parts))
    else:
        files = [path.name, *sorted(set(companions) - {path.name})]
    return listed(root, path.name, files)


def listed(root: Path, entry: str, files: Sequence[str]) -> Bundle:
    """Bundles exactly these files, which are relative to `root`."""
    try:
        size_bytes = sum((root / each).stat().st_size for each in files)
        return Bundle(root, entry, tuple(files), digest(root, files), size_bytes)
    except OSError as error:
        raise ConfigError(f"Cannot read {error.filename}: {error.strerror}.") from None
