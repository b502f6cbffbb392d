"""Decides whether the words of `compare` name a sweep to measure, or two results folders to read."""

from collections.abc import Sequence

from inferlap.comparison.outcome import CompareOutcome
from inferlap.errors import ConfigError
from inferlap.store.folder import Address, Place, is_address, is_sweep, place
from inferlap.sweep.checking import keys, validation
from inferlap.sweep.composing.composition import compose
from inferlap.sweep.composing.words import Word, command_line, read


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
    for key, _ in request.overrides:
        if keys.canonical(key.lstrip("+")) != "compare.margin":
            raise ConfigError(f"{key} cannot apply to stored results. Only compare.margin does.")
    margin = validation.single(compose(request).variants[0], "compare.margin")
    return compare_folders(folders[0], folders[1], margin, unlike_hosts)


def _holds_a_sweep(folder: Place) -> bool:
    if not isinstance(folder, Address):
        return is_sweep(folder)
    from inferlap.store.bucket import Bucket

    return Bucket(folder).manifest().is_sweep
