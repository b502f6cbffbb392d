"""Models and input files travel to a node in pieces, once, and stay in its cache under their hash."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from inferlap.cache import cache_folder
from inferlap.errors import InferlapError
from inferlap.job import Bundle, Cohort
from inferlap.store.durable import replacing
from inferlap.target.files import digest

_PIECE_BYTES = 4 << 20
_FILES, _NAMES = "files", "names.json"


def bundles(cohort: Cohort) -> list[Bundle]:
    """The models, input files and examples that a cohort needs, each once."""
    found = (bundle for case in cohort.cases for bundle in case.node_files)
    return list({_key(bundle): bundle for bundle in found}.values())


def pieces(bundle: Bundle) -> Iterator[tuple[str, int, bytes]]:
    """Reads a bundle in pieces, and yields each with its file and its offset. An empty file has one piece too."""
    for file in bundle.files:
        try:
            with (bundle.root / file).open("rb") as source:
                for offset in range(0, os.fstat(source.fileno()).st_size or 1, _PIECE_BYTES):
                    yield file, offset, source.read(_PIECE_BYTES)
        except OSError as error:
            raise InferlapError(f"{bundle.root / file} can no longer be read: {error.strerror}.") from error


class BundleCache:
    """Receives bundles on a node. A bundle's folder appears only once it is whole and has the right hash."""

    def __init__(self) -> None:
        self._arriving: Path | None = None

    def has(self, bundle: Bundle) -> bool:
        return (_home(bundle) / _NAMES).is_file()

    def receive(self, bundle: Bundle, file: str, offset: int, piece: bytes) -> None:
        if self._arriving is None or (file, offset) == (bundle.files[0], 0):
            self._discard()
            self._arriving = Path(tempfile.mkdtemp(prefix=".arriving-", dir=cache_folder("bundles")))
        path = self._arriving / _FILES / file
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab") as target:
            target.write(piece)
            target.flush()
            os.fsync(target.fileno())

    def keep(self, bundle: Bundle) -> None:
        """Checks the hash of the bundle that has just arrived, and moves it into the cache."""
        assert self._arriving is not None
        try:
            if digest(self._arriving / _FILES, bundle.files) != bundle.sha256:
                raise InferlapError(f"{bundle.path} has changed since the sweep began. Resume to measure it as it is.")
            with replacing(self._arriving / _NAMES) as file:
                file.write(json.dumps([bundle.entry, bundle.files]).encode())
            self._arriving.rename(_home(bundle))
        except OSError:
            if not self.has(bundle):  # Otherwise another sweep sent it meanwhile.
                raise
        finally:
            self._discard()

    def _discard(self) -> None:
        if self._arriving:
            shutil.rmtree(self._arriving, ignore_errors=True)
        self._arriving = None


def rehomed(cohort: Cohort) -> Cohort:
    """The cohort with this node's copies in place of the driver's files."""
    return replace(cohort, cases=tuple(case.with_node_files(local_copy) for case in cohort.cases))


def local_copy(bundle: Bundle) -> Bundle:
    """The node's copy of a bundle. A lone file's hash leaves out its name, so the copy may have another."""
    entry, files = json.loads((_home(bundle) / _NAMES).read_bytes())
    return replace(bundle, root=_home(bundle) / _FILES, entry=entry, files=tuple(files))


def _home(bundle: Bundle) -> Path:
    return cache_folder("bundles") / _key(bundle)


def _key(bundle: Bundle) -> str:
    """The name of a bundle's folder. It includes the suffix, which can decide how a file is read."""
    return bundle.sha256 + Path(bundle.entry).suffix
