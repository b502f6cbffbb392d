"""Reads and writes a sweep in an S3 bucket. Below its address are:

manifest.json     the sweep as of one commit: for each file of a results folder, the object with its content
objects/SHA256    those contents, which are never changed or deleted
TABLE.parquet     copies of the tables as they were when a run last ended, for other programs

The config, the marker and the logs are copied to their own names too. A results folder that another program has
copied into a bucket has no manifest, and is read by its files' names.
"""

import configparser
import hashlib
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from fnmatch import fnmatchcase
from functools import cache
from typing import Any

import pyarrow as pa

from inferlap.errors import ConfigError
from inferlap.store.durable import uninterrupted
from inferlap.store.folder import LOGS, MARKER, PENDING, SKIPPED, Address, check_format
from inferlap.store.journal import Journal
from inferlap.store.tables import FORMAT_VERSION, TABLES

MANIFEST = "manifest.json"
OBJECTS = "objects"

TABLE_FILES = tuple(f"{table}.parquet" for table in TABLES)
SWEEP_FILE = re.compile(
    rf"{re.escape(MARKER)}|{re.escape(SKIPPED)}|config(-\d+)?\.yaml|"
    rf"({'|'.join(TABLES)})\.parquet|{PENDING}/\d+\.zip|{LOGS}(/[^./][^/]*)+"
)
"""The names of the files that make up a sweep. None of them leads out of its folder."""

_PATIENCE_SECS = 5
_REQUESTS_AT_ONCE = 16


@dataclass(frozen=True)
class Manifest:
    """A sweep as of one commit."""

    files: Mapping[str, str]
    """For each file's name, the object that holds its content. Both are relative to the sweep's address."""
    journal_id: str | None = None
    """Names the local journal that it was uploaded from."""
    format_version: int = FORMAT_VERSION

    @property
    def is_sweep(self) -> bool:
        return MARKER in self.files or "summary.parquet" in self.files


def object_for(content: bytes) -> str:
    """The name of the object that holds a content."""
    return f"{OBJECTS}/{hashlib.sha256(content).hexdigest()}"


class Bucket:
    """The objects below an address. A request that fails or is refused raises `ConfigError`."""

    def __init__(self, address: Address) -> None:
        self.address = address
        # Otherwise the client asks the cloud's metadata address for a region and credentials as soon as it starts.
        os.environ["AWS_EC2_METADATA_DISABLED"] = os.environ.get("AWS_EC2_METADATA_DISABLED") or "true"
        self._endpoint = _endpoint()
        self._s3 = _client(self._endpoint, frozenset(item for item in os.environ.items() if item[0].startswith("AWS_")))

    def manifest(self) -> Manifest:
        """What is stored now. It has no files where no sweep has begun."""
        content = self._get(MANIFEST)
        if content is None:
            names = [*self.names(), *(f"{PENDING}/{name}" for name in self.names(PENDING))]
            return Manifest({name: name for name in names if SWEEP_FILE.fullmatch(name)})
        try:
            found = json.loads(content)
            check_format(found["format_version"], self.address)
            files = {name: str(key) for name, key in found["files"].items() if SWEEP_FILE.fullmatch(name)}
            return Manifest(files, found["journal_id"], found["format_version"])
        except (ValueError, KeyError, TypeError, AttributeError):
            raise ConfigError(f"{self.address} is not a results folder: its {MANIFEST} is not inferlap's.") from None

    def read(self, manifest: Manifest, name: str) -> bytes:
        """The content of one of the manifest's files."""
        key = manifest.files[name]
        content = self._get(key)
        if content is None or key not in (name, object_for(content)):
            problem = "missing" if content is None else "damaged"
            raise ConfigError(f"{self.address}/{key}, which holds {name}, is {problem}. Restore it from a copy.")
        return content

    def names(self, folder: str = "") -> list[str]:
        """The objects and folders that are directly in a folder."""
        from pyarrow.fs import FileSelector

        with self._explaining("read"):
            found = self._s3.get_file_info(FileSelector(self._path(folder), allow_not_found=True))
        return sorted(each.base_name for each in found)

    def write(self, key: str, content: bytes) -> None:
        # A stream that an exception closes is still published, with what it has so far.
        with uninterrupted(), self._explaining("write to"):
            stream = self._s3.open_output_stream(self._path(key), compression=None)
            stream.write(content)
            stream.close()

    def write_manifest(self, manifest: Manifest) -> None:
        self.write(MANIFEST, json.dumps(asdict(manifest), indent=0).encode())

    def copy(self, key: str, name: str) -> None:
        """Has the server copy an object, which it does whole or not at all."""
        with self._explaining("write to"):
            self._s3.copy_file(self._path(key), self._path(name))

    def _get(self, key: str) -> bytes | None:
        # The size and the bytes take a request each, and a manifest may be replaced between the two.
        with self._explaining("read"), suppress(FileNotFoundError):
            while True:
                with self._s3.open_input_file(self._path(key)) as file:
                    size, content = file.size(), bytes(file.read())
                if key != MANIFEST or self._s3.get_file_info(self._path(key)).size == size == len(content):
                    return content
        return None

    def _path(self, name: str) -> str:
        return f"{self.address.path}/{name}".rstrip("/")

    @contextmanager
    def _explaining(self, action: str) -> Iterator[None]:
        try:
            yield
        except (OSError, pa.ArrowInvalid) as error:
            # Arrow begins with the object's name, which means nothing to the user.
            reason = re.sub(r"^When .*?: (?=AWS Error)", "", " ".join(str(error).split())).rstrip(".")
            raise ConfigError(f"Cannot {action} {self.address}: {reason}. {self._advice(reason)}") from error

    def _advice(self, reason: str) -> str:
        if "NETWORK_CONNECTION" in reason:
            server = "the server that AWS_ENDPOINT_URL or the profile names" if self._endpoint else "Amazon S3"
            return f"Check that {server} can be reached."
        if "NO_SUCH_BUCKET" in reason:
            return "Check the bucket's name. inferlap makes no buckets."
        return (
            "Check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, and AWS_REGION. "
            "To use an EC2 instance's role, set AWS_EC2_METADATA_DISABLED=false."
        )


