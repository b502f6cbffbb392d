"""Builds of the C program for other devices, and the files that a user may give as `target.library`."""

import os
import re
import shutil
import subprocess
import zipfile
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from inferlap.errors import TargetLost, Unsupported
from inferlap.remote.connection import Connection
from inferlap.remote.native import android, build, libraries, lines, trials
from inferlap.target.machine.sensors import Climate
from inferlap_backends import opencl
from support import missing

PLATFORMS = {each.triple: each for each in build.PLATFORMS}
PHONE = PLATFORMS["aarch64-linux-android"]
BIONIC_ON_GLIBC = """
#include <errno.h>
#include <stdlib.h>
int *__errno(void) { return &errno; }
void __libc_init(long *stack, void *unused, int main(int, char **)) { exit(main(stack[0], (char **)stack + 1)); }
"""


@pytest.fixture
def zig(monkeypatch, tmp_path):
    """Its path. An NDK that the machine may have is hidden."""
    for name in ("ANDROID_NDK_HOME", "ANDROID_NDK_ROOT"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("ANDROID_HOME", str(tmp_path))
    shutil.which("readelf") or missing("binutils")
    return Path((find_spec("ziglang") or missing("ziglang: pip install 'inferlap[android]'")).origin).with_name("zig")


@pytest.fixture
def on_arm():
    """The words that run an aarch64 program with Debian's glibc."""
    python = os.environ.get("INFERLAP_ARM_PYTHON") or missing("an arm64 board's environment: `make arm-python`")
    root = Path(python).parents[1]
    return [shutil.which("qemu-aarch64"), "-L", root, next(root.rglob("ld-linux-aarch64.so.1"))]


def readelf(path, *flags):
    return subprocess.run(["readelf", "-W", *flags, path], capture_output=True, text=True, check=True).stdout


def imports(path):
    return dict(re.findall(r"GLOBAL +DEFAULT +UND (\w+)(?:@(\w+))?", readelf(path, "--dyn-syms")))


def takes_witnessed_turns(launcher, program, folder):
    """Has the program serve one round of plain work, on two cores if there are two."""
    cpus = sorted(os.sched_getaffinity(0))[:2]
    serving = ["env", "-C", folder, *launcher, program, "serve", "echo >left"]
    with closing(Connection(list(map(str, serving)), TargetLost)) as connection:
        runner = lines.Runner(connection)
        words = trials.command(program, cpus, 60, {}, {"turns": 3, "measure_ns": 2_000_000}.items())
        runner.tell(*words[:3], *launcher, *words[3:])
        said = lines.by_name(runner.ask("round", 1))
    turns = trials.turns_in(said)
    assert len(turns) == 3 and all(turn.value.usage.cpu_ns > 0 and min(turn.after.compute_ns) > 0 for turn in turns)
    assert said["ended"][0][1:3] == [0, 0] and said["end"][0][0] > 0 and (folder / "left").exists()


@pytest.mark.slow
def test_the_android_build_imports_only_what_a_real_android_library_does(zig):
    real = os.environ.get("INFERLAP_ANDROID_LIBRARY") or missing("a library built by the NDK: `make android-library`")
    program = build.program(PHONE)
    described = readelf(program, "--file-header", "--program-headers", "--dynamic")
    assert "AArch64" in described and "DYN" in described and "interpreter: /system/bin/linker64" in described
    assert re.findall(r"Shared library: \[(.+)\]", described) == ["libc.so", "libdl.so"]
    assert set(re.findall(r"LOAD .* (0x\w+)\n", described)) == {"0x4000"} and "TLS" not in described
    # LIBC is the version of what every 64-bit Android has. Only a program, and no library, imports __libc_init.
    always_there = {name for name, version in imports(real).items() if version == "LIBC"}
    assert imports(program).keys() - always_there == {"__libc_init"}


@pytest.mark.slow
def test_the_android_build_runs_on_a_stand_in_for_its_c_library(zig, on_arm, tmp_path):
    (tmp_path / "shim.c").write_text(BIONIC_ON_GLIBC)
    shim = [zig, "cc", "-target", "aarch64-linux-gnu.2.17", "-shared", "-O2", "-s", "-rtlib=none", "-fno-sanitize=all"]
    subprocess.run([*shim, "shim.c", "-o", "libc.so"], cwd=tmp_path, check=True)
    shutil.copy(tmp_path / "libc.so", tmp_path / "libdl.so")
    takes_witnessed_turns([*on_arm, "--library-path", tmp_path], build.program(PHONE), tmp_path)


@pytest.mark.slow
def test_the_build_for_arm_boards_runs_under_qemu(zig, on_arm, tmp_path):
    takes_witnessed_turns(on_arm, build.program(PLATFORMS["aarch64-linux-gnu"]), tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("triple", ["x86_64-linux-android", "arm-linux-gnueabihf"])
def test_the_other_builds_link_and_are_kept(zig, triple):
    program = build.program(platform := PLATFORMS[triple])
    assert f"interpreter: {platform.loader}" in readelf(program, "--program-headers")
    assert program.stat().st_mtime_ns == build.program(platform).stat().st_mtime_ns


@pytest.mark.slow
def test_the_opencl_layer_links_for_android(zig):
    headers = Path("/usr/include/CL")
    (headers / "cl_layer.h").exists() or missing("the OpenCL headers")
    layer = build.library(PHONE, opencl.SOURCE, headers, ())
    assert "clInitLayer" in readelf(layer, "--dyn-syms") and "[libc.so]" in readelf(layer, "--dynamic")
    assert not [name for name in imports(layer) if name == "atexit" or name.startswith("__aarch64")]


def test_an_ndk_is_preferred_and_its_complaint_is_passed_on(monkeypatch, tmp_path):
    (clang := tmp_path / "toolchains/llvm/prebuilt/linux-x86_64/bin/clang").parent.mkdir(parents=True)
    clang.write_text('#!/bin/sh\necho "refused $1" >&2; exit 1\n')
    clang.chmod(0o755)
    monkeypatch.setenv("ANDROID_NDK_HOME", str(tmp_path))
    with pytest.raises(Unsupported, match=r"clang cannot build .*refused --target=aarch64-linux-android24"):
        build.program(PHONE)


def test_without_a_compiler_the_extra_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(build, "find_spec", lambda name: None)
    with pytest.raises(Unsupported, match=r"inferlap\[android\]"):
        build.program(PLATFORMS["x86_64-linux-gnu"])


def packed(folder, members):
    with zipfile.ZipFile(folder / "app.apk", "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return folder / "app.apk"


def test_only_the_runtime_and_what_it_needs_are_taken_from_an_app(tmp_path):
    members = {
        "lib/arm64-v8a/libort.so": b"OrtGetApiBase\0libc++_shared.so\0",
        "lib/arm64-v8a/libc++_shared.so": b"arm",
        "lib/arm64-v8a/libgame.so": b"libc++_shared.so\0",
        "lib/x86_64/libc++_shared.so": b"x86",
        "lib/arm64-v8a/../../libout.so": b"OrtGetApiBase\0",
    }
    taken = libraries.unpack(packed(tmp_path, members), PHONE, tmp_path)
    assert [path.name for path in taken] == ["libort.so", "libc++_shared.so"] and taken[1].read_bytes() == b"arm"


@pytest.mark.parametrize(
    ("members", "words"),
    [
        (
            {"jni/x86/liba.so": "", "jni/x86_64/liba.so": ""},
            "no library for the device's arm64-v8a. It has x86, x86_64",
        ),
        ({"jni/arm64-v8a/liba.so": ""}, "holds neither TensorFlow Lite nor onnxruntime, only liba.so"),
        (None, "is cut short"),
    ],
)
def test_an_archive_without_a_runtime_for_the_phone_is_refused(tmp_path, members, words):
    path = packed(tmp_path, members or {"classes.jar": ""})
    path.write_bytes(path.read_bytes()[: None if members else 40])
    with pytest.raises(Unsupported, match=words):
        libraries.unpack(path, PHONE, tmp_path)


@pytest.mark.parametrize(
    ("content", "words"),
    [(b"\x7fELF".ljust(18, b"\0") + b"\x3e\0", "built for x86_64, and the device is aarch64"), (b"<html>", "is no")],
)
def test_a_library_for_another_processor_is_refused(tmp_path, content, words):
    (tmp_path / "lib.so").write_bytes(content)
    with pytest.raises(Unsupported, match=words):
        libraries.check_processor(tmp_path / "lib.so", PHONE)


@given(st.text("Thermal Status:\n level0123456789{}=.,-", max_size=60))
def test_services_that_say_nothing_known_change_no_climate(noise):
    climate = Climate(temperature_c=40.0, too_hot=True)
    assert android.with_services(climate, f"Can't find service: thermalservice\n{noise}") == climate
