"""Recognises, makes and finds results folders. Each one holds these files:

sweep.json        the sweep's id, and the latest format that wrote here; the writer holds a lock on it
config.yaml       the resolved config of the latest run
skipped.json      why that run left out some combinations, if it did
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
SKIPPED = "skipped.json"
PENDING = "pending"
LOGS = "logs"
DEFAULT_PARENT = Path("results")


class Address(str):
    """A place in a bucket, in the form `s3://BUCKET/FOLDER`."""

    __slots__ = ()

    @property
    def path(self) -> str:
        return self.removeprefix("s3://")

    @property
    def name(self) -> str:
        return self.rpartition("/")[2]


Place = Path | Address
"""Where a sweep is stored."""


def table_path(folder: Path, table: str) -> Path:
    return folder / f"{table}.parquet"


def is_address(given: str | os.PathLike[str]) -> bool:
    """Whether the user means a place in a bucket. `Path` has often folded the two slashes into one already."""
    return os.fspath(given).lstrip().lower().startswith("s3:/")


def place(given: str | os.PathLike[str]) -> Place:
    """Reads a folder or an address that the user named. An error does not repeat an address, which may hold a key."""
    text = os.fspath(given)
    if is_address(text):
        parts = [part for part in text.strip().split("/")[1:] if part]
        if not parts or not re.fullmatch(r"\w[\w.-]*", parts[0]) or "?" in text or {".", ".."} & set(parts):
            raise ConfigError(
                "Write an address as s3://BUCKET/FOLDER. The server goes in AWS_ENDPOINT_URL, "
                "and credentials in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
            )
        return Address("s3://" + "/".join(parts))
    if scheme := re.match(r"([A-Za-z][A-Za-z0-9+.-]+):/", text):
        raise ConfigError(f"Results are kept in a local folder or at s3://BUCKET/FOLDER, and not at {scheme[1]}://.")
    return Path(os.path.expanduser(text))  # noqa: PTH111 (Path's raises for an unknown user)


def local_path(given: str | os.PathLike[str]) -> Path:
    """Reads a folder that the user named, for a command that cannot write to a bucket."""
    if isinstance(found := place(given), Address):
        raise ConfigError(f"This command writes only to a local folder. Give a path, and copy the folder to {found}.")
    return found


def is_sweep(folder: Path) -> bool:
    """Whether a folder holds a sweep's results. A copy of the tables alone counts too."""
    return (folder / MARKER).is_file() or table_path(folder, "summary").is_file()


def sweeps_in(parent: Path) -> list[Path]:
    """The results folders directly inside a folder."""
    return [each for each in sorted(parent.glob("*")) if is_sweep(each)]


def check_format(version: int, where: Path | str) -> None:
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


def remember(folder: Place) -> None:
    """Lets `newest`, in this working folder, find a sweep that is outside `results/`."""
    with suppress(OSError):
        _newest_link().unlink(missing_ok=True)
        _newest_link().symlink_to(folder if isinstance(folder, Address) else folder.resolve())


def newest() -> Place:
    """The sweep that was last run from this working folder, or else the newest one in `results/`."""
    with suppress(OSError):
        last = place(_newest_link().readlink())
        if isinstance(last, Address) or is_sweep(last):
            return last
    if found := sweeps_in(DEFAULT_PARENT):
        return max(found, key=lambda each: each.stat().st_mtime_ns)
    raise ConfigError(
        f"There is no sweep in {DEFAULT_PARENT.absolute()}. Name a results folder, or run `inferlap run`."
    )
