"""Files that are known by their hash, and the check that they still have it."""

import hashlib
import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from inferlap.errors import DamagedModel
from inferlap.job import Bundle

Stamp = list[tuple[int, ...]]


def digest(root: Path, files: Sequence[str]) -> str:
    """For one file its SHA-256; for several, that of what `sha256sum` prints for them in `root`."""
    hashes = [_sha256(root / name) for name in files]
    listing = "".join(f"{each}  {name}\n" for each, name in zip(hashes, files, strict=True))
    return hashes[0] if len(files) == 1 else hashlib.sha256(os.fsencode(listing)).hexdigest()


def _sha256(path: Path) -> str:
    hashed = hashlib.sha256()
    with path.open("rb") as file:
        for block in iter(partial(file.read, 2**20), b""):
            hashed.update(block)
    return hashed.hexdigest()


def stamp(bundle: Bundle) -> Stamp:
    """What the file system knows of each file. Any write or replacement changes it, even one that keeps the date."""
    stats = ((bundle.root / name).stat() for name in bundle.files)
    return [(each.st_ino, each.st_size, each.st_mtime_ns, each.st_ctime_ns) for each in stats]


def changed(bundle: Bundle, how: str = "has changed") -> DamagedModel:
    """The error for files that are not those which the sweep was planned with."""
    return DamagedModel(f"{bundle.path} {how} since the sweep began. Run the sweep again to measure it as it is now.")


class Verifier:
    """Checks bundles against their hashes. It reads a bundle again only after its files were touched."""

    def __init__(self) -> None:
        self._verified: dict[Bundle, Stamp] = {}

    def verify(self, bundles: Sequence[Bundle]) -> None:
        """Raises `DamagedModel` for a bundle that has changed, since it would be measured under another's id."""
        for bundle in bundles:
            try:
                now = stamp(bundle)
                if self._verified.get(bundle) != now and digest(bundle.root, bundle.files) != bundle.sha256:
                    raise changed(bundle)
            except OSError as error:
                raise changed(bundle, f"has become unreadable ({error.strerror})") from None
            self._verified[bundle] = now
