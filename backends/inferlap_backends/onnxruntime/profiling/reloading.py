"""Loads the timed model again, with the runtime's own profile on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from inferlap.backend import Setup
from inferlap_backends.onnxruntime.loading import Arrays, BoundInference, bind, load, session_options
from inferlap_backends.onnxruntime.profiling.events import ProfileSpan, inferences
from inferlap_backends.onnxruntime.providers import ProviderChoice

WEIGHTS = "weights"
_ERRORS_ONLY = 3


@dataclass(frozen=True)
class ProfilingLoader:
    setup: Setup
    providers: ProviderChoice
    arrays: Arrays
    outputs: Sequence[str]

    def options(self, folder: Path) -> Any:
        options = session_options(self.setup, shares_cores=True)
        options.enable_profiling, options.profile_file_prefix = True, str(folder / "profile")
        options.log_severity_level = _ERRORS_ONLY
        return options

    def bind(self, session: Any) -> BoundInference:
        # Finding out whether shapes vary would put a failed inference into the profile.
        return bind(session, self.arrays, self.outputs, shapes_vary=True)

    def load(self, folder: Path, optimised: Path | None) -> Any:
        """Saves the optimised graph there, with its weights beside it: a protobuf holds at most 2 GB."""
        options = self.options(folder)
        if optimised:
            options.optimized_model_filepath = str(optimised)
            options.add_session_config_entry("session.optimized_model_external_initializers_file_name", WEIGHTS)
        return load(self.setup.path, options, self.providers)


def end_profile(session: Any) -> Iterator[list[ProfileSpan]]:
    """The nodes of each inference so far. The session runs on without a profile."""
    with Path(session.end_profiling()).open(encoding="utf-8", errors="replace") as lines:
        yield from inferences(lines)
