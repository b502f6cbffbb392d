"""Writes a sweep to a bucket, by way of a results folder on this machine: its local journal.

The journal takes each commit first, and is removed once the bucket has all of it. It has a random id, which every
manifest that is uploaded from it repeats. So a journal that an earlier run left is known to be ahead of the bucket if
the manifest has its id, and otherwise another machine has taken the sweep over.
"""

import hashlib
import shutil
import threading
import uuid
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO, Self

from platformdirs import user_state_path

from inferlap.errors import ConfigError, InferlapError
from inferlap.store.attempts import Attempt
from inferlap.store.bucket import SWEEP_FILE, TABLE_FILES, Bucket, Manifest, object_for
from inferlap.store.durable import replacing, sync, uninterrupted
from inferlap.store.encoding import Commit
from inferlap.store.folder import MARKER, PENDING, Address
from inferlap.store.writing import Writer

_ID = ".journal-id"
_RETRY_SECS = 5


class UploadError(InferlapError):
    """The bucket lacks some results. They are safe in the local journal."""


class TakenOver(ConfigError):
    """Another run has begun to write to the same address."""


def journal_folder(address: Address) -> Path:
    """Where this machine keeps an address's journal. That is not in the cache, which may be deleted at any time."""
    return user_state_path("inferlap") / "journals" / hashlib.sha256(address.encode()).hexdigest()[:16]


def latest_copy(address: Address) -> Path | Address | None:
    """Where the sweep that a run would resume can be read, or None if it would begin a new one."""
    manifest, folder = Bucket(address).manifest(), journal_folder(address)
    if _is_ahead(folder, manifest):
        return folder
    return address if manifest.is_sweep else None


def _is_ahead(folder: Path, manifest: Manifest) -> bool:
    return (folder / _ID).is_file() and (folder / _ID).read_text() == manifest.journal_id


