"""Loads the tables of one or many sweeps, whether they are finished, running or killed."""

import glob
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path

import pyarrow as pa

from inferlap.errors import ConfigError, nearest
from inferlap.store.folder import LOGS, Address, Place, is_sweep, newest, place, read_marker, sweeps_in
from inferlap.store.journal import Journal
from inferlap.store.tables import TABLES


class Results(Mapping[str, pa.Table]):
    """The Arrow tables of some sweeps, as `results["ops"]` or `results.ops`. Each is read when it is first used."""

    def __init__(self, folders: Sequence[Place]) -> None:
        self.folders = tuple(folders)
        self._journals = _journals(folders)
        self._tables: dict[str, pa.Table] = {}

    @cached_property
    def _summaries(self) -> list[pa.Table]:
        return self._each("summary", None)

    @cached_property
    def folder_of(self) -> dict[str | None, Place]:
        """The folder of each sweep that has a case, by the sweep's id."""
        summaries = zip(self.folders, self._summaries, strict=True)
        return {sweep_id: folder for folder, rows in summaries for sweep_id in rows["sweep_id"].to_pylist()}

    def name_of(self, sweep_id: str | None) -> str:
        """Returns the name of a sweep's folder."""
        folder = self.folder_of[sweep_id]
        return folder.name or Path(folder).resolve().name

    def only(self, sweep_ids: Iterable[str | None]) -> "Results":
        """Returns the results without the other sweeps' folders, whose files then need not be read."""
        wanted = {self.folder_of[each] for each in sweep_ids}
        # Tables keep their columns only if a folder is left.
        return self if len(wanted) in (0, len(self.folders)) else Results([f for f in self.folders if f in wanted])

    def read(self, table: str, columns: Sequence[str] | None = None) -> pa.Table:
        """Reads a table, or only some of its columns, without keeping it in memory here."""
        return pa.concat_tables(self._each(table, columns))

    def _each(self, table: str, columns: Sequence[str] | None) -> list[pa.Table]:
        """Reads a table from each folder. Arrow decodes without Python's lock, so many small files go side by side."""
        if len(self._journals) == 1:
            return [_read(self._journals[0], table, columns)]
        with ThreadPoolExecutor(pa.cpu_count()) as pool:
            return list(pool.map(lambda journal: _read(journal, table, columns), self._journals))

    def groups(self, table: str, columns: Sequence[str]) -> Iterator[pa.Table]:
        """Yields a large table's rows, a bounded number at a time. `columns` must include `attempts.COLUMNS`."""
        for journal in self._journals:
            # A local sweep may have ended since, and its commits have then moved into the table files.
            current = journal if isinstance(journal.folder, Address) else Journal(journal.folder)
            yield from current.groups(table, columns)

    def skipped(self) -> list[str]:
        """The reasons why the sweeps left out some combinations, each once."""
        return list(dict.fromkeys(reason for journal in self._journals for reason in journal.skipped()))

    def log_folders(self) -> list[str]:
        """The folders of those sweeps that have stored the output of a failed trial."""
        found = zip(self.folders, self._journals, strict=True)
        return [f"{folder}/{LOGS}" for folder, journal in found if journal.has(LOGS)]

    def __getitem__(self, table: str) -> pa.Table:
        if table not in TABLES:
            raise KeyError(f"There is no table {table}. {nearest(table, TABLES)}")
        if table not in self._tables:
            self._tables[table] = pa.concat_tables(self._summaries) if table == "summary" else self.read(table)
        return self._tables[table]

    def __getattr__(self, table: str) -> pa.Table:
        if table not in TABLES:
            raise AttributeError(f"There is no table {table}. {nearest(table, TABLES)}")
        return self[table]

    def __contains__(self, table: object) -> bool:
        return table in TABLES

    def __iter__(self) -> Iterator[str]:
        return iter(TABLES)

    def __len__(self) -> int:
        return len(TABLES)

    def __repr__(self) -> str:
        return f"Results({', '.join(map(str, self.folders))})"


def _journals(folders: Sequence[Place]) -> list[Journal]:
    addresses = [each for each in folders if isinstance(each, Address)]
    in_buckets: Mapping[Address, Journal] = {}
    if addresses:
        from inferlap.store.bucket import journals_at

        in_buckets = journals_at(addresses)
    return [in_buckets[each] if isinstance(each, Address) else Journal(each.absolute()) for each in folders]


def _read(journal: Journal, table: str, columns: Sequence[str] | None) -> pa.Table:
    try:
        return journal.read(table, columns)
    except FileNotFoundError:
        # The sweep has ended since, and its commits have moved into the table files.
        return Journal(journal.folder).read(table, columns)


def load(*folders: str | os.PathLike[str]) -> Results:
    """Reads results folders, folders of them, or globs, here or at `s3://` addresses; by default the newest sweep.

    The tables hold the latest attempt per case, host and pass of each sweep.
    """
    found = [sweep for given in folders for sweep in _sweeps(place(given))] if folders else [newest()]
    for folder in (each for each in found if isinstance(each, Path)):
        read_marker(folder)
    return Results(list({each.resolve() if isinstance(each, Path) else each: each for each in found}.values()))


def _sweeps(path: Place) -> Sequence[Place]:
    if isinstance(path, Address):
        from inferlap.store.bucket import sweeps_at

        return sweeps_at(path)
    if is_sweep(path):
        return [path]
    if path.is_dir():
        found = sweeps_in(path)
    else:
        found = [each for each in map(Path, sorted(glob.glob(str(path)))) if is_sweep(each)]  # noqa: PTH207
    if not found:
        problem = "is not a results folder" if path.exists() else "does not exist"
        raise ConfigError(f"{path} {problem}. Name a folder that `inferlap run` wrote, such as results/NAME-TIME.")
    return found
