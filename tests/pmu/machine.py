"""Builds a small arm64 Debian from the packages that this host's apt can reach, and boots it with an emulated PMU."""

import json
import shutil
import subprocess
import tempfile
from pathlib import Path

import inferlap
from arm64 import apt_config, run, unpack
from inferlap.cache import cache_folder

PACKAGES = ("busybox-static", "python3", "libpapi-dev")
KERNEL = "linux-image-cloud-arm64"

INIT = """#!/bin/busybox sh
for kind in proc:proc sysfs:sys devtmpfs:dev; do
    busybox mkdir -p /${kind#*:} && busybox mount -t ${kind%:*} none /${kind#*:}
done
PYTHONPATH=/check /usr/bin/python3 /check/guest.py $scenario
busybox poweroff -f
"""


def archive(root):
    paths = "\n".join(str(path.relative_to(root)) for path in sorted(root.rglob("*")))
    return run("cpio", "--create", "--format=newc", "--owner=0:0", input=paths.encode(), cwd=root)


def system():
    """The kernel and the root file system. They are built once, and kept in the user's cache."""
    kernel, files = (cache_folder("test-pmu") / name for name in ("kernel", "root.cpio"))
    if not files.exists():
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            config = apt_config(folder)
            unpack(folder, config, PACKAGES, folder / "root")
            image = run("apt-cache", *config, "depends", KERNEL).decode().partition("Depends:")[2].split()[0]
            run("apt-get", *config, "download", image, cwd=folder)
            run("dpkg-deb", "--extract", next(folder.glob("linux-image-*.deb")), folder / "image")
            shutil.copy(next(folder.glob("image/boot/vmlinuz-*")), kernel)
            files.with_suffix(".new").write_bytes(archive(folder / "root"))
        files.with_suffix(".new").replace(files)
    return kernel, files


def boot(cpu, scenario):
    """What guest.py found on that CPU."""
    kernel, files = system()
    with tempfile.TemporaryDirectory() as scratch:
        root, initramfs = Path(scratch, "root"), Path(scratch, "initramfs")
        shutil.copytree(Path(inferlap.__file__).parent, root / "check/inferlap")
        shutil.copy(Path(__file__).with_name("guest.py"), root / "check")
        (root / "init").write_text(INIT)
        run("chmod", "-R", "a+rx", root)
        initramfs.write_bytes(files.read_bytes() + archive(root))
        # Only with -icount does QEMU count instructions.
        console = run(
            *f"qemu-system-aarch64 -M virt -cpu {cpu} -smp 1 -m 512 -icount shift=0,sleep=off".split(),
            *("-nic", "none", "-nographic", "-no-reboot", "-kernel", kernel, "-initrd", initramfs, "-append"),
            f"console=ttyAMA0 quiet panic=-1 sysctl.kernel.perf_event_paranoid=2 scenario={scenario}",
            stdin=subprocess.DEVNULL,
            timeout=900,
        ).decode(errors="replace")
    _, found, rest = console.partition("FINDINGS ")
    if not found:
        raise SystemExit(f"The emulated machine gave no findings:\n{console[-4000:]}")
    return json.loads(rest.splitlines()[0])
