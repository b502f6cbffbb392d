"""Recognises, makes and finds results folders. Each one holds these files:

sweep.json        the sweep's id, and the latest format that wrote here; the writer holds a lock on it
config.yaml       the resolved config of the latest run
TABLE.parquet     the tables
pending/N.zip     commits that are not in those files yet
logs/             the output of failed trials
"""

import hashlib
import json
import os
import re
from contextlib import suppress
from datetime import datetime
from itertools import count
from pathlib import Path

from inferlap.cache import cache_folder
from inferlap.errors import ConfigError
from inferlap.store.tables import FORMAT_VERSION

MARKER = "sweep.json"
CONFIG = "config.yaml"
PENDING = "pending"
DEFAULT_PARENT = Path("results")


def table_path(folder: Path, table: str) -> Path:
    return folder / f"{table}.parquet"


def local_path(given: str | os.PathLike[str]) -> Path:
    """Expands a folder that the user named, and refuses a URI."""
    # `Path` has often folded the two slashes into one already.
    if re.match(r"[A-Za-z][A-Za-z0-9+.-]+:/", os.fspath(given)):
        raise ConfigError(
            f"{given} is a URI, and results are kept in a local folder. Give a path, and copy the folder."
        )
    return Path(os.path.expanduser(given))  # noqa: PTH111 (Path's raises for an unknown user)


def is_sweep(folder: Path) -> bool:
    """Whether a folder holds a sweep's results. A copy of the tables alone counts too."""
    return (folder / MARKER).is_file() or table_path(folder, "summary").is_file()


def sweeps_in(parent: Path) -> list[Path]:
    """The results folders directly inside a folder."""
    return [each for each in sorted(parent.glob("*")) if is_sweep(each)]


def check_format(version: int, where: Path) -> None:
    """Refuses a folder or file of a later format, whose new columns this inferlap would drop."""
    if version > FORMAT_VERSION:
        raise ConfigError(
            f"{where} is in results format {version}, and this inferlap knows formats up to {FORMAT_VERSION}. "
            "Upgrade inferlap."
        )


def read_marker(folder: Path) -> str | None:
    """Checks a folder's sweep.json, and returns the sweep's id, or None where no sweep has begun."""
    path = folder / MARKER
    if not path.is_file() or not (content := path.read_bytes()):
        return None
    try:
        marker = json.loads(content)
        check_format(marker["format_version"], folder)
        return str(marker["sweep_id"])
    except (ValueError, KeyError, TypeError):
        raise ConfigError(f"{folder} is not a results folder: its {MARKER} is not inferlap's.") from None


def new_folder(name: str) -> Path:
    """Makes `results/NAME-TIME`, with a number after it if another sweep began in the same second."""
    stem = re.sub(r"[^\w.-]+", "-", name)[:100].strip(".-") or "sweep"
    stem += datetime.now().strftime("-%Y%m%d-%H%M%S")
    for number in count(1):
        folder = DEFAULT_PARENT / (stem if number == 1 else f"{stem}-{number}")
        try:
            folder.mkdir(parents=True)
            break
        except OSError as error:
            if not os.path.lexists(folder):
                raise ConfigError(f"Cannot make {folder.absolute()}: {error.strerror}. Choose another out=.") from error
    return folder


def _newest_link() -> Path:
    return cache_folder("newest") / hashlib.sha256(os.fsencode(Path.cwd())).hexdigest()


def remember(folder: Path) -> None:
    """Lets `newest`, in this working folder, find a sweep that is outside `results/`."""
    with suppress(OSError):
        _newest_link().unlink(missing_ok=True)
        _newest_link().symlink_to(folder.resolve())


def newest() -> Path:
    """The sweep that was last run from this working folder, or else the newest one in `results/`."""
    with suppress(OSError):
        if is_sweep(_newest_link()):
            return _newest_link().readlink()
    if found := sweeps_in(DEFAULT_PARENT):
        return max(found, key=lambda each: each.stat().st_mtime_ns)
    raise ConfigError(
        f"There is no sweep in {DEFAULT_PARENT.absolute()}. Name a results folder, or run `inferlap run`."
    )
