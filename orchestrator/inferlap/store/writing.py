"""Writes a sweep's results into its folder, which has only one writer at a time."""

import fcntl
import json
import os
import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path
from typing import BinaryIO, Self

import pyarrow as pa

from inferlap.errors import ConfigError, InferlapError
from inferlap.store import journal
from inferlap.store.attempts import SUMMARY_ONLY, Attempt, attempts_in, slot
from inferlap.store.durable import replacing, uninterrupted
from inferlap.store.encoding import Commit
from inferlap.store.folder import CONFIG, MARKER, PENDING, SKIPPED, Place, local_path, read_marker, remember, table_path
from inferlap.store.tables import FORMAT_VERSION, TABLES


class WriteError(InferlapError):
    """The disk is full or failing. What was committed before is safe."""


class Writer:
    """Starts a sweep in a folder, or goes on with the one that is there. On exit, each table is one file."""

    sweep_id: str
    folder: Path
    """The local folder that takes the commits."""
    out: Place
    """Where the user finds the results."""

    def __init__(
        self, folder: str | os.PathLike[str], config: str, case_ids: Sequence[str] = (), skipped: Sequence[str] = ()
    ) -> None:
        self.out = self.folder = local_path(folder)
        self._config, self._case_ids, self._skipped = config, case_ids, skipped
        self._attempts: dict[str, list[Attempt]] = defaultdict(list)
        self._hosts_stored: set[bytes] = set()

    def __enter__(self) -> Self:
        with ExitStack() as stack, self._explaining():
            marker = stack.enter_context(self._open_marker())
            self._lock(marker)
            self.sweep_id = read_marker(self.folder) or uuid.uuid4().hex[:16]
            stored = journal.Journal(self.folder)
            self._last_commit = stored.last_commit()
            for attempt in attempts_in(stored.groups):
                self._attempts[attempt.case_id].append(attempt)
            _write_marker(marker, self.sweep_id)
            self._write_config()
            self._write_skipped()
            remember(self.out)
            self._held = stack.pop_all()
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        try:
            with self._held, uninterrupted(), self._explaining():
                journal.Journal(self.folder).compact(self._case_ids)
        except WriteError:
            # On a full disk, the error that ended the run is the one to report.
            if error_type is None:
                raise

    def attempts(self, case_id: str) -> Sequence[Attempt]:
        """The attempts at a case that the folder holds."""
        return self._attempts.get(case_id, ())

    def commit(self, commit: Commit, retried: Iterable[Attempt] = ()) -> None:
        """Stores a commit, whole or not at all.

        Each attempt in it replaces the stored one of its case, host and pass. Those in `retried` go too.
        """

        def read(table: str, columns: Sequence[str]) -> Iterator[pa.Table]:
            if table in commit.tables:
                yield journal.decode(table, commit.tables[table], columns)

        added = attempts_in(read)
        replaced = {*retried, *(old for new in added for old in self.attempts(new.case_id) if _same_slot(old, new))}
        # A new budget rewrites a summary row under its own cohort id, and the samples must stay.
        rewritten = {each.key for each in added if each.cohort_id}
        keys = [(old.cohort_id, old.case_id, SUMMARY_ONLY) if old.key in rewritten else old.key for old in replaced]
        # Every cohort brings its node's row, and a long sweep need not store it each time.
        tables = {name: content for name, content in commit.tables.items() if content not in self._hosts_stored}
        with uninterrupted(), self._explaining():
            self._write_logs(commit)
            self._last_commit += 1
            journal.append(self.folder, self._last_commit, tables, keys)
            for old in replaced:
                self._attempts[old.case_id] = [each for each in self._attempts[old.case_id] if each != old]
            for new in added:
                self._attempts[new.case_id].append(new)
        if "hosts" in tables:
            self._hosts_stored.add(tables["hosts"])

    def _open_marker(self) -> BinaryIO:
        if self.folder.exists() and not self.folder.is_dir():
            raise ConfigError(f"{self.folder} is a file, and results need a folder. Choose another out=.")
        if read_marker(self.folder) is None:
            ours = [self.folder / name for name in (CONFIG, SKIPPED, PENDING)]
            ours += [table_path(self.folder, table) for table in TABLES]
            if taken := [each.name for each in ours if each.exists()]:
                raise ConfigError(
                    f"{self.out} has no {MARKER} of inferlap's, and a sweep would overwrite its {taken[0]}. "
                    "Choose another out=."
                )
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            (self.folder / MARKER).touch()
            return (self.folder / MARKER).open("r+b")
        except (PermissionError, NotADirectoryError, FileNotFoundError, FileExistsError) as error:
            raise ConfigError(f"Cannot write to {self.folder}: {error.strerror}. Choose another out=.") from error

    def _lock(self, marker: BinaryIO) -> None:
        """Keeps other writers out. The kernel frees the lock when its holder dies, however it dies."""
        try:
            fcntl.flock(marker, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ConfigError(
                f"Another inferlap is writing to {self.out}. Wait for it to end, or choose another out=."
            ) from None

    def _write_config(self) -> None:
        """Stores this run's config. An earlier run's that differs stays beside it, under a number."""
        path, content = self.folder / CONFIG, self._config.encode()
        if path.exists():
            if (earlier := path.read_bytes()) == content:
                return
            numbered = (path.with_stem(f"{path.stem}-{number}") for number in count(1))
            with replacing(next(each for each in numbered if not each.exists())) as file:
                file.write(earlier)
        with replacing(path) as file:
            file.write(content)

    def _write_skipped(self) -> None:
        if self._skipped or (self.folder / SKIPPED).exists():
            with replacing(self.folder / SKIPPED) as file:
                file.write(json.dumps(self._skipped, indent=2).encode())

    def _write_logs(self, commit: Commit) -> None:
        for name, content in commit.logs.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            with replacing(self.folder / name) as file:
                file.write(content)

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        """Turns a failed write into an error that says what to do."""
        try:
            yield
        except OSError as error:
            raise WriteError(
                f"Cannot write to {self.folder}: {error.strerror or error}. Finished cohorts are kept. "
                "Free some space on that disk, or repair it, and resume with the same out=."
            ) from error


def _same_slot(one: Attempt, other: Attempt) -> bool:
    return (slot(one.pass_name), one.host) == (slot(other.pass_name), other.host)


def _write_marker(marker: BinaryIO, sweep_id: str) -> None:
    """Marks the folder with this inferlap's format, so that an older one refuses it instead of dropping columns.

    The file holds the lock, so it cannot be replaced. One small write covers all of it, which a crash cannot halve.
    """
    content = json.dumps({"sweep_id": sweep_id, "format_version": FORMAT_VERSION}).encode()
    marker.write(content.ljust(os.fstat(marker.fileno()).st_size - 1) + b"\n")
    marker.flush()
    os.fsync(marker.fileno())
