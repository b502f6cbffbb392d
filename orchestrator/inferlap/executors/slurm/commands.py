"""Runs Slurm's commands, and passes on their refusals in Slurm's own words."""

import shutil
import subprocess
from collections.abc import Mapping

from inferlap.errors import ConfigError


class SlurmRefusal(ConfigError):
    """One of Slurm's commands has failed. The message holds what it printed."""


def ask(program: str, *words: str, text: str = "", env: Mapping[str, str] | None = None) -> str:
    """Runs a command with `text` as its input, and returns its output. Ctrl-C in the terminal does not reach it."""
    if not shutil.which(program):
        raise ConfigError(
            f"executor=slurm needs Slurm's {program}, which is not on the PATH. Run this on the cluster's login node."
        )
    done = subprocess.run(
        [program, *words], input=text, env=env, capture_output=True, text=True, errors="replace", start_new_session=True
    )
    if done.returncode:
        raise SlurmRefusal(f"Slurm refuses:\n{(done.stderr or done.stdout).strip()}")
    return done.stdout
