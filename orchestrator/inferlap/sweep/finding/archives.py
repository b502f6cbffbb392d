"""Unpacks a zip or tar file of models, such as a MediaPipe `.task` bundle, into inferlap's cache."""

import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO

from inferlap.cache import cache_folder
from inferlap.errors import ConfigError
from inferlap.sweep.finding.bundles import bundle

BUNDLE_SUFFIX = ".task"
"""An archive with this suffix holds nothing but a model's parts. So it is opened wherever it is found."""
SUFFIXES = (BUNDLE_SUFFIX, ".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")

_MAX_MEMBERS = 10_000
_MAX_DEPTH = 4
_MAX_GROWTH, _ALWAYS_ALLOWED_BYTES = 100, 256 << 20
"""Weights hardly compress, so an archive that grows more than this holds something else, and might fill the disk."""

_Member = tuple[str, int, Callable[[], IO[bytes] | None] | None]
"""A member's name, its size, and for a regular file the function that opens it."""


def is_archive(path: Path) -> bool:
    import tarfile
    import zipfile

    with suppress(OSError, EOFError):
        return path.is_file() and (zipfile.is_zipfile(path) or tarfile.is_tarfile(path))
    return False


def unpacked(path: Path) -> Path:
    """Returns a folder with the archive's files and name. A bundle inside the archive has become a folder too."""
    archive = bundle(path)
    folder = cache_folder("archives", archive.sha256) / path.name
    if not folder.exists():
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            try:
                _Unpacker(max(_ALWAYS_ALLOWED_BYTES, _MAX_GROWTH * archive.size_bytes)).unpack(path, Path(scratch, "0"))
            except Exception as error:  # Each kind of compression has errors of its own.
                advice = "Download it again, or unpack it yourself and name the models."
                raise ConfigError(f"Cannot unpack {path}: {str(error).rstrip('.')}. {advice}") from None
            with suppress(OSError):  # Another process has just put the same files there.
                Path(scratch, "0").rename(folder)
    return folder


class _Unpacker:
    """Writes only regular files, below one folder. Its limits count the bundles inside an archive too."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes, self._bytes, self._members = max_bytes, 0, 0

    def unpack(self, archive: Path, folder: Path, depth: int = 1) -> None:
        if depth > _MAX_DEPTH:
            raise ValueError(f"its bundles lie more than {_MAX_DEPTH} deep")
        folder.mkdir()
        for name, size_bytes, opener in _members(archive):
            self._count(size_bytes)
            relative = PurePosixPath(name.replace("\\", "/"))
            if relative.is_absolute() or ".." in relative.parts:
                raise ValueError(f"its member {name!r} lies outside its folder")
            if opener and (source := opener()):
                path = folder / relative
                path.parent.mkdir(parents=True, exist_ok=True)
                with source, path.open("wb") as file:
                    shutil.copyfileobj(source, file)
                if path.suffix.lower() == BUNDLE_SUFFIX and is_archive(path):
                    packed = path.rename(path.with_name(f".{path.name}"))
                    self.unpack(packed, path, depth + 1)
                    packed.unlink()

    def _count(self, size_bytes: int) -> None:
        """Neither library reads more of a member than its stated size, so that can be trusted."""
        self._members += 1
        self._bytes += size_bytes
        if self._members > _MAX_MEMBERS:
            raise ValueError(f"it has more than {_MAX_MEMBERS:,} members")
        if self._bytes > self._max_bytes:
            raise ValueError(f"it would grow to more than {_MAX_GROWTH} times its size")


def _members(path: Path) -> Iterator[_Member]:
    import tarfile
    import zipfile

    # A tar file that ends with a zip file would pass for one, so it is tried first.
    if tarfile.is_tarfile(path):
        with tarfile.open(path) as tar:
            for each in tar:
                yield each.name, each.size, partial(tar.extractfile, each) if each.isfile() else None
    else:
        with zipfile.ZipFile(path) as zipped:
            for info in zipped.infolist():
                yield info.filename, info.file_size, None if info.is_dir() else partial(zipped.open, info)
