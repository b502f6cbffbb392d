"""Reads what the GPU accelerator prints while it compiles. LiteRT tells its adapter and refusals nowhere else."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from tempfile import TemporaryFile

from inferlap_backends.common import stderr_to


@dataclass
class CompileLog:
    """The text that the accelerator printed, and the facts that can be read from it."""

    text: str = ""

    @property
    def adapter(self) -> str | None:
        found = re.search(r"Selected adapter: (.+?), arch=", self.text)
        return found[1] if found else None

    @property
    def software(self) -> bool:
        return "adapterType=CPU" in self.text

    @property
    def lacks_loader(self) -> bool:
        return "Couldn't load Vulkan" in self.text

    @property
    def gpu_kept_work(self) -> bool:
        """Whether the GPU runs any operator. LiteRT itself calls a model accelerated even if only XNNPACK took it."""
        started = "Initializing WebGPU-based API" in self.text and "Restored original execution plan" not in self.text
        return started and (self.counts is None or self.counts[0] > 0)

    @property
    def first_error(self) -> str | None:
        found = re.search(r"(?m)^ERROR: (?:\[\S+\] )?(.+)", self.text)
        return found[1].rstrip(".") if found else None

    @property
    def refused(self) -> str:
        found = re.search(r"(?s)not supported by GPU delegate:\n(.*?)\n(?:\d+|No) operations will run", self.text)
        return "; ".join(line.strip(". ") for line in found[1].splitlines()) if found else "it does not say which"

    @property
    def counts(self) -> tuple[int, int] | None:
        """The numbers of operators on the GPU and left to the CPU, if the log gives them."""
        found = re.search(r"(\d+|No) operations will run on the GPU, and \D+(\d+) operations", self.text)
        return (int(found[1].replace("No", "0")), int(found[2])) if found else None


@contextmanager
def logged(log: CompileLog) -> Iterator[None]:
    """Copies into the log what native code writes to standard error."""
    with TemporaryFile("w+", errors="replace") as file:
        try:
            with stderr_to(file):
                yield
        finally:
            file.seek(0)
            log.text = file.read()
            sys.stderr.write(log.text)
