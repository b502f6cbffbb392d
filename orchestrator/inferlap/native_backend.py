"""What a backend tells the C program that measures on a device without Python. This is not yet a public contract.

A backend that the program can run has a static method `native`, which returns its subclass of `NativeRuntime`. That
class works on the node: it words a case for the program's C file of that runtime, and reads what the file says.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from inferlap.backend import Profile, Ran, Setup
from inferlap.graph import Graph

Said = Mapping[str, Sequence[Sequence[Any]]]
"""The lines that a trial said, by their name. Each is a list of numbers and bytes. A name it never said has none."""


class NativeLibraries(ABC):
    """The shared libraries that a trial can load on the device."""

    problems: list[str]
    """Why some of `target.library` do not load. That matters only to a case which then lacks a library."""

    @abstractmethod
    def find(self, name: str) -> str | None:
        """The path of the one in `target.library` that has this file name, or holds this runtime or `gpu`."""

    @abstractmethod
    def build(self, source: Path, headers: Path, *flags: str) -> str:
        """Compiles one for the device, with a folder of headers, and returns its path there. Raises `Unsupported`."""


class NativeRuntime(ABC):
    """One trial of a case, as the C program runs it."""

    name: ClassVar[str]
    """The program's name for the runtime."""
    library_hint: ClassVar[str]
    """Which file a user gives as `target.library`."""
    options: ClassVar[frozenset[str]]
    """The backend's options that it follows. A case that changes any other is unsupported."""

    def __init__(self, setup: Setup, version: str, libraries: NativeLibraries, profiled: bool) -> None:
        self.setup, self.version, self.libraries, self.profiled = setup, version, libraries, profiled
        self.environment: dict[str, str] = {}
        """Variables for the trial, to which `settings` may add."""

    @abstractmethod
    def settings(self) -> Iterable[tuple[str, object]]:
        """The settings that its C file reads. One that is None or False is left out. Raises `Unsupported`."""

    @abstractmethod
    def ran(self, said: Said) -> Ran:
        """What ran the model. Raises `Unsupported` if that is not the device which the case names."""

    @abstractmethod
    def profile(self, said: Said, graph: Graph | None, runs: int) -> Profile:
        """The times of the steps in each of the trial's profiled inferences, of which there were `runs`."""

    @abstractmethod
    def failure(self, complaint: str) -> Exception:
        """The error for a model that the runtime refused with these words."""
