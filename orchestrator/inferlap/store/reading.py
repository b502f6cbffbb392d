"""Loads the tables of one or many sweeps, whether they are finished, running or killed."""

import glob
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import pyarrow as pa

from inferlap.errors import ConfigError, nearest
from inferlap.store.folder import is_sweep, local_path, newest, read_marker, sweeps_in
from inferlap.store.journal import Journal
from inferlap.store.tables import TABLES


class Results(Mapping[str, pa.Table]):
    """The Arrow tables of some sweeps, as `results["ops"]` or `results.ops`. Each is read when it is first used."""

    def __init__(self, folders: Sequence[Path]) -> None:
        self.folders = tuple(folders)
        self._journals = [Journal(folder.absolute()) for folder in folders]
        self._tables: dict[str, pa.Table] = {}

    def read(self, table: str, columns: Sequence[str] | None = None) -> pa.Table:
        """Reads a table, or only some of its columns, without keeping it in memory here."""
        return pa.concat_tables(_read(journal, table, columns) for journal in self._journals)

    def __getitem__(self, table: str) -> pa.Table:
        if table not in TABLES:
            raise KeyError(f"There is no table {table}. {nearest(table, TABLES)}")
        if table not in self._tables:
            self._tables[table] = self.read(table)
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


def _read(journal: Journal, table: str, columns: Sequence[str] | None) -> pa.Table:
    try:
        return journal.read(table, columns)
    except FileNotFoundError:
        # The sweep has ended since, and its commits have moved into the table files.
        return Journal(journal.folder).read(table, columns)


def load(*folders: str | os.PathLike[str]) -> Results:
    """Reads results folders, folders of them, or globs; by default the newest sweep.

    The tables hold the latest attempt per case, host and pass of each sweep.
    """
    found = [sweep for given in folders for sweep in _sweeps(local_path(given))] if folders else [newest()]
    for folder in found:
        read_marker(folder)
    return Results(list({folder.resolve(): folder for folder in found}.values()))


def _sweeps(path: Path) -> list[Path]:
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
