"""Stores and reads a folder's rows, which are those in its table files and then those in its pending commits.

A commit is one numbered zip file, with a Parquet file per table and the attempts that it replaces. Each table file
records the last commit that it includes, so a compaction can stop between any two tables and nothing counts twice.
"""

import json
import zipfile
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from inferlap.errors import ConfigError
from inferlap.store.attempts import COLUMNS, Key, without
from inferlap.store.durable import replacing, sync
from inferlap.store.encoding import schema
from inferlap.store.folder import PENDING, SKIPPED, Place, check_format, table_path
from inferlap.store.tables import TABLES

_LAST_COMMIT = b"inferlap.last_commit"
_FORMAT = b"inferlap.format_version"
_REPLACED = "replaced.json"

# These bound the memory of a compaction. Small tables cost far more memory than their rows do.
_GROUP_ROWS = 1 << 16
_GROUP_PIECES = 256


def append(folder: Path, number: int, tables: Mapping[str, bytes], replaced: Collection[Key]) -> None:
    """Writes a pending commit durably. `replaced` names the earlier attempts whose rows it supersedes."""
    pending = folder / PENDING
    if not pending.exists():
        pending.mkdir()
        sync(folder)
    with replacing(pending / f"{number:08}.zip") as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(_REPLACED, json.dumps(list(replaced)))
        for table, content in tables.items():
            archive.writestr(table, content)
    sync(pending)


def decode(table: str, content: bytes, columns: Sequence[str] | None = None) -> pa.Table:
    """Reads one table of a commit, or some of its columns."""
    return pq.ParquetFile(pa.BufferReader(content)).read(_declared(table, columns).names, use_threads=False)


def _joined(pieces: Sequence[pa.Table], declared: pa.Schema) -> pa.Table:
    """Joins pieces into one table of the declared columns. A column that an older piece lacks is null there."""
    # The usual case needs no copy, which would take as long as reading a small sweep does.
    if len(pieces) == 1 and pieces[0].schema.equals(declared):
        return pieces[0].replace_schema_metadata(declared.metadata)
    empty = pa.Table.from_batches([], declared)
    return pa.concat_tables([empty, *pieces], promote_options="default").combine_chunks()


def _declared(table: str, columns: Sequence[str] | None) -> pa.Schema:
    whole = schema(table)
    return whole if columns is None else pa.schema(each for each in whole if each.name in columns)


@contextmanager
def _naming_damage(path: str) -> Iterator[None]:
    """Turns a failure to decode a file into an error that names it."""
    try:
        yield
    except (pa.ArrowInvalid, zipfile.BadZipFile, OSError) as error:
        # Arrow reports a bad page as an `OSError` too, but only the system's have a number.
        if isinstance(error, OSError) and error.errno:
            raise
        raise ConfigError(f"{path} is damaged ({' '.join(str(error).split())}). Restore it from a copy.") from error


def _check_types(path: str, found: pa.Schema, declared: pa.Schema) -> None:
    if found.equals(declared):
        return
    types = dict(zip(declared.names, declared.types, strict=True))
    for each in found:
        if each.type not in (wanted := types.get(each.name, each.type), pa.null()):
            raise ConfigError(
                f"Another program has written {path}: its column {each.name} is {each.type}, not {wanted}. "
                "Restore it from a copy."
            )