class BucketWriter(Writer):
    """Uploads each commit in the background, so that a slow or lost server does not hold up the measuring."""

    out: Address

    def __init__(
        self,
        out: Address,
        config: str,
        case_ids: Sequence[str],
        warn: Callable[[str], None],
        skipped: Sequence[str] = (),
    ) -> None:
        super().__init__(journal_folder(out), config, case_ids, skipped)
        self.out, self._bucket, self._warn = out, Bucket(out), warn
        self._uploader = threading.Thread(target=self._keep_uploading, name="uploader")
        self._committing, self._wake = threading.Lock(), threading.Event()
        self._ending = False
        self._taken_over: TakenOver | None = None
        self._objects: dict[str, str] = {}
        """The object of each file that is uploaded. Only compaction changes a file during a run."""

    def __enter__(self) -> Self:
        with ExitStack() as stack, self._explaining():
            self._lock(stack.enter_context(self._open_lock()))
            self._stored = self._bucket.manifest()
            if _is_ahead(self.folder, self._stored):
                self._id = str(self._stored.journal_id)
            else:
                self._id = uuid.uuid4().hex
                self._download()
            super().__enter__()
            stack.enter_context(self._held)
            # This takes the sweep over, and proves before any measuring that the credentials allow writing.
            self._upload()
            with replacing(self.folder / _ID) as file:
                file.write(self._id.encode())
            sync(self.folder)
            self._uploader.start()
            self._locked = stack.pop_all()
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        with self._locked:
            with uninterrupted():
                self._ending = True
                self._wake.set()
                self._uploader.join()
                super().__exit__(error_type)
            self._objects = {name: key for name, key in self._objects.items() if name not in TABLE_FILES}
            try:
                self._upload(with_tables=True)
            except ConfigError as error:
                if error_type is None:
                    raise self._unfinished(error) from error
                if error_type is not UploadError:
                    self._warn(str(self._unfinished(error)))
            else:
                (self.folder / _ID).unlink()
                shutil.rmtree(self.folder)

    def commit(self, commit: Commit, retried: Iterable[Attempt] = ()) -> None:
        with self._committing:
            super().commit(commit, retried)
        self._wake.set()
        if self._taken_over:
            raise self._unfinished(self._taken_over)

    def _open_lock(self) -> BinaryIO:
        """Opens a file beside the journal. The journal may be replaced or removed, so its own lock is not enough."""
        try:
            self.folder.parent.mkdir(parents=True, exist_ok=True)
            return self.folder.with_suffix(".lock").open("wb")
        except OSError as error:
            raise ConfigError(
                f"Results for {self.out} go to {self.folder.parent} first, which cannot be written: {error.strerror}. "
                "Set XDG_STATE_HOME to another folder."
            ) from error

    def _download(self) -> None:
        """Makes the journal a copy of what the bucket holds."""
        if (self.folder / _ID).is_file():
            kept = self.folder.rename(self.folder.with_name(f"{self.folder.name}-{self._id[:8]}"))
            self._warn(
                f"{self.out} has changed since this machine's last run, which had not finished its upload. "
                f"This run goes on from the bucket. The earlier one's results are kept in {kept}."
            )
        elif self.folder.exists():
            shutil.rmtree(self.folder)
        for name in self._stored.files:
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            with replacing(self.folder / name) as file:
                file.write(self._bucket.read(self._stored, name))

    def _keep_uploading(self) -> None:
        failing = False
        while True:
            self._wake.wait(_RETRY_SECS if failing else None)
            self._wake.clear()
            if self._ending:
                return
            try:
                self._upload()
                failing = False
            except TakenOver as error:
                self._taken_over = error
                return
            except (ConfigError, OSError) as error:
                if not failing:
                    self._warn(f"{error} Results are kept in {self.folder} until the upload succeeds.")
                failing = True

    def _upload(self, with_tables: bool = False) -> None:
        """Brings the bucket up to the journal's last commit. If this stops at any point, it can simply be repeated."""
        with self._committing:
            found = [str(path.relative_to(self.folder)) for path in self.folder.rglob("*") if path.is_file()]
        stored = set(self._stored.files.values())
        names = sorted(filter(SWEEP_FILE.fullmatch, found))
        for name in (each for each in names if each not in self._objects):
            content = (self.folder / name).read_bytes()
            if (key := object_for(content)) not in stored:
                self._bucket.write(key, content)
            self._objects[name] = key
        manifest = Manifest({name: self._objects[name] for name in names}, self._id)
        if copies := self._to_copy(manifest, with_tables):
            self._check_not_taken_over()
            for name in copies:
                self._bucket.copy(manifest.files[name], name)
        self._check_not_taken_over()
        self._bucket.write_manifest(manifest)
        self._stored = manifest

    def _to_copy(self, manifest: Manifest, with_tables: bool) -> list[str]:
        """The files to put under their own names. The marker goes first, since it shows whose the others are."""
        changed = [name for name, key in manifest.files.items() if key != self._stored.files.get(name)]
        others = [name for name in changed if name not in TABLE_FILES and not name.startswith(f"{PENDING}/")]
        tables = [name for name in TABLE_FILES if with_tables and name in manifest.files]
        return [*sorted(others, key=lambda name: name != MARKER), *tables]

    def _check_not_taken_over(self) -> None:
        found = self._bucket.manifest()
        # Until there is a manifest, the files that are found include this run's own copies.
        unclaimed = found.journal_id is None and self._stored.journal_id is None
        if not (found.journal_id == self._id or found == self._stored or unclaimed):
            raise TakenOver(f"Another run has begun to write to {self.out}, or its results were deleted.")

    def _unfinished(self, error: InferlapError) -> UploadError:
        advice = "Let that run end first." if isinstance(error, TakenOver) else "The same command finishes the upload."
        return UploadError(f"{error} Nothing is lost: the results are in {self.folder}. {advice}")
