"""inferlap's folder on a device, which holds each file under its hash."""

import os
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from inferlap.job import Bundle
from inferlap.remote.devices import Device
from inferlap.remote.shell import Shell
from inferlap.target import files

_PIECE_BYTES = 2**20
_CONTENT = ".content"
"""A lone file's hash leaves out its name. So it is stored under this one, and each of its names is a link."""


class Storage:
    """Sends a device the files that it lacks. What is there already is checked against its hash, once in a sweep."""

    def __init__(self, device: Device, shell: Shell, workdir: str | None) -> None:
        self._device = device
        self._copies: dict[Bundle, Bundle] = {}
        script = f'folder="${{1:-{device.default_workdir}}}/inferlap"; mkdir -p "$folder" && (cd "$folder" && pwd)'
        self.folder = PurePosixPath(shell.run(f"{script} || exit", from_home(workdir or "")))

    def take(self, bundle: Bundle) -> Bundle:
        """The bundle with its paths on the device."""
        if bundle not in self._copies:
            # A shell that waited for the next file would outlive a pulled cable, so each bundle gets a new one.
            with closing(self._device.shell()) as shell:
                self.send(bundle, shell)
        return self._copies[bundle]

    def send(self, bundle: Bundle, shell: Shell) -> Bundle:
        """The same, through a shell that is open already."""
        home, lone = self.folder / "files" / bundle.sha256, bundle.files == (bundle.entry,)
        stored = (_CONTENT,) if lone else bundle.files
        link = f'ln -sf {_CONTENT} "./$entry"; ' if lone else ""
        digest = 'sha256sum -- "$@"' + " | sha256sum" * (len(stored) > 1)
        script = f'(mkdir -p "$1" && cd "$1" || exit; entry=$2; shift 2; {link}{digest}) 2>/dev/null'
        if not shell.run(script, home, bundle.entry, *stored).startswith(bundle.sha256):
            files.Verifier().verify([bundle])
            before = files.stamp(bundle)
            for name, there in zip(bundle.files, stored, strict=True):
                with (bundle.root / name).open("rb") as file:
                    size_bytes = os.fstat(file.fileno()).st_size
                    shell.store(home / there, size_bytes, _pieces(file, size_bytes))
            if files.stamp(bundle) != before:
                raise files.changed(bundle)
        self._copies[bundle] = replace(bundle, root=Path(home))
        return self._copies[bundle]


def from_home(path: str) -> str:
    """A user's path on a device, as its shell must get it: that starts in the home folder, and expands no `~`."""
    return f".{path[1:]}" if path.partition("/")[0] == "~" else path


def _pieces(file: BinaryIO, size_bytes: int) -> Iterator[bytes]:
    """Exactly that many bytes, even of a file that is cut short meanwhile."""
    for offset in range(0, size_bytes, _PIECE_BYTES):
        wanted = min(_PIECE_BYTES, size_bytes - offset)
        yield file.read(wanted).ljust(wanted, b"\0")
