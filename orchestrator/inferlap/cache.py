"""The folder for what a machine keeps between runs. Deleting it loses only time."""

from pathlib import Path


def cache_folder(*parts: str) -> Path:
    """A folder under the user's cache (`XDG_CACHE_HOME`), made if it is missing."""
    from platformdirs import user_cache_path  # Another environment's trials import this module, but never call it.

    folder = user_cache_path("inferlap").joinpath(*parts)
    folder.mkdir(parents=True, exist_ok=True)
    return folder
