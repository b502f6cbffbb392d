"""Makes up for what cron, a batch queue or a container may have left out of the command's process."""

import os
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

from inferlap.cache import cache_folder
from inferlap.errors import InferlapError


def open_closed_streams() -> None:
    """Opens each closed standard stream on the null device. Otherwise the next file to be opened would become it."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, stream := Path(os.devnull).open(mode))  # noqa: SIM115
            os.set_inheritable(stream.fileno(), True)


def lend_folders(held: ExitStack) -> None:
    """Gives a user who has no home folder, or no cache that can be written, a temporary one until `held` is closed."""
    if os.path.expanduser("~") == "~":  # noqa: PTH111 (Path's raises)
        os.environ["HOME"] = held.enter_context(tempfile.TemporaryDirectory(prefix="inferlap-home-"))
        # Results that wait for their upload must outlive that folder.
        os.environ.setdefault("XDG_STATE_HOME", str(Path("results", ".state").absolute()))
    with suppress(InferlapError, OSError):
        cache_folder()
        return
    os.environ["XDG_CACHE_HOME"] = held.enter_context(tempfile.TemporaryDirectory(prefix="inferlap-cache-"))


def discard_output() -> None:
    """Sends what is still to be printed to the null device, once nobody takes it."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
