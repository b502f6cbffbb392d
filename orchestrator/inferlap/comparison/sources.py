"""Decides whether the words of `compare` name a sweep to measure, or two results folders to read."""

import os
from collections.abc import Sequence

from inferlap.comparison.outcome import CompareOutcome
from inferlap.errors import ConfigError
from inferlap.store.folder import Address, Place, is_address, is_sweep, place
from inferlap.sweep.checking import keys, validation
from inferlap.sweep.composing.composition import compose
from inferlap.sweep.composing.words import SweepRequest, Word, command_line, read


def judge_words(
    words: Sequence[Word], *, unlike_hosts: bool = False, progress: bool = False, command: Sequence[str] = ()
) -> CompareOutcome:
    """Compares what the words name. `command` is the command line, which a measured sweep's folder records."""
    request = read(words)
    folders = [place(each) if is_address(each) else command_line().path(each) for each in request.models]
    if not any(isinstance(each, Address) or is_sweep(each) for each in folders):
        from inferlap.comparison.measured import compare_sweep

        return compare_sweep(words, progress, command)

    from inferlap.comparison.stored import compare_folders

    if len(folders) != 2 or request.sweep:
        raise ConfigError("Give two results folders, the baseline first, and no sweep file.")
    for folder in folders:
        if not _holds_a_sweep(folder):
            raise ConfigError(f"{folder} is not a results folder. Name one that `inferlap run` wrote.")
    return compare_folders(folders[0], folders[1], _margin(request), unlike_hosts)


def judge_history(history: str | os.PathLike[str], words: Sequence[Word], accept: str | None) -> CompareOutcome:
    """Compares the sweep that the words name, or else the newest one, with the earlier sweeps of `history`."""
    from inferlap.comparison.history import compare_with_history

    request = read(words)
    if request.sweep or request.models[1:]:
        raise ConfigError(
            "--history judges stored results: give one folder of sweeps, or a glob in quotes, and at most one results "
            "folder to judge. Measure that first, with `inferlap run`."
        )
    return compare_with_history(history, next(iter(request.models), None), _margin(request), accept)


def _margin(request: SweepRequest) -> float:
    for key, _ in request.overrides:
        if keys.canonical(key.lstrip("+")) != "compare.margin":
            raise ConfigError(f"{key} cannot apply to stored results. Only compare.margin does.")
    margin: float = validation.single(compose(request).variants[0], "compare.margin")
    return margin


def _holds_a_sweep(folder: Place) -> bool:
    if not isinstance(folder, Address):
        return is_sweep(folder)
    from inferlap.store.bucket import Bucket

    return Bucket(folder).manifest().is_sweep
