"""Finds the user's libllama."""

import shutil
from pathlib import Path

from inferlap.backend import Unsupported

INSTALL_HINT = "Install llama.cpp so that llama-cli is on the PATH, or give its libllama.so as backend.library."
_NAME = "libllama.so"


def find_library(given: Path | None) -> Path:
    """Returns the library: the file that was given, or the one in or beside the folder of llama.cpp's programs."""
    if given and not Path(given).is_dir():
        return Path(given)
    program = shutil.which("llama-cli") or shutil.which("llama-bench")
    if not (folder := given or (program and Path(program).resolve().parent)):
        raise Unsupported(f"llama.cpp was not found. {INSTALL_HINT}")
    for place in (".", "lib", "bin", "../lib", "../lib64"):
        if found := sorted(Path(folder, place).glob(f"{_NAME}*")):
            return found[0].resolve()
    raise Unsupported(
        f"There is no {_NAME} in or beside {folder}. Build llama.cpp with -DBUILD_SHARED_LIBS=ON, or give the file as "
        "backend.library."
    )