def _endpoint() -> str | None:
    """The server that the user has named in place of Amazon's. pyarrow's constructor does not look for it."""
    if named := os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL"):
        return named
    path = os.path.expanduser(os.environ.get("AWS_CONFIG_FILE") or "~/.aws/config")  # noqa: PTH111 (Path's raises)
    profile = os.environ.get("AWS_PROFILE") or "default"
    config = configparser.RawConfigParser(strict=False)
    try:
        config.read(path, encoding="utf-8-sig")
    except (configparser.Error, UnicodeError):
        # The parser's own message quotes the line, which may hold a secret.
        raise ConfigError(f"{path} is not in the form of an AWS config file. Correct it.") from None
    return config.get(profile if profile == "default" else f"profile {profile}", "endpoint_url", fallback=None)


@cache
def _client(endpoint: str | None, _variables: frozenset[tuple[str, str]]) -> Any:
    """One client serves all addresses, until a variable that it was made from changes."""
    from pyarrow.fs import S3FileSystem

    return S3FileSystem(endpoint_override=endpoint, connect_timeout=_PATIENCE_SECS, request_timeout=_PATIENCE_SECS)


class BucketJournal(Journal):
    """A view of a sweep in a bucket, as of one manifest. A file is fetched when it is first read."""

    def __init__(self, address: Address, manifest: Manifest) -> None:
        self._bucket, self._manifest = Bucket(address), manifest
        self._fetched: dict[str, bytes] = {}
        super().__init__(address)

    def _pending(self) -> list[str]:
        return [name for name in self._manifest.files if name.startswith(f"{PENDING}/")]

    def has(self, name: str) -> bool:
        return any(name in (each, each.partition("/")[0]) for each in self._manifest.files)

    def _open(self, name: str) -> pa.NativeFile:
        if name not in self._fetched:
            self._fetched[name] = self._bucket.read(self._manifest, name)
        return pa.BufferReader(self._fetched[name])


def journals_at(addresses: Sequence[Address]) -> dict[Address, BucketJournal]:
    """A view of the sweep at each address."""
    return {address: BucketJournal(address, manifest) for address, manifest in _manifests(addresses).items()}


def sweeps_at(address: Address) -> list[Address]:
    """The sweep at an address, the sweeps directly below it, or those that match it as a glob."""
    found = _sweeps_among([address]) or _sweeps_among(_matches(address if "*" in address else Address(f"{address}/*")))
    if not found:
        raise ConfigError(f"{address} holds no results. Name an address that `inferlap run` wrote to.")
    return found


def _sweeps_among(addresses: Sequence[Address]) -> list[Address]:
    return [address for address, manifest in _manifests(addresses).items() if manifest.is_sweep]


def _manifests(addresses: Sequence[Address]) -> dict[Address, Manifest]:
    buckets = [Bucket(each) for each in addresses]
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        return dict(zip(addresses, pool.map(Bucket.manifest, buckets), strict=True))


def _matches(pattern: Address) -> list[Address]:
    parent, _, name = pattern.rpartition("/")
    parents = _matches(Address(parent)) if "*" in parent else [Address(parent)]
    if "*" not in name:
        return [Address(f"{each}/{name}") for each in parents]
    return [Address(f"{each}/{one}") for each in parents for one in Bucket(each).names() if fnmatchcase(one, name)]
