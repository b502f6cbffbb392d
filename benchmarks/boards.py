"""Boards and phones for the benchmarks and the tests: a real sshd and a real adbd, on machines of a `lab`.

Both servers listen on every address, and adbd asks for no key. They are safe only because a lab has no way in.
"""

import os
import shutil
import subprocess
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path

from lab import Lab, Machine, command_line, until

SSHD = "/usr/sbin/sshd"
ADBD = "/usr/lib/android-sdk/platform-tools/adbd"
ADB_PORT = 5555
_SERVICES = {
    "getprop": 'case $1 in *.manufacturer) echo Acme;; *.product.model) echo "Phone 9";; *.release) echo 15;; esac',
    "dumpsys": 'cat "${0%/*}/../$1" 2>/dev/null',
    "cmd": 'echo "$@" >>"${0%/*}/../commands"',
}
"""Stand-ins for Android's commands. `dumpsys NAME` prints that file of the phone's folder, and `cmd` writes a log."""


def possible() -> bool:
    return all(map(shutil.which, ("ssh", "ssh-keygen", "adb", SSHD, ADBD)))


def runtime_library(package: str, pattern: str) -> Path | None:
    """A library in an installed wheel, for the C program. It is found without importing the package."""
    found = find_spec(package)
    return next(Path(found.origin).parent.glob(pattern), None) if found else None


def new_key(path: Path) -> str:
    """Makes a key pair, and returns the public key."""
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", path], check=True)
    return path.with_suffix(".pub").read_text()


class Workbench:
    """The lab's head as a user's laptop. Its `ssh` has a config, a key and known hosts of its own."""

    def __init__(self, lab: Lab) -> None:
        self.lab, self.laptop = lab, lab.head
        self.ssh_folder = lab.head.folder / "ssh"
        (self.ssh_folder / "bin").mkdir(parents=True)
        self.public_key = new_key(self.ssh_folder / "key")
        self.config, self.known_hosts = self.ssh_folder / "config", self.ssh_folder / "known_hosts"
        self.config.write_text(
            f"IdentityFile {self.ssh_folder}/key\nIdentityAgent none\nUserKnownHostsFile {self.known_hosts}\n"
        )
        wrapper = self.ssh_folder / "bin/ssh"
        wrapper.write_text(f'#!/bin/sh\nexec {shutil.which("ssh")} -F {self.config} "$@"\n')
        wrapper.chmod(0o755)
        self.use_ssh_on(self.laptop)

    def use_ssh_on(self, machine: Machine) -> None:
        machine.env |= {"PATH": f"{self.ssh_folder}/bin:{os.environ['PATH']}", "ADB_MDNS": "0"}

    def board(self, name: str, python: str | None, env: Mapping[str, str] | None = None) -> Machine:
        """A machine that `ssh://NAME` reaches. Its `python3` is that interpreter, or one that fails."""
        board = self.lab.add(name)
        (folder := board.folder / "bin").mkdir()
        (folder / "python3").write_text(f'#!/bin/sh\nexec {python or "false"} "$@"\n')
        (folder / "python3").chmod(0o755)
        (board.folder / "authorized_keys").write_text(self.public_key)
        with self.known_hosts.open("a") as known:
            known.write(f"{name} {new_key(board.folder / 'host_key')}")
        with self.config.open("a") as config:
            config.write(f"Host {name}\n  HostName {board.ip}\n  HostKeyAlias {name}\n")
        variables = {name: board.env[name] for name in ("HOME", "INFERLAP_LOCK_DIR")}
        variables |= {"PATH": f"{folder}:/usr/bin:/bin", **(env or {})}
        (board.folder / "sshd_config").write_text(
            f"HostKey {board.folder}/host_key\nAuthorizedKeysFile {board.folder}/authorized_keys\nStrictModes no\n"
            f"PidFile none\nPasswordAuthentication no\nSetEnv {' '.join(f'{k}={v}' for k, v in variables.items())}\n"
        )
        board.shell("mount -t tmpfs own /run; mkdir /run/sshd")
        self.start_sshd(board)
        return board

    def start_sshd(self, board: Machine) -> None:
        board.shell(f"{SSHD} -f {board.folder}/sshd_config -E {board.folder}/sshd.log </dev/null >/dev/null 2>&1")
        assert until(lambda: board.run("ss", "-Hltn", "sport = 22").stdout)

    def phone(self, name: str, env: Mapping[str, str] | None = None) -> tuple[Machine, str]:
        """A machine that the laptop's adb is connected to, and its serial. Its `/data/local/tmp` is its own."""
        phone = self.lab.add(name)
        (folder := phone.folder / "bin").mkdir()
        for command, script in _SERVICES.items():
            (folder / command).write_text(f"#!/bin/sh\n{script}\n")
            (folder / command).chmod(0o755)
        phone.env |= {"PATH": f"{folder}:{os.environ['PATH']}", **(env or {})}
        Path("/data").mkdir(exist_ok=True)
        phone.shell("mount -t tmpfs own /data; mkdir -p /data/local/tmp")
        return phone, self.start_adbd(phone)

    def start_adbd(self, phone: Machine) -> str:
        phone.shell(f"setsid {ADBD} </dev/null >{phone.folder}/adbd.log 2>&1 &")
        serial = f"{phone.ip}:{ADB_PORT}"
        assert until(lambda: phone.run("ss", "-Hltn", f"sport = {ADB_PORT}").stdout)
        self.laptop.shell(f"adb connect {serial} >/dev/null 2>&1; adb -s {serial} wait-for-device")
        return serial


def leftovers(machine: Machine) -> list[str]:
    """The command lines of what runs on a board or a phone, apart from its server."""
    lines = map(command_line, machine.processes())
    return [line for line in lines if line and "[listener]" not in line and not line.startswith(ADBD)]
