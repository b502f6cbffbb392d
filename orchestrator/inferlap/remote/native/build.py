"""Compiles the C program for a device, once: with Android's NDK where there is one, and otherwise with zig."""

import hashlib
import os
import re
import subprocess
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from inferlap.cache import cache_folder
from inferlap.errors import Unsupported
from inferlap.remote.shell import Shell

SOURCES = Path(__file__).with_name("c")
_ANDROID_API = 24
_FLAGS = ("-std=gnu11", "-O2", "-s", "-fPIC", "-fno-stack-protector", "-fno-sanitize=all", "-Wl,-z,max-page-size=16384")
"""Newer phones have pages of 16 KiB, and load nothing that is aligned to less."""


@dataclass(frozen=True)
class Platform:
    """A kind of device that the program can be built for."""

    triple: str
    """Its name for a compiler."""
    machines: tuple[str, ...]
    """What `uname -m` may say there. A 64-bit kernel can run a 32-bit system."""
    loader: str
    abi: str
    """The folder of its libraries in an .aar or an .apk."""

    @property
    def is_android(self) -> bool:
        return self.triple.endswith("android")

    @property
    def processor(self) -> str:
        return self.triple.partition("-")[0]


PLATFORMS = (
    Platform("aarch64-linux-android", ("aarch64",), "/system/bin/linker64", "arm64-v8a"),
    Platform("x86_64-linux-android", ("x86_64",), "/system/bin/linker64", "x86_64"),
    Platform("aarch64-linux-gnu", ("aarch64",), "/lib/ld-linux-aarch64.so.1", "arm64-v8a"),
    Platform("x86_64-linux-gnu", ("x86_64",), "/lib64/ld-linux-x86-64.so.2", "x86_64"),
    Platform("arm-linux-gnueabihf", ("armv7l", "armv8l", "aarch64"), "/lib/ld-linux-armhf.so.3", "armeabi-v7a"),
)


def platform_of(shell: Shell) -> Platform:
    """What the device is, by its loader: adb also reaches boards that do not run Android."""
    script = 'uname -m; for each; do [ -e "$each" ] && echo "$each"; done'
    machine, *loaders = shell.run(script, *(each.loader for each in PLATFORMS)).splitlines()
    for each in PLATFORMS:
        if machine in each.machines and each.loader in loaders:
            return each
    raise Unsupported(
        f"inferlap's C program cannot be built for this {machine} device. It runs on 64-bit Android, and on Linux with "
        "glibc on x86_64, aarch64 and armhf. Any other board needs Python 3.10 or later, and no `target.library`."
    )


def program(platform: Platform) -> Path:
    """The path of the program in the cache. Raises `Unsupported` if it cannot be built."""

    def words(folder: Path) -> list[object]:
        own: list[object] = ["-ffreestanding", "-pie", *sorted(SOURCES.glob("*.c"))]
        if not _lacks_libc(platform):
            return [*own, "-ldl", *["-lpthread"] * (not platform.is_android)]
        loader = f"-Wl,--dynamic-linker={platform.loader}"
        return [*own, loader, SOURCES / "without_ndk/start.c", *_stubs(platform, folder)]

    return _cached(platform, "inferlap-runner", sorted(SOURCES.rglob("*.[ch]")), words)


def library(platform: Platform, source: Path, headers: Path, flags: Sequence[str]) -> Path:
    """The same for a shared library, which includes the C library's headers and those in that folder."""

    def words(folder: Path) -> list[object]:
        (folder / headers.name).symlink_to(headers)  # Its neighbours are this machine's, not the device's.
        own: list[object] = ["-shared", *flags, "-I", folder, source]
        if not _lacks_libc(platform):
            return own
        # musl's headers serve for a library that takes only functions from them, and no struct. Its code serves too,
        # and unlike that for Android needs no helper functions for atomic operations. Android keeps a register.
        musl, triple = (
            Path(_compiler(platform)[0]).with_name("lib") / "libc/include",
            f"{platform.processor}-linux-musl",
        )
        own += ["-target", triple, *["-mcpu=baseline+reserve_x18"] * (platform.processor == "aarch64")]
        own += [f"-I{musl / triple}", f"-I{musl}/generic-musl", SOURCES / "without_ndk/atexit.c"]
        return [*own, *_stubs(platform, folder)]

    return _cached(platform, f"lib{source.stem}.so", [source], words)


def _cached(platform: Platform, name: str, sources: Sequence[Path], words: Callable[[Path], list[object]]) -> Path:
    content = [each.read_bytes() for each in (*sources, Path(__file__))]
    key = hashlib.sha256(repr((content, _ndk(platform))).encode()).hexdigest()[:16]
    built = cache_folder("native", f"{platform.triple}-{key}") / name
    if not built.exists():
        with TemporaryDirectory(dir=built.parent) as scratch:
            _compile(platform, *words(Path(scratch)), "-o", Path(scratch, name))
            Path(scratch, name).replace(built)
    return built


def _compile(platform: Platform, *words: object) -> None:
    command = [*_compiler(platform), *_FLAGS, *map(str, words)]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if done.returncode:
        complaint = " ".join(done.stderr.split())[:500]
        raise Unsupported(f"{command[0]} cannot build inferlap's C code for {platform.triple}: {complaint}")


def _compiler(platform: Platform) -> list[str]:
    if ndk := _ndk(platform):
        return [str(ndk), f"--target={platform.triple}{_ANDROID_API}"]
    if not (zig := find_spec("ziglang")) or not zig.origin:
        other = ", or name Android's NDK in ANDROID_NDK_HOME" * platform.is_android
        raise Unsupported(
            "It is measured by a small C program, and there is no compiler for that here. "
            f"Install one with `pip install 'inferlap[android]'`{other}."
        )
    target = [platform.triple, "-nostdlib"] if platform.is_android else [f"{platform.triple}.2.17"]
    # zig takes many seconds to build its library of helper functions, which only a 32-bit processor needs.
    helpers = [] if platform.processor == "arm" else ["-rtlib=none"]
    return [str(Path(zig.origin).with_name("zig")), "cc", "-target", *target, *helpers]


def _ndk(platform: Platform) -> Path | None:
    """The compiler of the NDK that a variable names, or else of the latest in Android's SDK."""
    named = [Path(os.environ[each]) for each in ("ANDROID_NDK_HOME", "ANDROID_NDK_ROOT") if os.environ.get(each)]
    sdk = Path(os.environ.get("ANDROID_HOME") or Path.home() / "Android/Sdk")
    homes = [*named, *sorted(sdk.glob("ndk/*"), reverse=True)] if platform.is_android else []
    return next((clang for home in homes for clang in home.glob("toolchains/llvm/prebuilt/*/bin/clang")), None)


def _lacks_libc(platform: Platform) -> bool:
    return platform.is_android and not _ndk(platform)


def _stubs(platform: Platform, folder: Path) -> list[Path]:
    """Libraries with the names of Android's own and with empty functions. The linker needs no more of them."""
    declared = re.findall(r"(?m)^\w[\w *]*?(\w+)\(.*\);$", (SOURCES / "libc.h").read_text())
    of_libdl = [name for name in declared if name.startswith("dl")]
    of_libc = ["__libc_init", *(name for name in declared if name not in of_libdl)]
    for name, functions in (("libc.so", of_libc), ("libdl.so", of_libdl)):
        (source := folder / f"{name}.c").write_text("".join(f"void {each}(void) {{}}\n" for each in functions))
        _compile(platform, "-ffreestanding", "-shared", f"-Wl,-soname,{name}", source, "-o", folder / name)
    return [folder / "libc.so", folder / "libdl.so"]
