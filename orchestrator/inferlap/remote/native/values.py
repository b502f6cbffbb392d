"""The arrays that cross to the C program and back."""

import struct
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import NDArray

from inferlap.errors import Unsupported
from inferlap.graph import InputSetting
from inferlap.job import Bundle
from inferlap.remote.native import lines
from inferlap.remote.native.libraries import lone_file
from inferlap.remote.storage import Storage
from inferlap.target.trial import inputs
from inferlap.target.trial.program import TrialSetup
from inferlap.target.trial.routine import Arrays

_MOST_AXES = 16
_LAYOUT = struct.Struct(f"<8s{1 + _MOST_AXES + 2}q")
"""`Layout` in `c/runner.h`."""
_KEPT = 16


@dataclass(frozen=True)
class SentInputs:
    """A file on the device that holds the inputs for one inference, or for several."""

    arrays: Arrays
    """Those of the first."""
    path: Path


class InputSender:
    """Makes a case's inputs on the node, as a trial with Python would, and sends them once."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._originals: dict[Path, Path] = {}
        self._sent: dict[str, SentInputs] = {}

    def take(self, bundle: Bundle) -> Bundle:
        """Sends a file, and notes where the node has it."""
        there = self._storage.take(bundle)
        self._originals[there.path] = bundle.path
        return there

    def on_node(self, setup: TrialSetup) -> TrialSetup:
        """The setup with the node's own paths of its input files."""
        request = setup.backend_setup.request
        request = replace(request, inputs={name: self._with_original(each) for name, each in request.inputs.items()})
        return replace(setup, backend_setup=replace(setup.backend_setup, request=request))

    def send(self, setup: TrialSetup, examples: Sequence[Arrays]) -> SentInputs:
        """Sends the examples if there are any, and else the case's own inputs. Raises `ModelError` or `Unsupported`."""
        if examples:
            return self._store([{spec.name: each[spec.name] for spec in setup.specs} for each in examples])
        request = setup.backend_setup.request
        if (key := repr((setup.specs, request, setup.seed))) not in self._sent:
            sent = self._store([inputs.make(setup.specs, request, setup.seed)])
            self._sent = dict([*self._sent.items(), (key, sent)][-_KEPT:])
        return self._sent[key]

    def _with_original(self, setting: InputSetting) -> InputSetting:
        return replace(setting, file=self._originals[setting.file]) if setting.file else setting

    def _store(self, feeds: Sequence[Arrays]) -> SentInputs:
        with TemporaryDirectory() as folder:
            with (path := Path(folder, "inputs")).open("wb") as file:
                file.writelines(piece for arrays in feeds for piece in _encoded(arrays))
            return SentInputs(feeds[0], self._storage.take(lone_file(path)).path)


def _encoded(arrays: Arrays) -> Iterable[bytes]:
    for name, array in arrays.items():
        if array.dtype.kind not in "biufc" or array.ndim > _MOST_AXES:
            raise Unsupported(f"inferlap's C program feeds only plain numbers, and the input {name} holds others.")
        dims = (*array.shape, *[0] * (_MOST_AXES - array.ndim))
        yield _LAYOUT.pack(array.dtype.str[1:].encode(), array.ndim, *dims, len(name.encode()), array.nbytes)
        yield name.encode()
        yield array.tobytes()


def outputs_after(heading: str, said: Sequence[lines.Line]) -> list[Arrays]:
    """The outputs that follow each line of that name. Raises `Unsupported` for one that is no array of numbers."""
    found: list[dict[str, NDArray[Any]]] = []
    current = None
    for name, values in said:
        if name == heading:
            found.append({})
            current = found[-1]
        elif name != "output":
            current = None
        elif current is not None:
            output, dtype, content, *shape = values
            if not dtype:
                raise Unsupported(
                    f"inferlap's C program reads only plain numbers, and {lines.text(output)} holds others."
                )
            current[lines.text(output)] = np.frombuffer(content, dtype.decode()).reshape(shape)
    return list(found)