class Journal:
    """A view of a results folder's table files and of the commits that were pending when it was made.

    Reading raises `FileNotFoundError` if a writer has compacted the folder in the meantime.
    """

    def __init__(self, folder: Place) -> None:
        self.folder = folder
        self._commits = {int(Path(name).stem): name for name in sorted(self._pending())}

    def last_commit(self) -> int:
        """The number of the latest commit, pending or compacted, or 0 if there is none."""
        return max(0, *self._commits, *(self._table_file(table)[1] for table in TABLES))

    def skipped(self) -> list[str]:
        """The reason for each combination that the latest run left out."""
        if not self.has(SKIPPED):
            return []
        with self._open(SKIPPED) as file:
            return list(json.loads(file.read()))

    def read(self, table: str, columns: Sequence[str] | None = None) -> pa.Table:
        """Reads all of a table's current rows, or only some of their columns."""
        wanted = None if columns is None else [*columns, *COLUMNS]
        rows = _joined(list(self.groups(table, wanted)), _declared(table, wanted))
        return rows if columns is None else rows.select(columns)

    def groups(self, table: str, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        """Yields a table's current rows, a bounded number at a time. `columns` must include `attempts.COLUMNS`."""
        groups = _grouped(self._pieces(table, columns), _declared(table, columns))
        if table == "hosts":
            latest = {host: rows.slice(at, 1) for rows in groups for at, host in enumerate(rows["host"].to_pylist())}
            return _grouped(iter(latest.values()), _declared(table, columns))
        return groups

    def compact(self, case_ids: Sequence[str] = ()) -> None:
        """Leaves each table as one file, and no pending commit.

        Cohorts end in any order, so each group of summary rows is put in the order of `case_ids`, after other cases.
        """
        places = {case_id: place for place, case_id in enumerate(case_ids)}
        folder, last = Path(self.folder), self.last_commit()
        for table in TABLES:
            current, included = self._table_file(table)
            if current is None or included < last:
                with replacing(table_path(folder, table)) as file:
                    self._write(table, last, file, places)
        sync(folder)
        pending = folder / PENDING
        for path in [*(folder / name for name in self._commits.values()), *pending.glob(".*.partial")]:
            path.unlink()
        if pending.exists() and not any(pending.iterdir()):
            pending.rmdir()

    # These three are all that reading asks of the file system. A sweep in a bucket has its own.

    def _pending(self) -> list[str]:
        return [f"{PENDING}/{each.name}" for each in Path(self.folder, PENDING).glob("[0-9]*.zip")]

    def has(self, name: str) -> bool:
        """Whether the sweep has a file or a folder of that name."""
        return Path(self.folder, name).exists()

    def _open(self, name: str) -> pa.NativeFile:
        return pa.OSFile(bytes(Path(self.folder, name)))

    @contextmanager
    def _archive(self, number: int) -> Iterator[zipfile.ZipFile]:
        name = self._commits[number]
        with _naming_damage(f"{self.folder}/{name}"), self._open(name) as file:
            yield zipfile.ZipFile(file)

    def _write(self, table: str, last: int, file: BinaryIO, places: Mapping[str, int]) -> None:
        stamped = schema(table).with_metadata({**schema(table).metadata, _LAST_COMMIT: str(last)})
        with pq.ParquetWriter(file, stamped, compression="zstd") as writer:
            for rows in self.groups(table):
                writer.write_table(_in_order(rows, places) if table == "summary" else rows)

    def _table_file(self, table: str) -> tuple[pq.ParquetFile | None, int]:
        """Opens a table's file, if it has one, and gives the number of the last commit in it."""
        name = f"{table}.parquet"
        if not self.has(name):
            return None, 0
        path = f"{self.folder}/{name}"
        with _naming_damage(path):
            file = pq.ParquetFile(self._open(name), pre_buffer=False)
        stamps = file.metadata.metadata or {}
        check_format(int(stamps.get(_FORMAT, 0)), path)
        _check_types(path, file.schema_arrow, schema(table))
        return file, int(stamps.get(_LAST_COMMIT, 0))

    @cached_property
    def _contents(self) -> dict[int, tuple[frozenset[str], list[Key]]]:
        """Each commit's tables, and the attempts that it replaces."""
        contents = {}
        for number in self._commits:
            with self._archive(number) as archive:
                replaced = [tuple(key) for key in json.loads(archive.read(_REPLACED))]
                contents[number] = frozenset(archive.namelist()), replaced
        return contents

    def _pieces(self, table: str, columns: Sequence[str] | None) -> Iterator[pa.Table]:
        file, included = self._table_file(table)
        later = {number: content for number, content in self._contents.items() if number > included}
        replaced = Counter(key for _, keys in later.values() for key in keys)
        # A table without rows has no row group, and pyarrow 18 fails to iterate over none.
        if file is not None and file.num_row_groups:
            with _naming_damage(f"{self.folder}/{table}.parquet"):
                for batch in file.iter_batches(_GROUP_ROWS, columns=_declared(table, columns).names, use_threads=False):
                    yield without(table, pa.Table.from_batches([batch]), replaced)
        for number, (tables, keys) in later.items():
            # A commit replaces only rows that came before it.
            if keys:
                replaced -= Counter(keys)
            if table in tables:
                with self._archive(number) as archive:
                    yield without(table, decode(table, archive.read(table), columns), replaced)


def _in_order(rows: pa.Table, places: Mapping[str, int]) -> pa.Table:
    found = [places.get(case_id, -1) for case_id in rows["case_id"].to_pylist()]
    # `take` would load Arrow's compute module, which a quick run has no time for.
    return rows if found == sorted(found) else rows.take(sorted(range(len(found)), key=found.__getitem__))


def _grouped(pieces: Iterator[pa.Table], declared: pa.Schema) -> Iterator[pa.Table]:
    group: list[pa.Table] = []
    rows = 0
    for piece in pieces:
        group.append(piece)
        rows += piece.num_rows
        if rows >= _GROUP_ROWS or len(group) >= _GROUP_PIECES:
            yield _joined(group, declared)
            group, rows = [], 0
    if rows:
        yield _joined(group, declared)
