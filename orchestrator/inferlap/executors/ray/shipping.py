"""Models and input files travel to a node in pieces, once, and stay in its cache under their hash."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from inferlap.cache import cache_folder
from inferlap.errors import InferlapError
from inferlap.job import Bundle, Case, Cohort
from inferlap.sweep.bundles import digest

_PIECE_BYTES = 4 << 20


def bundles(cohort: Cohort) -> list[Bundle]:
    found = (bundle for case in cohort.cases for bundle in (case.model.bundle, *case.input_files.values()))
    return list({bundle.sha256: bundle for bundle in found}.values())


def pieces(bundle: Bundle) -> Iterator[tuple[str, int, bytes]]:
    """Each with its file and its offset. An empty file has one too."""
    for file in bundle.files:
        try:
            with (bundle.root / file).open("rb") as source:
                for offset in range(0, os.fstat(source.fileno()).st_size or 1, _PIECE_BYTES):
                    yield file, offset, source.read(_PIECE_BYTES)
        except OSError as error:
            raise InferlapError(f"{bundle.root / file} can no longer be read: {error.strerror}.") from error


class Depot:
    """The node's side. A bundle's folder appears only once it is whole and has the right hash."""

    def __init__(self) -> None:
        self._folder = cache_folder("bundles")
        self._arriving: Path | None = None

    def has(self, bundle: Bundle) -> bool:
        return (self._folder / bundle.sha256).is_dir()

    def receive(self, bundle: Bundle, file: str, offset: int, piece: bytes) -> None:
        if self._arriving is None or (file, offset) == (bundle.files[0], 0):
            self._discard()
            self._arriving = Path(tempfile.mkdtemp(prefix=".arriving-", dir=cache_folder("bundles")))
        (self._arriving / file).parent.mkdir(parents=True, exist_ok=True)
        with (self._arriving / file).open("ab") as target:
            target.write(piece)
            target.flush()
            os.fsync(target.fileno())

    def keep(self, bundle: Bundle) -> None:
        assert self._arriving is not None
        try:
            if digest(self._arriving, bundle.files) != bundle.sha256:
                raise InferlapError(f"{bundle.path} has changed since the sweep began. Resume to measure it as it is.")
            self._arriving.rename(self._folder / bundle.sha256)
        except OSError:
            if not self.has(bundle):  # Otherwise another sweep sent it meanwhile.
                raise
        finally:
            self._discard()

    def rehomed(self, cohort: Cohort) -> Cohort:
        """The cohort with this node's copies in place of the driver's files."""
        return replace(cohort, cases=tuple(map(self._rehomed_case, cohort.cases)))

    def _rehomed_case(self, case: Case) -> Case:
        return replace(
            case,
            model=replace(case.model, bundle=self._copy(case.model.bundle)),
            input_files={name: self._copy(bundle) for name, bundle in case.input_files.items()},
        )

    def _copy(self, bundle: Bundle) -> Bundle:
        root = self._folder / bundle.sha256
        # A lone file's hash leaves out its name, so it may have come under another.
        if len(bundle.files) == 1 and not (wanted := root / bundle.files[0]).exists():
            wanted.parent.mkdir(parents=True, exist_ok=True)
            wanted.hardlink_to(next(each for each in root.rglob("*") if each.is_file()))
        return replace(bundle, root=root)

    def _discard(self) -> None:
        if self._arriving:
            shutil.rmtree(self._arriving, ignore_errors=True)
        self._arriving = None
