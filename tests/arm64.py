"""Debian's arm64 packages on a host of another kind.

`python tests/arm64.py DIR` makes a board of them: `DIR/bin/python` runs under qemu, with numpy and LiteRT.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

WHEELS = ("numpy", "ai-edge-litert")
PLATFORMS = ("manylinux_2_34", "manylinux_2_28", "manylinux_2_27")


def run(*words, **options):
    done = subprocess.run(words, capture_output=True, **options)
    if done.returncode:
        raise SystemExit(f"{words[0]} failed:\n{(done.stdout + done.stderr).decode(errors='replace')[-2000:]}")
    return done.stdout


def apt_config(folder):
    """The flags with which apt fetches for arm64, keeps its state in the folder, and runs none of the host's hooks."""
    for name in ("lists", "archives"):
        (folder / name / "partial").mkdir(parents=True)
    (folder / "status").touch()
    (folder / "apt.conf").write_text(
        f'Dir::State "{folder}"; Dir::State::status "{folder}/status"; Dir::Cache "{folder}";\n'
        "#clear APT::Architectures;\n#clear APT::Update;\n#clear DPkg;\n"
        'APT::Architecture "arm64"; APT::Architectures { "arm64"; }; APT::Install-Recommends "false";\n'
        'Debug::NoLocking "true";\n'
    )
    config = ("-c", folder / "apt.conf")
    # One source without arm64 fails the update, though the others are enough. If they are not, the next step says so.
    subprocess.run(["apt-get", *config, "update"], capture_output=True)
    return config


def unpack(folder, config, packages, root):
    """Unpacks these packages, with all that they need, into `root`."""
    run("apt-get", *config, "install", "--yes", "--download-only", *packages)
    for package in sorted(folder.glob("archives/*.deb")):
        run("dpkg-deb", "--extract", package, root)


def make_board(root):
    with tempfile.TemporaryDirectory() as scratch:
        unpack(Path(scratch), apt_config(Path(scratch)), ("python3.11", "libstdc++6"), root)
    pip = (sys.executable, "-m", "pip", "install", "--no-deps", "--only-binary=:all:", "--python-version=3.11")
    constraints = Path(__file__).parents[1] / "constraints.txt"
    site = root / "usr/lib/python3/dist-packages"
    run(*pip, *(f"--platform={each}_aarch64" for each in PLATFORMS), "-c", constraints, "--target", site, *WHEELS)
    run(sys.executable, "-m", "compileall", "-q", root / "usr/lib/python3.11", "-x", "lib2to3|test")
    (python := root / "bin/python").parent.mkdir(exist_ok=True)
    # With this script as its own name, Python starts its subprocesses under qemu too.
    python.write_text(
        f"#!/bin/sh\nexport PYTHONHOME={root}/usr\n"
        f'exec qemu-aarch64 -cpu cortex-a72 -L {root} -0 {python} {root}/usr/bin/python3.11 "$@"\n'
    )
    python.chmod(0o755)


if __name__ == "__main__":
    make_board(Path(sys.argv[1]).absolute())
