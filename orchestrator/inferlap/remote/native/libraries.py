"""Brings the libraries of `target.library` onto the device, and finds out which runtimes they hold."""

import os
import re
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

from inferlap.errors import Unsupported
from inferlap.job import Bundle
from inferlap.native_backend import NativeLibraries
from inferlap.remote.base import Visit
from inferlap.remote.native import build, lines
from inferlap.remote.native.build import Platform
from inferlap.target import files

_ENTRY_POINTS = re.compile(
    rb"(TfLiteInterpreterInvoke|OrtGetApiBase|TfLiteGpuDelegateV2Create|tflite_plugin_create_delegate)\0"
)
"""An app has many libraries. Only those that name one of these are sent, with those that they name in turn."""
_PROCESSORS = {3: "x86", 40: "arm", 62: "x86_64", 183: "aarch64"}
"""By their number in an ELF header."""


def lone_file(path: Path) -> Bundle:
    return Bundle(path.parent, path.name, (path.name,), files.digest(path.parent, [path.name]), path.stat().st_size)


@dataclass(frozen=True)
class HeldRuntime:
    """A runtime in a library on the device."""

    path: str
    version: str


class Libraries(NativeLibraries):
    """The libraries of one visit. Raises `Unsupported` for one that cannot be used there."""

    def __init__(self, visit: Visit, platform: Platform, program: Path) -> None:
        self._visit, self._platform = visit, platform
        self._paths = [path for each in visit.spec.library for path in self._sent(each)]
        folders = dict.fromkeys(str(PurePosixPath(path).parent) for path in self._paths if "/" in path)
        self.search_path = ":".join(filter(None, [*folders, visit.shell.run('echo "$LD_LIBRARY_PATH"')]))
        """For LD_LIBRARY_PATH, so that they find each other."""
        self.runtimes: dict[str, HeldRuntime] = {}
        """By the C program's name for each. The first library that holds one is taken."""
        self.problems = []
        for path in self._paths:
            self._probe(program, path)

    def find(self, name: str) -> str | None:
        named = (path for path in self._paths if PurePosixPath(path).name == name)
        return self.runtimes[name].path if name in self.runtimes else next(named, None)

    def build(self, source: Path, headers: Path, *flags: str) -> str:
        return str(self._visit.storage.take(lone_file(build.library(self._platform, source, headers, flags))).path)

    def _sent(self, library: Bundle | str) -> list[str]:
        if isinstance(library, str):
            return [self._visit.shell.run('echo "$HOME"') + library[1:] if library.startswith("~/") else library]
        if library.path.suffix.lower() not in (".aar", ".apk"):
            return [self._send(library)]
        with TemporaryDirectory() as folder:
            return [self._send(lone_file(path)) for path in unpack(library.path, self._platform, Path(folder))]

    def _send(self, library: Bundle) -> str:
        check_processor(library.path, self._platform)
        return str(self._visit.storage.send(library, self._visit.shell).path)

    def _probe(self, program: Path, path: str) -> None:
        """Loads it in a process of its own, which it may crash."""
        script = 'LD_LIBRARY_PATH="$1" ORT_DISABLE_TELEMETRY=1 "$2" probe "$3" 2>/dev/null'
        printed = self._visit.shell.run(script, self.search_path, program, path).splitlines()
        said = lines.by_name(
            lines.parsed(each.encode()) for each in printed if re.fullmatch(r"\w+( x[0-9a-f]*)+|loaded", each)
        )
        for name, version in said["holds"]:
            self.runtimes.setdefault(lines.text(name), HeldRuntime(path, lines.text(version)))
        if not said["loaded"]:
            why = "".join(lines.text(each) for (each,) in (*said["lacking"], *said["refused"]))
            self.problems.append(why or f"The library {path} crashes as it loads.")


def check_processor(path: Path, platform: Platform) -> None:
    """Refuses a file that is no library for this device, before it is sent."""
    with path.open("rb") as file:
        header = file.read(20)
    if not header.startswith(b"\x7fELF"):
        raise Unsupported(f"{path.name}, in `target.library`, is no shared library. Give a .so, an .aar or an .apk.")
    if (processor := _PROCESSORS.get(int.from_bytes(header[18:], "little"), "another processor")) != platform.processor:
        raise Unsupported(
            f"{path.name} is built for {processor}, and the device is {platform.triple}. "
            "Give a library for that in `target.library`."
        )


def unpack(archive: Path, platform: Platform, folder: Path) -> list[Path]:
    """Takes the runtimes for this device out of an .aar or an .apk, with the libraries that they need."""
    try:
        with zipfile.ZipFile(archive) as opened:
            found = list(filter(None, (re.fullmatch(r"(?:jni|lib)/([^/]+)/([^/]+\.so)", n) for n in opened.namelist())))
            held = {each[2]: opened.read(each[0]) for each in found if each[1] == platform.abi}
    except (zipfile.BadZipFile, zlib.error) as error:
        raise Unsupported(f"{archive.name} is cut short, or is no archive ({error}). Download it again.") from None
    if not held:
        others = ", ".join(sorted({each[1] for each in found})) or "none at all"
        raise Unsupported(f"{archive.name} has no library for the device's {platform.abi}. It has {others}.")
    names = [name for name, content in held.items() if _ENTRY_POINTS.search(content)]
    if not names:
        raise Unsupported(f"{archive.name} holds neither TensorFlow Lite nor onnxruntime, only {', '.join(held)}.")
    for name in names:  # The list grows meanwhile.
        names += [other for other in held if other not in names and os.fsencode(other) + b"\0" in held[name]]
        (folder / name).write_bytes(held[name])
    return [folder / name for name in names]
