"""Loads the timed model again, with the runtime's own profile on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from inferlap.backend import Setup, Unsupported
from inferlap_backends.onnxruntime.loading import Arrays, BoundInference, bind, load_case, session_options
from inferlap_backends.onnxruntime.providers import ProviderChoice

WEIGHTS = "weights"
_ERRORS_ONLY = 3


@dataclass(frozen=True)
class ProfilingLoader:
    """Makes sessions for the timed model and its inputs that record the runtime's profile."""

    setup: Setup
    providers: ProviderChoice
    arrays: Arrays
    outputs: Sequence[str]
    stripped: bytes | None = None
    """For a large model, what `without_weights` gave. It is loaded in place of the file."""
    scratch: str | None = None
    """Where temporary folders are made, if not in the usual place."""
    may_save: bool = True
    """Whether there is enough memory to save the optimised graph."""

    def temporary_folder(self) -> "TemporaryDirectory[str]":
        return TemporaryDirectory(prefix="inferlap-profile-", dir=self.scratch)

    def options(self, folder: Path) -> Any:
        """Returns session options that write the profile into the folder."""
        options = session_options(self.setup, shares_cores=True)
        options.enable_profiling, options.profile_file_prefix = True, str(folder / "profile")
        options.log_severity_level = _ERRORS_ONLY
        return options

    def bind(self, session: Any) -> BoundInference:
        # Finding out whether shapes vary would put a failed inference into the profile.
        return bind(session, self.arrays, self.outputs, shapes_vary=True)

    def load(self, folder: Path, optimised: Path | None) -> Any:
        """Loads the model, and saves its optimised graph if a path is given.

        The weights go into a file beside it, because a protobuf holds at most 2 GB.
        """
        options = self.options(folder)
        if optimised:
            if not self.may_save:
                raise Unsupported("saving its optimised graph would take too much memory")
            options.optimized_model_filepath = str(optimised)
            options.add_session_config_entry("session.optimized_model_external_initializers_file_name", WEIGHTS)
        return load_case(self.setup, options, self.providers, self.stripped)


def end_profile(session: Any) -> Iterator[str]:
    """Yields the lines of the session's profile so far. The session runs on without one."""
    with Path(session.end_profiling()).open(encoding="utf-8", errors="replace") as lines:
        yield from lines
