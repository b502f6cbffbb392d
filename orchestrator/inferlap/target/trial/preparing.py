"""The programs that get a model ready before it is timed: they read its graph or its inputs, and compile it."""

import fcntl
import gc
import hashlib
import shutil
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from inferlap.job import Bundle
from inferlap.target import files
from inferlap.target.trial.program import Program, TrialSetup

_DONE = ".built-and-verified"
"""The mark of a finished build. Version 0.2.0 used another, since its builds may be of a file that had changed."""


class ReadGraph(Program):
    """Reports the model's `Graph`, if the backend can read one."""

    def start(self) -> Iterator[object]:
        gc.disable()  # It would walk a large graph's objects again and again, in a process that is about to end.
        yield self.setup.backend().graph(self.setup.backend_setup)


class ListInputs(Program):
    """Reports each `InputSpec` as the runtime tells it."""

    def start(self) -> Iterator[object]:
        with closing(self.setup.backend().open(self.setup.backend_setup)) as session:
            yield from session.inputs()


@dataclass(frozen=True)
class Compiling:
    """The build is not in the cache, so it will take a while."""


@dataclass(frozen=True)
class Built:
    folder: Path


class Build(Program):
    """Has the backend compile the model into a folder of the cache, unless an earlier build is there."""

    def __init__(self, setup: TrialSetup, model: Bundle, prefix: Path, environment: str) -> None:
        """The folder's path begins with `prefix`. `environment` is text that differs wherever the compiler may."""
        super().__init__(setup)
        self._model, self._prefix, self._environment = model, prefix, environment

    def start(self) -> Iterator[object]:
        backend = self.setup.backend()
        key = repr((self._model.sha256, self._environment, backend.build_key(self.setup.backend_setup)))
        folder = Path(f"{self._prefix}-{hashlib.sha256(key.encode()).hexdigest()[:24]}")
        with Path(f"{folder}.lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (folder / _DONE).exists():
                yield Compiling()
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
                before = files.stamp(self._model)
                files.Verifier().verify([self._model])
                backend.build(self.setup.backend_setup, folder)
                # The cache would keep a wrong build for good, so even a file that was changed back is refused.
                if files.stamp(self._model) != before:
                    raise files.changed(self._model, "has been written to")
                (folder / _DONE).touch()
        yield Built(folder)
