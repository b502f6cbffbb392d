"""The two ways to reach a device: the user's own `ssh`, and their own `adb`."""

import os
import shlex
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from typing import ClassVar
from urllib.parse import urlsplit
from weakref import WeakSet

from inferlap.errors import TargetLost
from inferlap.remote import troubles
from inferlap.remote.connection import Connection
from inferlap.remote.shell import Shell

_GREETING_SECS = 30.0
_SSH_OPTIONS = (
    "BatchMode=yes",
    "ConnectTimeout=15",
    "ServerAliveInterval=5",
    "ServerAliveCountMax=4",
    # A host's entry in the user's config may be meant for an interactive login.
    "RemoteCommand=none",
    "ClearAllForwardings=yes",
)
"""None of these touches how the host is checked, or which keys and jump hosts are used."""


class Device(ABC):
    """A board or a phone, on which shells can be opened."""

    default_workdir: ClassVar[str]
    """Where its files go unless `target.workdir` says otherwise, as a word for its shell to expand."""
    may_have_python: ClassVar[bool]

    def __init__(self, place: str) -> None:
        """`place` is its address without the scheme."""
        self._place = place
        self._connections: WeakSet[Connection] = WeakSet()
        self._is_cut = False

    @property
    def name(self) -> str:
        """The ssh destination, or the phone's serial. It is the same whenever the device is reached again."""
        return self._place

    def shell(self) -> Shell:
        """Opens a new connection, with a shell at its end. Raises `TargetLost`."""
        shell = Shell(self._connect(self._shell_command()))
        try:
            shell.run("cd", patience_secs=_GREETING_SECS)  # This also passes over whatever a login script prints.
        except BaseException:
            shell.close()
            raise
        return shell

    def cut(self) -> None:
        """Breaks all its connections, and refuses new ones. Any thread may call this."""
        self._is_cut = True
        for connection in list(self._connections):
            connection.cut()

    @abstractmethod
    def _login(self) -> list[str]:
        """The command with which a user opens a shell there."""

    @abstractmethod
    def _shell_command(self) -> list[str]:
        """The command that runs `sh` there, with no terminal between, so that any bytes pass."""

    def _connect(self, command: Sequence[str]) -> Connection:
        if self._is_cut:
            raise TargetLost("The sweep has ended.")
        connection = Connection(command, partial(troubles.explain, shlex.join(self._login())))
        self._connections.add(connection)
        return connection


class SshDevice(Device):
    default_workdir = "${XDG_CACHE_HOME:-$HOME/.cache}"
    may_have_python = True

    def _login(self) -> list[str]:
        port = urlsplit(f"//{self._place}").port
        destination = self._place.rpartition(":")[0] if port else self._place
        return ["ssh", *(["-p", str(port)] if port else []), destination.replace("[", "").replace("]", "")]

    def _shell_command(self) -> list[str]:
        *ssh, destination = self._login()
        return [*ssh, "-T", *(f"-o{each}" for each in _SSH_OPTIONS), "--", destination, "sh"]


class AdbDevice(Device):
    default_workdir = "/data/local/tmp"
    may_have_python = False

    def shell(self) -> Shell:
        if not self._place:  # The only phone's serial is kept, so that another is never taken for it later.
            with closing(self._connect(["adb", "get-serialno"])) as asked:
                self._place = os.fsdecode(asked.receive(_GREETING_SECS)).strip()
        return super().shell()

    def _login(self) -> list[str]:
        return ["adb", *(["-s", self._place] if self._place else []), "shell"]

    def _shell_command(self) -> list[str]:
        return [*self._login(), "-T", "exec sh"]


def device_at(address: str) -> Device:
    """The device with an `ssh://` or `adb://` address. Nothing is contacted yet."""
    scheme, _, place = address.partition("://")
    return SshDevice(place) if scheme == "ssh" else AdbDevice(place)
